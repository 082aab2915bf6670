"""What the written pages refer to exists."""

import re
import tomllib
from pathlib import Path

import click
import pytest

from floodline_agent.cli import main as floodline_agent
from floodline_agent.settings import AgentSettings
from floodline_collector.cli import main as floodline
from floodline_collector.settings import CollectorSettings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAMS = {"floodline": floodline, "floodline-agent": floodline_agent}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_pages_that_the_code_names_exist():
    names = {page.name for page in PAGES}
    paths = {str(page.relative_to(ROOT)) for page in PAGES}
    for folder in ("agent", "benchmarks", "collector", "common", "models", "packaging", "proto"):
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".py", ".toml", ".service", ".conf", ".html", ".proto"):
                for named in re.findall(r"[\w/-]+\.md\b", file.read_text()):
                    is_known = named in paths if named.startswith("docs/") else Path(named).name in names
                    assert is_known, f"{file}: {named}"


@each_page
def test_config_examples_load(page):
    for block in re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        values = tomllib.loads(block)
        if values.keys() <= AgentSettings.__annotations__.keys():
            AgentSettings(**values)
        else:
            CollectorSettings(**{"service": [{"name": "shop"}]} | values)


@each_page
def test_commands_and_options_exist(page):
    typed = r"(?:^|`|\$ |\$\(|sudo |\| |&& )(floodline(?:-agent)?) ((?!floodline)[a-z][^`|#&>)\n]*)"
    for program, rest in re.findall(typed, page.read_text(), re.MULTILINE):
        command, words = PROGRAMS[program], rest.split()
        while isinstance(command, click.Group) and words:
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, f"{program} {rest}"
        options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= options, f"{program} {rest}"

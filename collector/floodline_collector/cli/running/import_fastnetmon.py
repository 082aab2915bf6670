"""`floodline import-fastnetmon`."""

import textwrap
import tomllib
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import click
import tomli_w

from floodline_agent.settings import AgentSettings
from floodline_collector.fastnetmon.conf import Conf
from floodline_collector.fastnetmon.convert import convert
from floodline_collector.mitigation.policy import Network
from floodline_collector.settings import CollectorSettings
from floodline_common.errors import FloodlineError
from floodline_common.settings import checked
from floodline_common.text import printable

_HEADING = "# Made from FastNetMon's config by `floodline import-fastnetmon`.\n"
_WIDTH = 100


@click.command("import-fastnetmon")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="Where to write them.")
@click.option(
    "--exporter", "exporters", multiple=True, type=ip_network, metavar="CIDR", help="A router that sends flows."
)
def import_fastnetmon(file: Path, out: Path, exporters: tuple[Network, ...]) -> None:
    """Turn fastnetmon.conf and its network lists into agent.toml and collector.toml, with bans not armed.

    It lists each key that it did not carry over, and why. It overwrites no file.
    """
    conf = Conf(file)
    agent, collector = (_HEADING + tomli_w.dumps(_plain(table)) for table in convert(conf, list(exporters)))
    checked(AgentSettings, tomllib.loads(agent), f"{file}: it would give a wrong agent.toml")
    checked(CollectorSettings, tomllib.loads(collector), f"{file}: it would give a wrong collector.toml")
    texts = {out / "agent.toml": agent, out / "collector.toml": collector}
    if there := [str(path) for path in texts if path.exists()]:
        raise FloodlineError(f"{', '.join(there)}: already there, so nothing was written: choose another --out")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise FloodlineError(f"{error.filename or out}: {error.strerror}") from None
    click.echo(f"Wrote {' and '.join(map(str, texts))}. Bans are not armed.\n\nNot carried over:")
    for reason, keys in conf.not_carried().items():
        _item(f"{', '.join(keys)}: {reason}")
    click.echo("\nBefore you arm:")
    for step in (
        *conf.to_do,
        "FastNetMon bans any number of addresses at once. bans.max_bans is 10 unless you set it.",
    ):
        _item(step)


def _item(text: str) -> None:
    lines = textwrap.wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
    click.echo("- " + "\n  ".join(lines))


def _plain(value: Any) -> Any:
    """With addresses as text, and without the keys that are left to their defaults."""
    if isinstance(value, dict):
        table = {key: _plain(inner) for key, inner in value.items() if inner is not None}
        return {key: inner for key, inner in table.items() if inner not in ({}, []) or key == "actions"}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, int | str) else str(value)

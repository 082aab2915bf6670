"""The commands of the README and of getting started, typed as they stand on a test host."""

import os
import re
import sys
from pathlib import Path

import pytest

from floodline_training.lab.namespaces import Host
from floodline_training.lab.simulated.pcap import write_pcap
from support import access_logs, posts, traffic
from support.lab import needs_namespaces
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/getting-started.md"]
# These run until they are stopped, and say this once they work.
SERVICES = {"floodline serve": "Sign in to the page", "floodline-agent run": "connected to"}
# This test is already root, and `make test` is what runs it. tests/e2e/test_install.py plays the demo.
STAND_INS = f'sudo() {{ "$@"; }}; make() {{ command make --dry-run -C "{ROOT}" "$@"; }}'


def commands_in(page):
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        for line in block.splitlines():
            if kind == "sh" or line.startswith("$ "):
                yield line.removeprefix("$ ").partition(" #")[0].strip()


@pytest.fixture
def home(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    write_pcap(tmp_path / "morning.pcap", traffic.reflection(seconds=3))
    access_logs.write_log(tmp_path / "access.log", access_logs.visits(start=traffic.START - 100))
    posts.write_posts(tmp_path / "posts.jsonl", posts.ordinary(20, 1, start=traffic.START - 80_000))
    return tmp_path


@needs_namespaces
def test_each_command_works(home):
    environment = {key: value for key, value in os.environ.items() if key in ("PATH", "PYTHONPATH")} | {"HOME": home}
    # The longer page comes first, and what the README repeats of it is typed once.
    commands = list(dict.fromkeys(command for page in reversed(PAGES) for command in commands_in(page)))
    assert all(any(service in command for command in commands) for service in SERVICES)
    shell = [STAND_INS]
    with Host() as host:
        for number, command in enumerate(commands):
            if command.startswith("source "):
                shell.append(command)
                continue
            with (log := home / f"{number}.out").open("w") as out:
                script = ("bash", "-e", "-o", "pipefail", "-c", "\n".join([*shell, command]))
                process = host.start(*script, seconds=600, cwd=home, env=environment, stdout=out, stderr=out)
            if ready := next((words for service, words in SERVICES.items() if service in command), None):
                wait_until_it_says(ready, process, log)
            else:
                assert process.wait() == 0, f"{command}\n{log.read_text()}"


def wait_until_it_says(words, process, log):
    wait_for(lambda: words in log.read_text() or process.poll() is not None, words, seconds=300)
    assert process.poll() is None, log.read_text()

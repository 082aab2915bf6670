"""`floodline-agent run`."""

from contextlib import closing
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Any

import click

from floodline_agent.cli.options import config_option, state_dir_option
from floodline_agent.runtime.tuning import tune_process
from floodline_common.commands import NETWORK, log_to_stderr
from floodline_common.errors import FloodlineError

FILE = click.Path(path_type=Path)


@click.command()
@config_option
@click.option("--interface", "-i", "interfaces", multiple=True, metavar="NAME", help="Watch this interface.")
@click.option("--pcap", "captures", multiple=True, type=FILE, help="Play this capture as if it were live, then stop.")
@click.option("--logs", multiple=True, type=FILE, help="Follow this log file too; with --pcap, play it alongside.")
@click.option("--protect", multiple=True, type=NETWORK, help="Protect this network.  [default: own addresses]")
@click.option("--no-packets", is_flag=True, help="Capture nothing.")
@click.option("--no-logs", is_flag=True, help="Read no logs, and do not load their model.")
@state_dir_option
def run(
    config: Path | None,
    interfaces: tuple[str, ...],
    captures: tuple[Path, ...],
    logs: tuple[Path, ...],
    protect: tuple[IPv4Network | IPv6Network, ...],
    no_packets: bool,
    no_logs: bool,
    state_dir: Path | None,
) -> None:
    """Judge packets, flows and logs, and stream the votes to the collector.

    It needs no collector to start: attacks are logged, and reports wait in the spool. SIGHUP reloads the config.
    Options that take a value may be repeated.
    """
    if sum(map(bool, (interfaces, captures, no_packets))) > 1:
        raise click.UsageError("give only one of --interface, --pcap and --no-packets")
    if logs and no_logs:
        raise click.UsageError("give only one of --logs and --no-logs")
    tune_process()
    from floodline_agent.runtime.agent import Agent
    from floodline_agent.settings import AgentSettings, load_agent_settings
    from floodline_common.settings import checked

    def load() -> AgentSettings:
        settings = load_agent_settings(config)
        changes: dict[str, dict[str, Any]] = {}
        if interfaces or no_packets:
            changes["capture"] = {"enabled": False} if no_packets else {"enabled": True, "interfaces": interfaces}
        if protect:
            changes["packets"] = {"protect": protect}
        if logs or no_logs:
            changes["logs"] = {"enabled": not no_logs, "files": [*settings.logs.files, *map(str, logs)]}
        sections = {}
        for name, keys in changes.items():
            section = getattr(settings, name)
            sections[name] = checked(type(section), vars(section) | keys, "the command line")
        return replace(settings, **sections, state_dir=state_dir or settings.state_dir)

    _refuse_what_is_missing(interfaces, logs)
    log_to_stderr()
    agent = Agent(load)
    agent.start()
    with closing(agent):
        if captures:
            agent.play(captures, logs)
        else:
            agent.watch()


def _refuse_what_is_missing(interfaces: tuple[str, ...], logs: tuple[Path, ...]) -> None:
    """On a command line that is a slip. In the config it may be something that appears later, so the agent waits."""
    from floodline_agent.packets.live.interfaces import some_of
    from floodline_agent.packets.live.links import read_links

    present = [link.name for link in read_links()] if interfaces else []
    for name in interfaces:
        if name not in present:
            raise FloodlineError(f"there is no interface {name}; there are: {some_of(present)}")
    for path in logs:
        if not any(mark in str(path) for mark in "*?[") and not path.exists():
            raise FloodlineError(f"{path}: No such file or directory")

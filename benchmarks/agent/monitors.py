"""Floodline and FastNetMon, each started afresh on a test host with the same ban hook."""

import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import FLOODLINE, FLOODLINE_AGENT, within
from floodline_agent.uplink.enrolment import enrol
from floodline_collector.fleet.enrolment import invite
from floodline_collector.store import Store, open_store
from floodline_training.lab.namespaces import SERVER_NETWORK, Host, Network, direct_network

COLLECTOR = "127.0.0.1:7469"
PACKETS_ALONE = "[logs]\nenabled = false\n"
# In the turn of the first release only the agent is old, so that today's code can read the store.
_TODAY = f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"


@dataclass(frozen=True)
class Monitor:
    network: Network
    folder: Path
    # Of the process that looks at packets.
    pid: int
    collector_pid: int = 0

    def first_ban(self) -> float | None:
        bans = self.folder / "bans"
        return float(lines[0]) if bans.exists() and (lines := bans.read_text().split()) else None

    def store(self) -> closing[Store]:
        return _store(self.folder)


def _store(folder: Path) -> closing[Store]:
    return closing(open_store(str(folder / "collector" / "floodline.db"), create=False))


@contextmanager
def _test_bed() -> Iterator[tuple[Network, Path]]:
    with tempfile.TemporaryDirectory() as scratch, direct_network() as network:
        folder = Path(scratch)
        (folder / "hook").write_text(f'#!/bin/sh\n[ "$4" = ban ] && date +%s.%N >> {folder}/bans\ncat > /dev/null\n')
        (folder / "hook").chmod(0o755)
        yield network, folder


def _start(host: Host, log: Path, ready: str, seconds: float, *command: str | Path) -> int:
    with log.open("wb") as output:
        process = host.start(*command, seconds=seconds, stdout=output, stderr=subprocess.STDOUT)
    within(120, lambda: ready in log.read_text() or process.poll() is not None)
    if ready not in log.read_text():
        raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-2000:]}")
    return process.pid


def _settle() -> None:
    """Both work to a beat, so a flood must begin at a random point of it."""
    time.sleep(1 + random.random())


@contextmanager
def floodline(
    agent_config: str = PACKETS_ALONE, protect: Sequence[str] = (), seconds: float = 300, collector_config: str = ""
) -> Iterator[Monitor]:
    """A real collector and an enrolled agent, over mutual TLS on the test host's loopback."""
    with _test_bed() as (network, folder):
        host, networks = network.server, [SERVER_NETWORK[4], *protect]
        (folder / "collector.toml").write_text(
            f'state_dir = "{folder}/collector"\n[fleet]\nlisten = "{COLLECTOR}"\n'
            f'[bans]\nhook = "{folder}/hook"\narmed = true\nnetworks = {networks}\nmin_packets_per_second = 1\n'
            + collector_config
        )
        (folder / "agent.toml").write_text(
            f'state_dir = "{folder}/agent"\n[packets]\nprotect = {networks}\n{agent_config}'
        )
        serve = "env", _TODAY, FLOODLINE, "serve", "--config", folder / "collector.toml"
        collector_pid = _start(host, folder / "collector.log", "7469", seconds, *serve)
        with _store(folder) as store:
            token = invite(store, folder / "collector", "bench", [COLLECTOR], time.time())
        with host.entered():
            enrol(token, folder / "agent")
        command = FLOODLINE_AGENT, "run", "--config", folder / "agent.toml"
        pid = _start(host, folder / "agent.log", COLLECTOR, seconds, *command)
        _settle()
        yield Monitor(network, folder, pid, collector_pid)


@contextmanager
def fastnetmon(*, protect: Sequence[str] = (), flow_tracking: bool = True, gobgp: bool = False) -> Iterator[Monitor]:
    """With Debian's config, changed only to capture with AF_PACKET, report no usage and keep to its own files."""
    with _test_bed() as (network, folder):
        changes = {
            "mirror_afpacket": "on",
            "gobgp": "on" if gobgp else "off",
            "interfaces": "eth0",
            "enable_connection_tracking": "on" if flow_tracking else "off",
        }
        pid = start_fastnetmon(network.server, folder, [SERVER_NETWORK[4], *protect], "AF_PACKET will listen", changes)
        _settle()
        yield Monitor(network, folder, pid)


def start_fastnetmon(
    host: Host, folder: Path, protect: Sequence[str], ready: str, settings: Mapping[str, object]
) -> int:
    (folder / "networks").write_text("\n".join([*protect, ""]))
    changes = {
        "disable_usage_report": "on",
        "networks_list_path": folder / "networks",
        "notify_script_path": folder / "hook",
        "cli_stats_file_path": folder / "stats",
        "cli_stats_ipv6_file_path": folder / "stats6",
        **settings,
    }
    lines = Path("/etc/fastnetmon.conf").read_text().splitlines()
    kept = [line for line in lines if line.partition("=")[0].strip() not in changes]
    config = folder / "fastnetmon.conf"
    config.write_text("\n".join([*kept, *(f"{key} = {value}" for key, value in changes.items())]) + "\n")
    command = "fastnetmon", "--configuration_file", config, "--log_to_console", "--disable_pid_logic"
    return _start(host, folder / "fastnetmon.log", ready, 300, *command)

"""What a monitor spends on exports that come over UDP, on the loopback of a test host."""

import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.agent.monitors import start_fastnetmon
from benchmarks.flows.traffic import PROTECTED, RECORDS_PER_DATAGRAM, VICTIM, Mix, exports
from benchmarks.processes import cpu_seconds, megabytes, within
from benchmarks.results import Results
from benchmarks.rig import Collector, RunningAgent
from floodline_training.lab.namespaces import Host

RATE = 100_000
MIX = Mix(sampling=100, longest=30)

# Seconds of each format. The agent looks at its quieter addresses every ten.
_WARM_UP, _TIMED = 4, 10
_PORTS = {"sFlow": 6343, "NetFlow": 2055, "IPFIX": 2055}
_CONFIG = f'[packets]\nprotect = ["{PROTECTED}"]\n[flows]\nlisten = [2055, 6343]\nexporters = "127.0.0.1"'


def floodline(results: Results, named: Callable[[str], str], host: Host, collector: Collector, folder: Path) -> None:
    agent = RunningAgent(host, folder, _CONFIG, "--no-packets", "--no-logs")
    collector.enrol(folder.name, agent.state_dir)
    lost = 0
    with agent:
        for kind, cost, dropped in _send(host, agent.process.pid):
            results.add(named(kind), cost)
            lost += dropped
        results.add(named("flows memory"), megabytes(agent.process.pid, peak=True))
        # Its health is sent every five seconds.
        time.sleep(6)
    if f"attack on {VICTIM}: syn-flood" not in agent.log:
        raise RuntimeError(f"the agent did not find the flood: {agent.log[-2000:]}")
    with collector.store() as store:
        sources = store.agents.get(folder.name).health.sources
    # The agent counts by sequence numbers, which also show what its own queue had no room for.
    results.add(named("flows lost"), max(lost, *(source.dropped for source in sources)))


def fastnetmon(results: Results, host: Host) -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        changes = {"netflow": "on", "sflow": "on", "netflow_sampling_ratio": MIX.sampling}
        process = start_fastnetmon(host, Path(scratch), [str(PROTECTED)], "Read configuration file", changes)
        for port in set(_PORTS.values()):
            host.wait_for_port(port, "udp")
        lost = 0
        for kind, cost, dropped in _send(host, process):
            results.add(f"{kind} FastNetMon", cost)
            lost += dropped
        results.add("flows memory FastNetMon", megabytes(process, peak=True))
        results.add("flows lost FastNetMon", lost)
        if not within(5, lambda: VICTIM in Path(scratch, "stats").read_text()):
            raise RuntimeError("FastNetMon did not count the flood")


def _send(host: Host, pid: int) -> Iterator[tuple[str, float, int]]:
    """Each format, with the nanoseconds of CPU for each record that was taken in, and the datagrams that were not."""
    with host.entered():
        channel = socket.socket(type=socket.SOCK_DGRAM)
    with channel:
        for kind, count in RECORDS_PER_DATAGRAM.items():
            address, began, before = ("127.0.0.1", _PORTS[kind.split()[0]]), time.time(), _dropped(host)
            timed, spent, dropped = 0, 0.0, 0
            for number, (moment, payload) in enumerate(
                exports(kind, MIX, RATE, began, (0, _WARM_UP + _TIMED), (0, _WARM_UP + _TIMED))
            ):
                if moment >= began + _WARM_UP and (timed := timed + 1) == 1:
                    spent, dropped = cpu_seconds(pid), _dropped(host)
                channel.sendto(payload, address)
                if number % 16 == 0:
                    time.sleep(max(moment - time.time(), 0))
            taken = (timed - (_dropped(host) - dropped)) * count
            yield kind, (cpu_seconds(pid) - spent) / taken * 1e9, _dropped(host) - before


def _dropped(host: Host) -> int:
    return sum(int(line.split()[-1]) for name in ("udp", "udp6") for line in host.read_proc(name).splitlines()[1:])

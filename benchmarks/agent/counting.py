"""The CPU that it takes to count every packet of live traffic: Floodline, its first release's agent and FastNetMon."""

import time
from pathlib import Path

from benchmarks.agent.floods import FULL_RATE
from benchmarks.agent.monitors import PACKETS_ALONE, Monitor, fastnetmon, floodline
from benchmarks.agent.shapes import CUSTOMERS, SHAPES
from benchmarks.agent.traffic import flooding, received
from benchmarks.processes import cpu_seconds, megabytes
from benchmarks.released import each_version
from benchmarks.results import Results, Row
from floodline_training.lab.namespaces import SERVER_NETWORK

WARM_UP, MEASURED = 2, 3

PEER = "FastNetMon"
PROGRAMS = ("fastnetmon",)
ONCE = True
ROWS = [
    *(
        Row(f"CPU per packet, all counted: {name}", "ns", name, f"{name} peer", ratio_limit=0.2 if place else 0.15)
        for place, name in enumerate(SHAPES)
    ),
    *(Row(f"packets that the ring lost: {name}", "", f"{name} lost", limit=0) for name in SHAPES),
    *(Row(f"peak memory: {name}", "MB", f"{name} memory", f"{name} peer memory") for name in SHAPES),
]


def measure(results: Results, scratch: Path) -> None:
    protect = [SERVER_NETWORK[6], CUSTOMERS]
    for name, write in SHAPES.items():
        capture = write(scratch / "traffic.pcap")
        with fastnetmon(protect=protect) as monitor:
            results.add(f"{name} peer", _nanoseconds_a_packet(monitor, capture))
            results.add(f"{name} peer memory", megabytes(monitor.pid, peak=True))
        for named in each_version():
            with floodline(PACKETS_ALONE + "[capture]\nsampling = 1\n", protect) as monitor:
                results.add(named(name), _nanoseconds_a_packet(monitor, capture))
                results.add(named(f"{name} memory"), megabytes(monitor.pid, peak=True))
                results.add(named(f"{name} lost"), _lost(monitor))


def _nanoseconds_a_packet(monitor: Monitor, capture: Path) -> float:
    def reading() -> tuple[float, int]:
        return cpu_seconds(monitor.pid), received(monitor.network.server, "eth0")[1]

    monitor.network.client.own(CUSTOMERS)
    with flooding(monitor.network, capture, FULL_RATE, WARM_UP + MEASURED + 1):
        time.sleep(WARM_UP)
        cpu_before, packets_before = reading()
        time.sleep(MEASURED)
        cpu, packets = reading()
    return (cpu - cpu_before) / (packets - packets_before) * 1e9


def _lost(monitor: Monitor) -> int:
    with monitor.store() as store:
        reports = [heard.report for heard in store.reports.between(0, time.time())]
        if not any(evidence.packets_per_second > 1000 for report in reports for evidence in report.packets):
            raise RuntimeError("the agent reported none of the traffic")
        return sum(source.dropped for agent in store.agents.all() for source in agent.health.sources)

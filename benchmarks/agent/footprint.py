"""What an agent costs when idle, what it sends, and whether strangers' addresses can make it grow."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.agent.monitors import Monitor, floodline
from benchmarks.agent.traffic import browse, flooding, received, write_syn_flood
from benchmarks.fleet.disk import bytes_per_agent_day
from benchmarks.processes import cpu_seconds, megabytes
from benchmarks.results import Results, Row
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts
from floodline_training.lab.namespaces import SERVER

IDLE_SECONDS = 32
SOURCES, DESTINATIONS = 10_000_000, 1_000_000

PEER = ""
PROGRAMS = ("hping3",)
ONCE = True
ROWS = [
    Row("idle agent with logs, on a silent link: CPU", "%", "idle cpu", limit=1),
    Row("the same: traffic to and from the collector", "kB/s", "idle traffic", limit=1),
    Row("on a host that serves 10 requests/s: CPU", "%", "serving cpu"),
    Row("the same: traffic to and from the collector", "kB/s", "serving traffic"),
    Row("under a faint UDP flood of 50 packets/s, which it reports each second: CPU", "%", "faint cpu"),
    Row("the same: traffic to and from the collector", "kB/s", "faint traffic"),
    Row("that traffic under a flood on one address", "kB/s", "traffic 1", limit=3),
    Row("that traffic under floods on 200 networks", "kB/s", "traffic 200", limit=50),
    *(
        row
        for version in (4, 6)
        for row in (
            Row(f"IPv{version}: growth from 1 to 5 million sources", "MB", f"early growth {version}"),
            Row(f"IPv{version}: growth from 5 to 10 million sources", "MB", f"late growth {version}", limit=2),
            Row(f"IPv{version}: floods missed among a million destinations", "", f"missed {version}", limit=0),
        )
    ),
    Row("a day of a lone quiet agent in the store, with its timeline", "MB", "disk", limit=5),
]


def measure(results: Results, scratch: Path) -> None:
    with floodline(agent_config="") as monitor:
        _cost_during(results, "idle", monitor, time.sleep)
        _cost_during(results, "serving", monitor, lambda seconds: browse(monitor.network, seconds))
        trickle = "hping3", "--udp", "--quiet", "-n", "-p", 9, "-i", "u20000", "-c", 50 * (IDLE_SECONDS + 3), SERVER[4]
        with Path(os.devnull).open("wb") as nowhere:
            monitor.network.client.start(*trickle, seconds=IDLE_SECONDS + 10, stdout=nowhere, stderr=nowhere)
        _cost_during(results, "faint", monitor, time.sleep)
    for targets in ([SERVER[4]], [f"10.{number}.0.1" for number in range(200)]):
        capture = write_syn_flood(scratch / "targets.pcap", targets=targets)
        with floodline(protect=["10.0.0.0/8"]) as monitor:
            monitor.network.server.own("10.0.0.0/8")
            with flooding(monitor.network, capture, 200_000, 7):
                results.add(f"traffic {len(targets)}", _uplink_traffic(monitor, 6))
    for version in (4, 6):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            peaks, found = fresh_process.submit(_among_strangers, version).result()
        results.add(f"early growth {version}", peaks[4] - peaks[0])
        results.add(f"late growth {version}", peaks[9] - peaks[4])
        results.add(f"missed {version}", not found)
    results.add("disk", bytes_per_agent_day(scratch, 1) / 1e6)


def _cost_during(results: Results, name: str, monitor: Monitor, spend: Callable[[float], None]) -> None:
    spend(2)
    cpu = cpu_seconds(monitor.pid)
    results.add(f"{name} traffic", _uplink_traffic(monitor, IDLE_SECONDS, spend))
    results.add(f"{name} cpu", (cpu_seconds(monitor.pid) - cpu) / IDLE_SECONDS * 100)


def _uplink_traffic(monitor: Monitor, seconds: float, spend: Callable[[float], None] = time.sleep) -> float:
    """Both ways, with all headers: the test host's loopback carries nothing else."""
    before = received(monitor.network.server, "lo")[0]
    spend(seconds)
    return (received(monitor.network.server, "lo")[0] - before) / seconds / 1000


def _among_strangers(version: int) -> tuple[list[float], bool]:
    """Simulated rows, never sent: each from a new source, and in the first and last tenth, 1 in 50 to the target.

    Returns the peak memory after each tenth, and whether the target was convicted in the last.
    """
    witness, rng, (hi, lo) = PacketWitness(PacketSettings()), np.random.default_rng(0), address_parts(SERVER[version])
    size, peaks, found = 10_000, [], False
    for first in range(0, SOURCES, size):
        packets, numbers = Packets.zeros(size), np.arange(first, first + size, dtype=np.uint64)
        packets.time[:] = 1_700_000_000 + numbers / 200_000
        for side, counter in (("src", numbers + DESTINATIONS), ("dst", numbers % DESTINATIONS)):
            # An odd multiplier scatters the numbers and keeps them distinct.
            scattered = counter * 2654435761 % 2**32
            getattr(packets, f"{side}_hi")[:] = 0 if version == 4 else scattered | 0x2001_0000 << 32
            getattr(packets, f"{side}_lo")[:] = scattered | (0xFFFF << 32 if version == 4 else 0)
        packets.weight[:], packets.length[:], packets.protocol[:], packets.tcp_flags[:] = 1, 60, 6, 2
        packets.src_port[:], packets.dst_port[:] = rng.integers(1024, 65536, size), 80
        late = first >= SOURCES * 0.9
        if late or first < SOURCES * 0.1:
            packets.dst_hi[::50], packets.dst_lo[::50] = hi, lo
        for evidence in witness.feed(packets):
            found |= late and any(
                window.target == SERVER[version] and window.forest_a.attack for window in evidence.targets
            )
        if (first + size) % (SOURCES // 10) == 0:
            peaks.append(megabytes(os.getpid(), peak=True))
    return peaks, found

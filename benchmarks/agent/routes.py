"""From a flood's first packet to the route in a BIRD router: Floodline and FastNetMon in turn, each through GoBGP."""

import random
import time
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.agent.floods import FULL_RATE, PATIENCE
from benchmarks.agent.monitors import Monitor, fastnetmon, floodline
from benchmarks.agent.traffic import flooding, write_syn_flood
from benchmarks.processes import within
from benchmarks.results import NEVER, Results, Row
from benchmarks.rig import ROUTER, Bird, Gobgpd

PEER = "FastNetMon"
PROGRAMS = ("fastnetmon", "gobgpd", "bird")
ROWS = [
    Row("first packet to blackhole, 400,000 packets/s", "s", "blackhole 400000", "peer 400000", ratio_limit=0.25),
    Row("the same at 30,000", "s", "blackhole 30000", "peer 30000", ratio_limit=0.25),
    Row("first packet to FlowSpec rule, 400,000 packets/s", "s", "rule 400000", limit=0.5),
]


def measure(results: Results, scratch: Path) -> None:
    capture = write_syn_flood(scratch / "flood.pcap")
    for rate in (FULL_RATE, 30_000):
        with fastnetmon(gobgp=True) as monitor:
            results.add(f"peer {rate}", _time_to_route(monitor, scratch, capture, rate))
        with floodline(collector_config="[bans.gobgp]\n") as monitor:
            results.add(f"blackhole {rate}", _time_to_route(monitor, scratch, capture, rate))
    with floodline(collector_config='actions = ["filter"]\n[bans.gobgp]\nflowspec = true\n') as monitor:
        results.add(f"rule {FULL_RATE}", _time_to_route(monitor, scratch, capture, FULL_RATE))


def _time_to_route(monitor: Monitor, scratch: Path, capture: Path, rate: int) -> float:
    network, folder = monitor.network, Path(mkdtemp(dir=scratch))
    network.client.ip(f"address add {ROUTER}/24 dev eth0")
    router = Bird(network.client, folder / "bird")
    Gobgpd(network.server, folder / "gobgpd")
    router.wait_for_session()
    # Both work to a beat, so the flood must begin at a random point of it.
    time.sleep(1 + random.random())
    with flooding(network, capture, rate, PATIENCE) as first_packet:
        return float((within(PATIENCE, router.first_heard) or NEVER) - first_packet)

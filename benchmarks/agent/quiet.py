"""`floodline analyze` on long captures of next to nothing, whose cost must follow the packets and not the time."""

from pathlib import Path

from benchmarks.agent.captures import write_quiet
from benchmarks.agent.files import analyze
from benchmarks.released import each_version
from benchmarks.results import Results, Row
from floodline_common.protocols import TCP, UDP
from floodline_common.times import HOUR

CAPTURES = {
    f"{rate} a second for {hours} h, {name}": (rate, hours * HOUR, protocol)
    for rate, hours in ((1, 24), (200, 3))
    for name, protocol in (("UDP", UDP), ("web visits", TCP))
}

PEER = ""
PROGRAMS = ("time",)
ONCE = True
ROWS = [Row(f"CPU to analyze simulated packets: {name}", "s", name, released_ratio_limit=0.1) for name in CAPTURES]


def measure(results: Results, scratch: Path) -> None:
    capture = scratch / "quiet.pcap"
    for name, shape in CAPTURES.items():
        packets = write_quiet(capture, *shape)
        for named in each_version():
            results.add(named(name), analyze(capture, packets, incidents=range(1)).cpu_seconds)

"""`floodline analyze` beside tcpdump, and how quickly the commands start."""

import json
import os
import random
import subprocess
from pathlib import Path

from benchmarks.agent.traffic import write_syn_flood
from benchmarks.processes import FLOODLINE, FLOODLINE_AGENT, run
from benchmarks.results import Results, Row

PACKETS = 5_000_000
# tcpdump hashes an address by its first bytes, and takes 20 times as long if all sources share them.
SOURCES = random.Random(0).sample(range(1 << 24, 224 << 24), 10_000)

PEER = "tcpdump"
PROGRAMS = ("tcpdump", "editcap", "time")
ROWS = [
    Row("analyze 5 million packets", "s", "analyze", "tcpdump", ratio_limit=0.25),
    Row("the same, as pcapng", "s", "analyze pcapng", "tcpdump", ratio_limit=0.25),
    Row("peak memory at 5 million packets less that at 1 million", "MB", "analyze growth", limit=5),
    Row("analyze 10,000 packets", "s", "analyze small", limit=1.5),
    Row("floodline --help", "s", "help", limit=0.3),
    Row("floodline-agent run --help", "s", "agent help", limit=0.3),
]


def measure(results: Results, scratch: Path) -> None:
    large, converted = scratch / "large.pcap", scratch / "large.pcapng"
    if not large.exists():
        subprocess.run(
            ["editcap", "-F", "pcapng", write_syn_flood(large, PACKETS, sources=SOURCES), converted], check=True
        )
    results.add("tcpdump", run(Path(os.devnull), "tcpdump", "-nr", large).seconds)
    seconds, memory = _analyze(large, PACKETS)
    results.add("analyze", seconds)
    results.add("analyze pcapng", _analyze(converted, PACKETS)[0])
    results.add(
        "analyze growth",
        memory - _analyze(write_syn_flood(scratch / "fifth.pcap", PACKETS // 5, sources=SOURCES), PACKETS // 5)[1],
    )
    results.add("analyze small", _analyze(write_syn_flood(scratch / "small.pcap", 10_000, rate=5000), 10_000)[0])
    results.add("help", run(Path(os.devnull), FLOODLINE, "--help").seconds)
    results.add("agent help", run(Path(os.devnull), FLOODLINE_AGENT, "run", "--help").seconds)


def _analyze(capture: Path, packets: int) -> tuple[float, float]:
    output = capture.with_suffix(".json")
    cost = run(output, FLOODLINE, "analyze", "--json", "--pcap", capture)
    found = json.loads(output.read_text())
    if found["inputs"][0]["records"] != packets or len(found["incidents"]) != 1:
        raise RuntimeError(f"analyze did not find the one flood in {capture}")
    return cost.seconds, cost.peak_megabytes

"""`floodline analyze` beside tcpdump, and how quickly the commands start."""

import json
import os
import random
import subprocess
from pathlib import Path

from benchmarks.agent.captures import REAL_CAPTURES, write_real
from benchmarks.agent.traffic import write_syn_flood
from benchmarks.processes import FLOODLINE, FLOODLINE_AGENT, Cost, run
from benchmarks.released import each_version
from benchmarks.results import Results, Row

PACKETS = 5_000_000
# tcpdump hashes an address by its first bytes, and takes 20 times as long if all sources share them.
SOURCES = random.Random(0).sample(range(1 << 24, 224 << 24), 10_000)

PEER = "tcpdump"
PROGRAMS = ("tcpdump", "editcap", "time")
SOURCE_FILES = sorted(REAL_CAPTURES.glob("*/*.pcap*"))
FILES = ["simulated SYNs", *["real frames, mixed from public captures"] * bool(SOURCE_FILES)]
ROWS = [
    *(
        Row(f"CPU to analyze 5 million {name}, as {kind}", "s", f"{name} {kind}", f"{name} tcpdump", ratio_limit=0.1)
        for name in FILES
        for kind in ("pcap", "pcapng")
    ),
    Row("peak memory at 5 million packets less that at 1 million", "MB", "analyze growth", limit=5),
    Row("analyze 10,000 packets", "s", "analyze small", limit=1.5),
    Row("floodline --help", "s", "help", limit=0.3),
    Row("floodline-agent run --help", "s", "agent help", limit=0.3),
]


def measure(results: Results, scratch: Path) -> None:
    for place, name in enumerate(FILES):
        large = scratch / f"large{place}.pcap"
        if not large.exists():
            if place:
                write_real(large, SOURCE_FILES, PACKETS, rate=400_000)
            else:
                write_syn_flood(large, PACKETS, sources=SOURCES)
            subprocess.run(["editcap", "-F", "pcapng", large, large.with_suffix(".pcapng")], check=True)
        results.add(f"{name} tcpdump", run(Path(os.devnull), "tcpdump", "-nr", large).cpu_seconds)
        for named in each_version():
            for kind in ("pcap", "pcapng"):
                # The real frames hold a score of floods.
                cost = analyze(large.with_suffix(f".{kind}"), PACKETS, range(5, 100) if place else range(1, 2))
                results.add(named(f"{name} {kind}"), cost.cpu_seconds)
    fifth = write_syn_flood(scratch / "fifth.pcap", PACKETS // 5, sources=SOURCES)
    peaks = analyze(scratch / "large0.pcap", PACKETS).peak_megabytes, analyze(fifth, PACKETS // 5).peak_megabytes
    results.add("analyze growth", peaks[0] - peaks[1])
    results.add("analyze small", analyze(write_syn_flood(scratch / "small.pcap", 10_000, rate=5000), 10_000).seconds)
    results.add("help", run(Path(os.devnull), FLOODLINE, "--help").seconds)
    results.add("agent help", run(Path(os.devnull), FLOODLINE_AGENT, "run", "--help").seconds)


def analyze(capture: Path, packets: int, incidents: range = range(1, 2)) -> Cost:
    output = capture.with_suffix(".json")
    cost = run(output, FLOODLINE, "analyze", "--json", "--pcap", capture)
    found = json.loads(output.read_text())
    if (records := found["inputs"][0]["records"]) != packets or len(found["incidents"]) not in incidents:
        raise RuntimeError(f"analyze found {len(found['incidents'])} incidents in {records} frames of {capture}")
    return cost

"""Simulated flows: received and judged by the agent beside FastNetMon, and read from files by `floodline analyze`."""

import json
from pathlib import Path

from benchmarks.flows import live, stored
from benchmarks.flows.traffic import PROTECTED, RECORDS_PER_DATAGRAM, VICTIM
from benchmarks.processes import FLOODLINE, Cost, run
from benchmarks.released import each_version
from benchmarks.results import Results, Row
from benchmarks.rig import Collector
from floodline_training.lab.namespaces import Host

FLOWS = 1_000_000

ONCE = True
PEER = "FastNetMon"
PROGRAMS = ("fastnetmon", "time")
ROWS = [
    *(
        Row(f"CPU for each record of {kind}, at 100,000 a second", "ns", kind, f"{kind} FastNetMon", ratio_limit=0.5)
        for kind in RECORDS_PER_DATAGRAM
    ),
    Row("datagrams lost meanwhile", "", "flows lost", "flows lost FastNetMon", limit=0),
    Row("peak memory meanwhile", "MB", "flows memory", "flows memory FastNetMon"),
    Row("CPU to analyze a million flows of up to 30 minutes, as exports", "s", "exports", released_ratio_limit=0.1),
    *(Row(f"the same, as {form}", "s", f"flows as {form}") for form in stored.WRITERS),
    Row("CPU for a million exported flows, over that for a tenth", "times", "flows growth", limit=10),
    Row("the same for peak memory", "times", "flows memory growth", limit=10),
]


def measure(results: Results, scratch: Path) -> None:
    with Host() as host, host.entered(), Collector(scratch / "collector") as collector:
        for number, named in enumerate(each_version()):
            live.floodline(results, named, host, collector, scratch / f"agent-{number}")
    with Host() as host:
        live.fastnetmon(results, host)
    _files(results, scratch)


def _files(results: Results, scratch: Path) -> None:
    capture, costs = stored.write_capture(scratch / "exports.pcap", FLOWS), []
    for named in each_version():
        costs.append(_analyze(capture, FLOWS))
        results.add(named("exports"), costs[-1].cpu_seconds)
    tenth = _analyze(stored.write_capture(capture, FLOWS // 10), FLOWS // 10)
    results.add("flows growth", costs[0].cpu_seconds / tenth.cpu_seconds)
    results.add("flows memory growth", costs[0].peak_megabytes / tenth.peak_megabytes)
    table = stored.table(FLOWS)
    for form, write in stored.WRITERS.items():
        write(table, path := scratch / "stored")
        results.add(f"flows as {form}", _analyze(path, FLOWS).cpu_seconds)


def _analyze(path: Path, flows: int) -> Cost:
    output = path.with_suffix(".json")
    cost = run(output, FLOODLINE, "analyze", "--json", "--protect", str(PROTECTED), "--flows", path)
    found = json.loads(output.read_text())
    # The last datagram is sent only if it is full.
    is_whole = abs(found["inputs"][0]["records"] - flows) < max(RECORDS_PER_DATAGRAM.values())
    if not is_whole or [VICTIM] not in [incident["targets"] for incident in found["incidents"]]:
        raise RuntimeError(f"analyze did not find the flood in {path}")
    return cost

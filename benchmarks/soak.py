"""A real agent and collector under floods and log symptoms that come and go: does anything grow? Needs root."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.agent.monitors import floodline
from benchmarks.agent.traffic import flooding, write_syn_flood
from benchmarks.processes import own_megabytes, status_field
from floodline_common.commands import say

CYCLE, FLOOD = 30, 8
RATES = (2_000, 5_000, 10_000)
# What the last third's median may exceed the middle third's by. The first third is the warm-up.
TOLERANCES = {"MB": 1.0, "threads": 0, "open files": 0}


def _reading(pid: int) -> dict[str, float]:
    open_files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    # Without the pages of program files: the kernel takes those back at will, which would hide growth.
    return {"MB": own_megabytes(pid), "threads": status_field(pid, "Threads"), "open files": open_files}


@click.command(help=__doc__)
@click.option("--minutes", type=click.IntRange(2, 1440), default=30, show_default=True)
def main(minutes: int) -> None:
    readings: dict[str, list[dict[str, float]]] = {"agent": [], "collector": []}
    with tempfile.TemporaryDirectory() as scratch:
        log, cycles = Path(scratch, "error.log"), minutes * 60 // CYCLE
        log.touch()
        with floodline(f'[logs]\nfiles = ["{log}"]\n', ["10.0.0.0/8"], seconds=minutes * 90 + 300) as monitor:
            monitor.network.server.own("10.0.0.0/8")
            for cycle in range(cycles):
                began, target = time.monotonic(), f"10.{cycle % 256}.{cycle // 256}.1"
                capture = write_syn_flood(Path(scratch, "flood.pcap"), targets=[target])
                with flooding(monitor.network, capture, RATES[cycle % len(RATES)], FLOOD), log.open("a", 1) as file:
                    for second in range(FLOOD):
                        file.write(f"nginx[{cycle}]: [alert] {second}#0: 768 worker_connections are not enough\n")
                        time.sleep(1)
                time.sleep(max(0, began + CYCLE - time.monotonic()))
                readings["agent"].append(_reading(monitor.pid))
                readings["collector"].append(_reading(monitor.collector_pid))
                say(f"cycle {cycle + 1} of {cycles}: { {name: found[-1] for name, found in readings.items()} }")
            with monitor.store() as store:
                attacks = sum(one.finding.kind == "attack" for one in store.incidents.between(0, time.time()))

    print(f"{cycles} floods, {attacks} attack incidents\n")
    print("| | first third | middle third | last third | |\n| --- | --- | --- | --- | --- |")
    flat = attacks == cycles
    for name, found in readings.items():
        for unit, tolerance in TOLERANCES.items():
            thirds = [
                statistics.median(reading[unit] for reading in found[cycles * part // 3 : cycles * (part + 1) // 3])
                for part in range(3)
            ]
            grew = thirds[2] - thirds[1] > tolerance
            flat &= not grew
            print(
                f"| {name}, {unit} | {' | '.join(f'{third:.4g}' for third in thirds)} | {'GREW' if grew else 'flat'} |"
            )
    sys.exit(not flat)


if __name__ == "__main__":
    main()

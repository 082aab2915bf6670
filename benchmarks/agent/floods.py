"""Floodline and FastNetMon in turn on the same live traffic."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.agent.monitors import Monitor, fastnetmon, floodline
from benchmarks.agent.traffic import flooding, received, write_syn_flood
from benchmarks.processes import cpu_seconds, megabytes, own_megabytes, within
from benchmarks.released import each_version
from benchmarks.results import NEVER, Results, Row
from floodline_training.lab.namespaces import SERVER

FULL_RATE = 400_000
WARM_UP, MEASURED = 2, 4
PATIENCE = 10

PEER = "FastNetMon"
PROGRAMS = ("fastnetmon", "iperf3")
ROWS = [
    Row("first packet to ban hook, 400,000 packets/s", "s", "floodline alert", "fastnetmon alert", ratio_limit=0.1),
    Row("the same at 30,000", "s", "floodline alert 30000", "fastnetmon alert 30000", ratio_limit=0.1),
    Row("the same at 5,000", "s", "floodline alert 5000", "fastnetmon alert 5000", limit=1),
    Row("honest TCP at 500 Mbit/s: time to a ban", "s", "floodline honest", "fastnetmon honest"),
    Row("honest TCP at 500 Mbit/s: incidents", "", "floodline honest incidents", limit=0),
    Row("CPU per offered packet; FastNetMon tracks no flows", "ns", "floodline cpu", "untracked cpu", ratio_limit=0.75),
    Row("error of the sampled rate", "%", "floodline rate error", limit=5),
    Row("peak memory, packets alone", "MB", "floodline memory", "fastnetmon memory"),
    Row("of that, not shared library code", "MB", "floodline own memory", "fastnetmon own memory"),
    Row("peak memory with DistilBERT", "MB", "with logs memory", "fastnetmon memory", limit=150),
    Row("first packet to ban hook, during a log flood too", "s", "with logs alert", "fastnetmon alert"),
    Row("packets/s that the sender reached", "", "floodline offered", "untracked offered"),
]


def measure(results: Results, scratch: Path) -> None:
    capture = write_syn_flood(scratch / "flood.pcap")
    with fastnetmon() as monitor:
        _full_flood(results, "fastnetmon", monitor, capture)
    for named in each_version():
        with floodline() as monitor:
            start, end, offered = _full_flood(results, "floodline", monitor, capture, named)
            results.add(named("floodline rate error"), abs(_reported_rate(monitor, start, end) / offered - 1) * 100)
    with fastnetmon(flow_tracking=False) as monitor:
        _full_flood(results, "untracked", monitor, capture)
    _with_log_flood(results, scratch, capture)
    for name, start_monitor in (("fastnetmon", fastnetmon), ("floodline", floodline)):
        for rate in (30_000, 5_000):
            with start_monitor() as monitor, flooding(monitor.network, capture, rate, PATIENCE) as first_packet:
                results.add(f"{name} alert {rate}", (within(PATIENCE, monitor.first_ban) or NEVER) - first_packet)
        with start_monitor() as monitor:
            results.add(f"{name} honest", _honest_transfer(monitor))
            if name == "floodline":
                with monitor.store() as store:
                    results.add("floodline honest incidents", len(store.incidents.between(0, time.time() + 60)))


def _full_flood(
    results: Results, name: str, monitor: Monitor, capture: Path, named: Callable[[str], str] = str
) -> tuple[float, float, float]:
    """Returns the start and end of the measured time, and the packets a second in it."""

    def reading() -> tuple[float, float, int]:
        return time.time(), cpu_seconds(monitor.pid), received(monitor.network.server, "eth0")[1]

    with flooding(monitor.network, capture, FULL_RATE, WARM_UP + MEASURED + 1) as first_packet:
        time.sleep(WARM_UP)
        start, cpu_before, packets_before = reading()
        time.sleep(MEASURED)
        end, cpu_after, packets_after = reading()
    packets = packets_after - packets_before
    results.add(named(f"{name} alert"), (monitor.first_ban() or NEVER) - first_packet)
    results.add(named(f"{name} cpu"), (cpu_after - cpu_before) / packets * 1e9)
    results.add(named(f"{name} memory"), megabytes(monitor.pid, peak=True))
    results.add(named(f"{name} own memory"), own_megabytes(monitor.pid))
    results.add(named(f"{name} offered"), packets / (end - start))
    return start, end, packets / (end - start)


def _with_log_flood(results: Results, scratch: Path, capture: Path) -> None:
    """Every line is of a new template, so the classifier is as busy as it can be."""
    log = scratch / "flooded.log"
    log.write_text("")
    with floodline(f'[logs]\nfiles = ["{log}"]\n') as monitor:
        words = [first + second for first in "bcdfghklmnprstvz" for second in ("an", "el", "ir", "ox", "um")]
        with log.open("a") as file:
            file.writelines(f"app[1]: worker {a} gave {b} to {c}\n" for a in words for b in words for c in words[:20])
        _full_flood(results, "with logs", monitor, capture)


def _reported_rate(monitor: Monitor, start: float, end: float) -> float:
    with monitor.store() as store:
        return statistics.mean(
            window.packets_per_second
            for heard in store.reports.between(start, end)
            for evidence in heard.report.packets
            for window in evidence.targets
            if window.target == SERVER[4] and start <= evidence.start and evidence.end <= end
        )


def _honest_transfer(monitor: Monitor) -> float:
    """The time to a ban."""
    client, server = monitor.network.client, monitor.network.server
    server.start("iperf3", "--server", "--one-off", seconds=60, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    server.wait_for_port(5201)
    began = time.time()
    command = "iperf3", "--client", SERVER[4], "--bitrate", "500M", "--time", PATIENCE
    sender = client.start(*command, seconds=60, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    within(60, lambda: monitor.first_ban() or sender.poll() is not None)
    if not monitor.first_ban() and received(server, "eth0")[0] < 0.9 * PATIENCE * 500e6 / 8:
        raise RuntimeError("iperf3 did not reach 500 Mbit/s")
    return (monitor.first_ban() or NEVER) - began

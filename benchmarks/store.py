"""The store's speed on both back ends, the time to the ban hook, and how soon another collector takes over.

python -m benchmarks.store [--postgres URL]

The URL names an empty database or schema on this machine, and is left full of simulated reports.
"""

import asyncio
import multiprocessing
import os
import random
import signal
import statistics
import tempfile
import time
from contextlib import closing
from multiprocessing.synchronize import Event
from pathlib import Path

import click

from floodline_collector.incidents.engine import Engine
from floodline_collector.jobs import Job, Wakeup, keep_running
from floodline_collector.mitigation.calls import BackendCalls
from floodline_collector.mitigation.jobs import ban_job
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.finding import Finding, Parts, Rate, Traffic
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.store.reports import Delivery
from floodline_common.settings import checked
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow, Verdict
from floodline_proto.v1.report_pb2 import Report

AGENTS = 5000
ROUNDS = 10
BATCH = 250


def quiet_round(number: int, now: float) -> list[Delivery]:
    """One quiet report from each agent, in no order."""
    end = now + (number - ROUNDS) * QUIET_PERIOD
    verdict = Verdict(score=0.02)
    targets = [
        TargetWindow(
            target=f"203.0.113.{n}", packets_per_second=9, bits_per_second=9, forest_a=verdict, forest_b=verdict
        )
        for n in range(3)
    ]
    report = Report(sequence=number, packets=[PacketEvidence(start=end - QUIET_PERIOD, end=end, targets=targets)])
    return [Delivery(f"agent-{agent}", "benchmark", 0, report) for agent in random.sample(range(AGENTS), AGENTS)]


def server_cpu(store: Store) -> float:
    """CPU seconds of the PostgreSQL process that serves a store used from one thread."""
    [(pid,)] = store.database.query("SELECT pg_backend_pid()")
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


def measure_ingest(store: Store, has_server: bool) -> None:
    now = time.time()
    deliveries = [delivery for number in range(ROUNDS) for delivery in quiet_round(number, now)]
    served, used, began = server_cpu(store) if has_server else 0, time.process_time(), time.monotonic()
    for first in range(0, len(deliveries), BATCH):
        store.reports.add(deliveries[first : first + BATCH])
    elapsed, used = time.monotonic() - began, time.process_time() - used
    rows = len(deliveries)
    click.echo(f"  {rows / elapsed:,.0f} rows a second; CPU a row in the collector: {used / rows * 1e6:.0f} µs")
    if has_server:
        click.echo(f"  CPU a row in the server: {(server_cpu(store) - served) / rows * 1e6:.0f} µs")
        [(size,)] = store.database.query(
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('quiet_reports')"
        )
    else:
        size = store.database.query("PRAGMA page_count")[0][0] * store.database.query("PRAGMA page_size")[0][0]
    click.echo(f"  disk a row: {size / rows:.0f} bytes, for a report of {deliveries[0].report.ByteSize()}")


def measure_fusion(store: Store) -> None:
    settings, used = CollectorSettings(), time.process_time()
    Engine(store, settings.services, settings.vote).catch_up(time.time())
    click.echo(f"  CPU a row to read and fuse it: {(time.process_time() - used) / AGENTS / ROUNDS * 1e6:.0f} µs")


async def measure_hook(store: Store, folder: Path) -> None:
    hook, stamps = folder / "hook", folder / "stamps"
    hook.write_text(f"#!/bin/sh\ndate +%s.%N >> '{stamps}'\n")
    hook.chmod(0o700)
    stamps.write_text("")
    settings = checked(
        BanSettings,
        {"hook": hook, "armed": True, "networks": ["203.0.113.0/24"], "min_packets_per_second": 1, "max_bans": 99},
        "bans",
    )
    changed, delays = Wakeup(), []
    job = ban_job(store, settings, BackendCalls(store, folder / "hook-calls"), changed)
    running = asyncio.ensure_future(job.run())
    for number in range(15):
        await asyncio.sleep(0.1)
        now = time.time()
        times = {"start": now, "detected": now, "end": now}
        traffic = Traffic(packets_per_second=1e5, bits_per_second=1e8, latest=(Rate(int(now), 1e5, 1e8),))
        facts = {"service": "default", "kind": "attack", "severity": 30, "parts": Parts(), "traffic": traffic}
        store.incidents.add(Finding.model_validate({"target": f"203.0.113.{number}", **times, **facts}), True)
        stored = time.time()
        changed.ring()
        while len(lines := stamps.read_text().split()) <= number:
            await asyncio.sleep(0.05)
        delays.append(float(lines[number]) - stored)
    running.cancel()
    click.echo(f"  stored incident to ban hook: median {statistics.median(delays) * 1000:.1f} ms of {len(delays)}")


def own_a_job(url: str, owning: Event) -> None:
    async def run() -> None:
        owning.set()
        await asyncio.sleep(60)
        os._exit(1)

    asyncio.run(keep_running(Job("benchmark", run), open_store(url)))


def measure_takeover(url: str, how: signal.Signals) -> float:
    """Seconds from the owner's end until the job starts in another process."""
    context = multiprocessing.get_context("fork")
    events = [context.Event(), context.Event()]
    owner, successor = (context.Process(target=own_a_job, args=(url, event)) for event in events)
    owner.start()
    events[0].wait(60)
    successor.start()
    try:
        time.sleep(1 + random.random())
        assert owner.pid and events[0].is_set() and not events[1].is_set()
        began = time.monotonic()
        os.kill(owner.pid, how)
        events[1].wait(60)
        return time.monotonic() - began
    finally:
        for process in (owner, successor):
            process.kill()
            process.join()


@click.command(help=__doc__)
@click.option("--postgres", metavar="URL")
def main(postgres: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, location in (("SQLite", f"{folder}/floodline.db"), ("PostgreSQL", postgres)):
            if location:
                with closing(open_store(location)) as store:
                    if not store.is_empty():
                        raise click.ClickException(f"{store.database.name} is not empty")
                    click.echo(name)
                    measure_ingest(store, has_server=location == postgres)
                    measure_fusion(store)
                    asyncio.run(measure_hook(store, Path(folder)))
    for fate, how in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)) if postgres else ():
        times = [measure_takeover(postgres or "", how) for _ in range(5)]
        click.echo(f"  takeover from a {fate} owner: median {statistics.median(times):.1f} s, most {max(times):.1f} s")


if __name__ == "__main__":
    main()

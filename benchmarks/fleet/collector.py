"""The collector's part of `make bench`. Simulated agents use the real stream, on loopback."""

import asyncio
import signal
from pathlib import Path

from benchmarks.fleet import incidents, load
from benchmarks.fleet.site import running_site
from benchmarks.released import each_version
from benchmarks.results import Results, Row
from benchmarks.rig import PostgresServer

AGENTS, ATTACKED, SECONDS = 10_000, 100, 30
BACKLOG_AGENTS, BACKLOG_UPLOADS = 50, 6
SIZES, SHARED_SIZE = (500, 5000, 50_000), 2000

ONCE = True
PEER = ""
PROGRAMS = ("time",)
ROWS = [
    *(Row(f"CPU for each of {size:,} incidents at once", "µs", f"live {size}") for size in SIZES),
    Row("the last, against the one before", "times", "live growth", limit=1.5),
    *(Row(f"CPU of analyze for each of {size:,} incidents", "µs", f"analyze {size}") for size in SIZES[1:]),
    Row("the last, against the one before", "times", "analyze growth", limit=1.5),
    Row("a backlog of 0.1.0's reports: time to acknowledge each", "µs", "backlog seconds", released_ratio_limit=0.25),
    Row("the same: CPU for each until it is fused", "µs", "backlog cpu_with_fusion"),
    Row("a backlog of today's reports, twice as large: time to acknowledge each", "µs", "full backlog seconds"),
    Row(f"{AGENTS:,} agents, {ATTACKED} attacked: report to timeline, median", "s", "report_to_timeline_p50"),
    Row("the same, 99th percentile", "s", "report_to_timeline_p99", limit=1),
    Row("the same: the collector's share of its core", "", "collector_share_of_a_core"),
    Row("the same: its peak memory", "MB", "collector_peak_megabytes"),
    Row("first report to ban hook", "ms", "ban"),
    Row("the same, with two collectors on PostgreSQL", "ms", "ban of two"),
    Row(f"on PostgreSQL, {SHARED_SIZE:,} victims in two services: time until all are incidents", "s", "shared by 1"),
    Row("the same, with two collectors", "s", "shared by 2"),
    Row("the same: CPU of the one collector", "s", "shared by 1 cpu"),
    Row("the same: CPU of the busier of two", "s", "shared by 2 cpu"),
    Row("until one fuses the services of another that was killed", "s", "takeover", limit=2),
]


def measure(results: Results, scratch: Path) -> None:
    asyncio.run(_measure(results, scratch))


async def _measure(results: Results, scratch: Path) -> None:
    await many_incidents(results, scratch)
    await backlogs(results, scratch)
    await two_collectors(results, scratch)
    # Connecting them takes too long to do twice. `python -m benchmarks.fleet --released` runs the release.
    async with running_site(AGENTS) as site:
        for name, figure in (await load.at_work(site, ATTACKED, SECONDS, as_released=False)).items():
            results.add(name, figure)


async def many_incidents(results: Results, scratch: Path) -> None:
    for is_released, named in enumerate(each_version()):
        costs = []
        # The release would take half an hour over the last.
        for size in SIZES[:-1] if is_released else SIZES:
            async with running_site(incidents.routers_for(size)) as site:
                costs.append((await incidents.fuse_live(site))[1] / size * 1e6)
            results.add(named(f"live {size}"), costs[-1])
        results.add(named("live growth"), costs[-1] / costs[-2])
    costs = [incidents.fuse_in_analysis(scratch, size) / size * 1e6 for size in SIZES[1:]]
    for size, cost in zip(SIZES[1:], costs, strict=True):
        results.add(f"analyze {size}", cost)
    results.add("analyze growth", costs[-1] / costs[-2])


async def backlogs(results: Results, scratch: Path) -> None:
    for is_released, named in enumerate(each_version()):
        for name in ("backlog",) if is_released else ("backlog", "full backlog"):
            async with running_site(BACKLOG_AGENTS) as site:
                costs = await load.empty_spools(site, BACKLOG_UPLOADS, as_released=name == "backlog")
            for what, cost in costs.items():
                results.add(named(f"{name} {what}"), cost * 1e6)
        results.add(named("ban"), await incidents.time_to_ban(scratch) * 1e3)


async def two_collectors(results: Results, scratch: Path) -> None:
    with PostgresServer(durable=True) as postgres:
        for named in each_version():
            results.add(named("ban of two"), await incidents.time_to_ban(scratch, postgres.new_location(), 2) * 1e3)
        for count in (1, 2):
            routers, db = incidents.routers_for(SHARED_SIZE), postgres.new_location()
            async with running_site(routers, incidents.TWO_SERVICES, db, count) as site:
                # Each finds the other within half a second.
                await asyncio.sleep(1)
                seconds, cpu = await incidents.fuse_live(site)
                results.add(f"shared by {count}", seconds)
                results.add(f"shared by {count} cpu", cpu)
                if count > 1:
                    results.add("takeover", await incidents.time_to_take_over(site, signal.SIGKILL))

"""How fast the timeline answers, on a simulated store that 100 agents have fed for a year.

The store is as retention leaves it: a week of quiet reports, and every resolution of the timeline for as long as each
is kept, with a ten-minute attack every eight hours. Times are of whole HTTP requests to the real server, for the page
and for the API, beside the health check as the floor.
"""

import asyncio
import random
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from floodline_collector.model.finding import Finding, Parts, Traffic
from floodline_collector.model.series import Point
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.store.reports import Delivery
from floodline_collector.web.server import serving
from floodline_collector.web.settings import WebSettings
from floodline_collector.web.site import Site
from floodline_common.times import DAY, HOUR, MINUTE, format_duration, format_time
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow
from floodline_proto.v1.report_pb2 import Report

AGENTS, DAYS, REPORT_DAYS = 100, 365, 7
# Among them, the longest range that each resolution serves.
SPANS = (1, MINUTE, HOUR, 3.9 * HOUR, DAY, 3.3 * DAY, 7 * DAY, 39 * DAY, DAYS * DAY)
TRIES = 12


def fill(store: Store, now: int, chance: random.Random) -> None:
    for day in range(now - DAYS * DAY, now, DAY):
        quiet = range(day, day + DAY, QUIET_PERIOD)
        points = [Point(t, QUIET_PERIOD, 0, chance.uniform(1e4, 9e4), chance.uniform(1e8, 9e8), 0, 1) for t in quiet]
        for start in range(day + HOUR, day + DAY, 8 * HOUR):
            points += [Point(start + t, 1, 60, chance.uniform(4e5, 9e5), 3e9, 20) for t in range(10 * MINUTE)]
            store.incidents.add(_attack(start), False)
        store.timeline.raise_to("default", points)
        for hour in range(0, len(quiet), 120) if day >= now - REPORT_DAYS * DAY else ():
            reports = [(start, _quiet_report(start)) for start in quiet[hour : hour + 120]]
            store.reports.add(
                [Delivery(f"agent{n}", "epoch", 0, report) for _, report in reports for n in range(AGENTS)]
            )
    store.timeline.expire(now)


def _attack(start: int) -> Finding:
    return Finding(
        service="default",
        kind="attack",
        target="192.0.2.7",
        start=start,
        detected=start,
        end=start + 10 * MINUTE,
        severity=60,
        parts=Parts(flood=30, host=30),
        vectors=("syn-flood",),
        traffic=Traffic(packets_per_second=9e5, bits_per_second=3e9),
        capture=bytes(6000),
    )


def _quiet_report(start: int) -> Report:
    window = TargetWindow(target="192.0.2.7", packets_per_second=500, bits_per_second=4e6)
    return Report(sequence=start, packets=[PacketEvidence(start=start, end=start + QUIET_PERIOD, targets=[window])])


async def measure(store: Store, now: int, chance: random.Random) -> None:
    site = Site(store, CollectorSettings(web=WebSettings(listen="127.0.0.1:0")))
    headers = {"Authorization": f"Bearer {store.access.grant('token', 'benchmark', time.time(), HOUR)}"}
    async with serving(site) as url, httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as client:

        async def milliseconds(path: str) -> float:
            began = time.perf_counter()
            (await client.get(path)).raise_for_status()
            return 1000 * (time.perf_counter() - began)

        await milliseconds("/timeline")
        print(f"health check: {statistics.median([await milliseconds('/healthz') for _ in range(TRIES)]):.0f} ms")
        print("range        page median / worst    API median / worst")
        for span in SPANS:
            ends = [now, *(now - chance.uniform(0, min(age, DAYS * DAY - span)) for age in [10 * DAY, DAYS * DAY] * 6)]
            queries = [f"timeline?from={format_time(end - span)}&to={format_time(end)}" for end in ends]
            page, api = [[await milliseconds(prefix + query) for query in queries] for prefix in ("/", "/api/v1/")]
            figures = (f"{statistics.median(times):11.0f} / {max(times):3.0f} ms" for times in (page, api))
            print(f"{format_duration(span):<10}", *figures, sep="  ")


def main() -> None:
    now, chance = int(time.time()) // DAY * DAY, random.Random(1)
    with TemporaryDirectory() as folder, closing(open_store(f"{folder}/floodline.db")) as store:
        fill(store, now, chance)
        print(f"simulated store: {Path(folder, 'floodline.db').stat().st_size / 1e6:,.0f} MB")
        asyncio.run(measure(store, now, chance))


if __name__ == "__main__":
    main()

"""How fast the traffic pages answer, on a simulated store of a year, 100 agents, 4,000 addresses and 50,000 incidents.

Four routers count 1,000 addresses each, and 96 hosts behind them their own. A few minutes go the real way, through the
meter and the filing. Their frames are then copied back in time, over the longest range that each resolution serves.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from ipaddress import ip_network
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts
from floodline_agent.traffic.meter import TrafficMeter
from floodline_collector.model.finding import Finding, Parts, Traffic
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.store.reports import Delivery
from floodline_collector.store.traffic import ALL_SHARDS, STEPS
from floodline_collector.traffic.filing import file_counts
from floodline_collector.traffic.history import MOST_POINTS
from floodline_collector.traffic.rows import in_shards, unpack
from floodline_collector.web.server import serving
from floodline_collector.web.settings import WebSettings
from floodline_collector.web.site import Site
from floodline_common.times import DAY, HOUR, MINUTE, format_duration, format_time

YEAR, INCIDENTS = 365 * DAY, 50_000
SPANS = (HOUR, 12 * HOUR, DAY, 7 * DAY, 30 * DAY, YEAR)
PAGES = {
    "all": "/traffic?",
    "address": "/traffic?address=10.0.1.7&",
    "prefix": "/traffic?address=10.0.1.0/24&",
    "any /22": "/traffic?address=10.0.0.0/22&",
    "link": "/traffic?link=router0&",
    "API": "/api/v1/traffic?",
}
TRIES = 5


def _packets(rng: np.random.Generator, minute: int, first: str, addresses: int) -> Packets:
    packets = Packets.zeros(count := 30 * addresses)
    packets.time[:] = minute + np.arange(count) * 60 / count
    inside = np.uint64(address_parts(first)[1]) + rng.integers(addresses, size=count, dtype=np.uint64)
    outside, inbound = np.uint64(address_parts("198.18.0.1")[1]), rng.random(count) < 0.5
    packets.src_lo[:], packets.dst_lo[:] = np.where(inbound, outside, inside), np.where(inbound, inside, outside)
    packets.weight[:], packets.length[:] = rng.integers(1, 5000, count), rng.integers(40, 1500, count)
    packets.protocol[:] = rng.choice([6, 17, 1], count, p=[0.75, 0.22, 0.03])
    return packets


def _counts(rng: np.random.Generator, minute: int) -> Iterator[Delivery]:
    for number in range(100):
        if number < 4:
            protect = tuple(ip_network(f"10.0.{4 * number + block}.0/24") for block in range(4))
            name, meter = f"router{number}", TrafficMeter(PacketSettings(protect=protect))
            packets = _packets(rng, minute, f"10.0.{4 * number}.0", 1000)
        else:
            name, meter = f"host{number}", TrafficMeter(PacketSettings(), [address := f"10.0.{number % 16}.{number}"])
            packets = _packets(rng, minute, address, 1)
        meter.link_bits_per_second = 1e10
        yield from (Delivery(name, "e", 0, report) for report in meter.feed(packets) + meter.advance(minute + MINUTE))


def fill(store: Store, now: int) -> None:
    rng = np.random.default_rng(1)
    for minute in range(now - 5 * MINUTE, now, MINUTE):
        store.reports.add(list(_counts(rng, minute)))
        file_counts(store)
    for step in STEPS:
        last = (now - MINUTE) // step * step
        stored = store.traffic.shards(step, ALL_SHARDS, last, last + step)
        rows, _ = unpack(stored)
        for name in ("sums", "seconds"):
            rows[name] *= step / stored[0].seconds
        frame, count = (step, in_shards(rows)), min(MOST_POINTS + 60, YEAR // step + 1)
        print(f"a frame of {format_duration(step)}: {sum(map(len, frame[1].values())) / 1000:.0f} kB")
        store.traffic.replace_frames(step, dict.fromkeys(range(last - count * step, last + 1, step), frame))
        if count * step < YEAR:
            sql = "INSERT INTO traffic_horizons (step, expired_before) VALUES (?, ?)"
            store.database.execute(sql, (step, last - count * step))
    days = range((now - YEAR) // DAY, now // DAY + 1)
    links = [link.id for link in store.traffic.links()]
    store.traffic.replace_link_days(
        (link, day, rng.random(576, np.float32).tobytes()) for link in links for day in days
    )
    store.reports.add(list(_counts(rng, now - MINUTE)))
    began = time.process_time()
    file_counts(store)
    print(f"filing a minute: {1000 * (time.process_time() - began):.0f} ms of CPU")
    with store.database.transaction():
        for number, start in enumerate(range(now - YEAR, now, YEAR // INCIDENTS)):
            store.incidents.add(_attack(f"10.0.{number % 16}.{number % 251}", start), False)


def _attack(target: str, start: int) -> Finding:
    times = {"start": start, "detected": start, "end": start + 5 * MINUTE}
    traffic = Traffic(packets_per_second=9e5, bits_per_second=3e9)
    return Finding(
        service="default", kind="attack", target=target, severity=30, parts=Parts(flood=30), traffic=traffic, **times
    )


async def measure(store: Store, now: int) -> None:
    site = Site(store, CollectorSettings(web=WebSettings(listen="127.0.0.1:0")))
    headers = {"Authorization": f"Bearer {store.access.grant('token', 'benchmark', time.time(), HOUR)}"}
    async with serving(site) as url, httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as client:

        async def timed(paths: list[str]) -> str:
            times = []
            for path in paths:
                began = time.perf_counter(), time.process_time()
                (await client.get(path, timeout=60)).raise_for_status()
                times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
            return "{:5.0f} /{:4.0f}".format(*(1000 * statistics.median(column) for column in zip(*times, strict=True)))

        await timed(list(PAGES.values()))
        print("median ms, wall / CPU", f"{'':<9}" + "".join(f"{name:>12}" for name in PAGES), sep="\n")
        for span in SPANS:
            ends = [now - span * number / 61 for number in range(TRIES)]
            ranges = [f"from={format_time(end - span)}&to={format_time(end)}" for end in ends]
            print(
                f"{format_duration(span):<9}", *[await timed([page + one for one in ranges]) for page in PAGES.values()]
            )
        for path in ("/metrics", f"/incidents/{INCIDENTS}"):
            print(path, await timed([path] * TRIES))


def main() -> None:
    """Takes an empty store's location; SQLite by default."""
    now = int(time.time()) // MINUTE * MINUTE
    with TemporaryDirectory() as folder, closing(open_store([*sys.argv[1:], f"{folder}/db"][0])) as store:
        fill(store, now)
        asyncio.run(measure(store, now))


if __name__ == "__main__":
    main()

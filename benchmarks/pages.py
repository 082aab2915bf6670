"""How fast the pages answer, on a simulated store of a year with 100 agents and 50,000 incidents.

The timeline is as retention leaves it. Each incident has a capture of 64 headers, a fingerprint and votes; every fifth
had a ban, and the outbox holds a month of alerts. The agents' reports are left out, since no page here reads them.
Times are of whole HTTP requests to the real server. `benchmarks.traffic.pages` times the traffic pages.
"""

import asyncio
import random
import statistics
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from tempfile import TemporaryDirectory

import httpx

from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.model.alert import Concern, new_alert
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import AgentVotes, Finding, Parts, Traffic
from floodline_collector.model.series import Point
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.store.agents import Collector, Contact
from floodline_collector.web.server import serving
from floodline_collector.web.settings import WebSettings
from floodline_collector.web.site import Site
from floodline_common.pcap import RAW_IP, pcap_header
from floodline_common.times import DAY, HOUR, MINUTE, format_duration, format_time
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.packets_pb2 import Fingerprint, Match, Share
from floodline_proto.v1.report_pb2 import Health, SourceHealth

AGENTS, ADDRESSES, INCIDENTS, OPEN, YEAR = 100, 4000, 50_000, 20, 365 * DAY
# Among them, the longest range that each resolution serves.
SPANS = (MINUTE, HOUR, 3.9 * HOUR, DAY, 3.3 * DAY, 39 * DAY, YEAR)
TRIES = 7
_VECTORS = ("syn-flood", "udp-flood", "ntp-amplification", "dns-amplification")
_SYN = bytes.fromhex("450000280000000039060000c6120001c0000207c00001bb00000000000000005002faf000000000")
_CAPTURE = pcap_header(128, RAW_IP) + 64 * (struct.pack("<4I", 0, 0, len(_SYN), len(_SYN)) + _SYN)


def fill(store: Store, now: int, chance: random.Random) -> None:
    starts = [now - number * YEAR // INCIDENTS for number in range(INCIDENTS, 0, -1)]
    store.timeline.raise_to("default", _timeline(now, starts, chance))
    store.timeline.expire(now)
    alert = new_alert(Concern(kind="attack", level="high", summary="SYN flood"), "open", "key", now)
    with store.database.transaction():
        for number, start in enumerate(starts, 1):
            store.incidents.add(attack := _attack(start, chance), number > INCIDENTS - OPEN)
            if number % 5 == 0:
                store.bans.add(Ban(attack.target, start, attack.end, incident=number, placed=True, ended=attack.end))
        store.alerts.queue("on call", [alert] * (2 * INCIDENTS // 12), {}, {}, now)
        store.database.execute("UPDATE outbox SET state = 'sent'")


def _timeline(now: int, starts: list[int], chance: random.Random) -> Iterator[Point]:
    """An attack lasts half a minute. Past their retention, the finer points would only be written to be deleted."""
    for since, until, step in ((now - YEAR, now - 15 * DAY, 600), (now - 15 * DAY, now, QUIET_PERIOD)):
        for start in range(since // step * step, until, step):
            yield Point(start, step, 0, chance.uniform(1e4, 9e4), chance.uniform(1e8, 9e8), 0, 1)
    for start in starts:
        step = 1 if start > now - 90 * DAY else 30
        yield from (Point(start + t, step, 60, chance.uniform(4e5, 9e5), 3e9, 20) for t in range(0, 30, step))


def _attack(start: int, chance: random.Random) -> Finding:
    vector, address, severity = chance.choice(_VECTORS), chance.randrange(ADDRESSES), chance.randrange(1, 100)
    fingerprint = Fingerprint(
        vectors=[Share(name=vector, share=1)],
        top_sources=[Share(name=f"198.18.0.{n}", share=0.1) for n in range(5)],
        matches=[Match(protocol=6, tcp_flags=2, tcp_flags_mask=18, max_length=40, attack_share=1)],
    )
    return Finding(
        service="default",
        kind="attack",
        target=f"10.0.{address // 250}.{address % 250}",
        start=start,
        detected=start,
        end=start + 30,
        severity=severity,
        parts=Parts(flood=severity),
        vectors=(vector,),
        traffic=Traffic(
            packets_per_second=9e5,
            bits_per_second=3e9,
            features=tuple(chance.random() for _ in range(30)),
            serialized_fingerprint=fingerprint.SerializeToString(),
        ),
        votes=(AgentVotes(agent="agent1", forest_a_score=0.9, forest_a=True),),
        capture=_CAPTURE,
    )


def _hear_agents(store: Store) -> None:
    now = time.time()
    sources = [SourceHealth(kind="interface", name=f"eth{n}", last_record=now) for n in range(3)]
    store.agents.sign_in(Collector("collector", (), "", now + HOUR))
    for name in (f"agent{number}" for number in range(AGENTS)):
        store.agents.enrol(name, name, now + YEAR, now)
        health = Health(sources=sources).SerializeToString()
        store.agents.record_contacts([Contact(name, "epoch", "", "collector", now + HOUR, True, health=health)])


def _requests(now: int, chance: random.Random) -> dict[str, list[str]]:
    def each(path: str, most: int = 1) -> list[str]:
        return [path.format(chance.randint(1, most)) for _ in range(TRIES)]

    requests = {
        "health check": each("/healthz"),
        "Overview": each("/"),
        "Incidents, any page": each("/incidents?page={}", INCIDENTS // 50),
        "Incidents, an address": each("/incidents?address=10.0.1.{}", 249),
        "Incidents, all filters": each("/incidents?address=10.0.0.0/16&vector=syn-flood&level=high&from={}d", 365),
        "an incident": each("/incidents/{}", INCIDENTS),
        "Mitigation": each("/mitigation?page={}", 200),
        "Alerts": each("/alerts"),
        "Agents": each("/agents"),
        "API, 1,000 incidents": each("/api/v1/incidents?skip={}", INCIDENTS - 1000),
    }
    for span in SPANS:
        ends = [now, *(now - chance.uniform(0, min(age, YEAR - span)) for age in [10 * DAY, YEAR] * (TRIES // 2))]
        ranges = [f"from={format_time(end - span)}&to={format_time(end)}" for end in ends]
        requests[f"Timeline, {format_duration(span)}"] = [f"/timeline?{one}" for one in ranges]
    return requests


async def measure(store: Store, now: int, chance: random.Random) -> None:
    alerts = AlertSettings(destination=(Destination(name="on call", webhook="http://127.0.0.1:9"),))
    site = Site(store, CollectorSettings(alerts=alerts, web=WebSettings(listen="127.0.0.1:0")))
    headers = {"Authorization": f"Bearer {store.access.grant('token', 'benchmark', time.time(), HOUR)}"}
    async with serving(site) as url, httpx.AsyncClient(base_url=url, headers=headers, trust_env=False) as client:

        async def milliseconds(path: str) -> tuple[float, float]:
            wall, cpu = time.perf_counter(), time.process_time()
            (await client.get(path, timeout=60)).raise_for_status()
            return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)

        print(f"{'ms, median / worst':<24}{'wall':>14}{'CPU':>14}")
        for name, paths in _requests(now, chance).items():
            await milliseconds(paths[-1])
            columns = zip(*[await milliseconds(path) for path in paths], strict=True)
            print(f"{name:<24}", *(f"{statistics.median(times):7.0f} /{max(times):4.0f}" for times in columns))


def main() -> None:
    """Takes a store's location, which is filled if it is empty; a new SQLite file by default."""
    chance = random.Random(1)
    with TemporaryDirectory() as folder, closing(open_store([*sys.argv[1:], f"{folder}/db"][0])) as store:
        if store.is_empty():
            fill(store, int(time.time()), chance)
            _hear_agents(store)
        asyncio.run(measure(store, int(time.time()), chance))


if __name__ == "__main__":
    main()

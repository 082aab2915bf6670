"""A fleet at work, with the stopwatch from a report to the timeline; and a fleet that empties its spools."""

import asyncio
import json
import math
import random
import time
from collections import defaultdict, deque

import numpy as np

from benchmarks.fleet import reports
from benchmarks.fleet.agents import Agent
from benchmarks.fleet.site import Site, until
from benchmarks.processes import megabytes
from floodline_common.times import MINUTE
from floodline_proto.link import MAX_UPLOAD_REPORTS
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.report_pb2 import Report

_POLL_PERIOD = 0.02
_CAPTURE_EVERY = 10
_SUFFERING_EVERY = 20
_DRAIN_SECONDS = 30


class Stopwatch:
    """Fusion raises the timeline no later than it extends a target's incident, so the incident tells when."""

    def __init__(self, site: Site) -> None:
        self.latencies: list[float] = []
        self._database = site.database
        self._waiting: dict[str, deque[float]] = defaultdict(deque)
        self._targets: dict[int, str] = {}

    @property
    def unfinished(self) -> int:
        return sum(map(len, self._waiting.values()))

    def start(self, target: str, made: float) -> None:
        self._waiting[target].append(made)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_PERIOD)
            ends, now = self._database.query("SELECT id, end_time FROM incidents"), time.time()
            for incident_id, end in ends:
                if incident_id not in self._targets:
                    [(finding,)] = self._database.query("SELECT finding FROM incidents WHERE id = ?", (incident_id,))
                    self._targets[incident_id] = json.loads(finding)["target"]
                waiting = self._waiting[self._targets[incident_id]]
                while waiting and waiting[0] <= end + 0.001:
                    self.latencies.append(now - waiting.popleft())


class _Shift:
    """What the agents send in one run. The first release's told of no clients, and counted no traffic."""

    def __init__(self, stopwatch: Stopwatch, seconds: float, as_released: bool) -> None:
        self.began, self.sent = time.time() + 1, 0
        self._stopwatch, self._end, self._as_released = stopwatch, self.began + seconds, as_released

    async def play(self, agent: Agent, phase: float, is_attacked: bool) -> None:
        period = 1 if is_attacked else QUIET_PERIOD
        # The minutes end together, and the first as the run begins.
        minutes = deque(() if self._as_released else np.arange(self.began, self._end, MINUTE).tolist())
        for turn, due in enumerate(np.arange(self.began + phase * period, self._end, period).tolist()):
            counts = []
            if minutes and minutes[0] <= due:
                counts = [reports.traffic_report(agent.number, minutes[0])]
                if (alone := minutes.popleft() + random.uniform(0, agent.count_spread)) < due:
                    await asyncio.sleep(alone - time.time())
                    await self._send(agent, [counts.pop()], alone, with_health=False)
            await asyncio.sleep(due - time.time())
            report = self._attack(agent, due, turn) if is_attacked else reports.quiet_report(agent.number, due)
            report = report if self._as_released else reports.with_clients(agent.number, report)
            await self._send(agent, [*counts, report], due, with_health=not is_attacked)

    def _attack(self, agent: Agent, due: float, turn: int) -> Report:
        """It is timed from when it was due, so a collector that holds up the sender gains nothing by it."""
        self._stopwatch.start(reports.addresses_of(agent.number)[0], due)
        report = reports.attack_report(agent.number, due, self.began - 1, with_capture=turn % _CAPTURE_EVERY == 0)
        suffers = agent.number % _SUFFERING_EVERY == 0 and not self._as_released
        return reports.with_symptoms(agent.number, report, self.began - 1) if suffers else report

    async def _send(self, agent: Agent, batch: list[Report], now: float, *, with_health: bool) -> None:
        await agent.send(batch, reports.health(agent.number, now) if with_health else None)
        self.sent += len(batch)


async def at_work(site: Site, attacked: int, seconds: float, *, as_released: bool) -> dict[str, float]:
    stopwatch, cpu = Stopwatch(site), site.cpu_seconds()[0]
    timing, shift = asyncio.create_task(stopwatch.run()), _Shift(stopwatch, seconds, as_released)
    groups = {True: site.agents[:attacked], False: site.agents[attacked:]}
    await asyncio.gather(
        *(shift.play(one, n / len(group), hit) for hit, group in groups.items() for n, one in enumerate(group))
    )
    used, ended = site.cpu_seconds()[0] - cpu, time.time()
    await until(lambda: not stopwatch.unfinished or time.time() > ended + _DRAIN_SECONDS)
    timing.cancel()
    latencies = sorted(stopwatch.latencies + [math.inf] * stopwatch.unfinished)
    return {
        "reports": shift.sent,
        **{f"report_to_timeline_p{rank}": latencies[(len(latencies) - 1) * rank // 100] for rank in (50, 99, 100)},
        "collector_share_of_a_core": used / (ended - shift.began),
        "collector_peak_megabytes": megabytes(site.collectors[0].process.pid, peak=True),
    }


async def empty_spools(site: Site, uploads: int, *, as_released: bool) -> dict[str, float]:
    """Each agent sends so many full uploads, the newest first, as fast as they are acknowledged."""
    newest, rows = time.time() - 10 * QUIET_PERIOD, len(site.agents) * uploads * MAX_UPLOAD_REPORTS

    def spool_of(agent: Agent) -> list[bytes]:
        made = [
            reports.quiet_report(agent.number, newest - QUIET_PERIOD * age) for age in range(rows // len(site.agents))
        ]
        made = made if as_released else [reports.with_clients(agent.number, report) for report in made]
        return [agent.pack(made[at : at + MAX_UPLOAD_REPORTS]) for at in range(0, len(made), MAX_UPLOAD_REPORTS)]

    async def empty(agent: Agent, spool: list[bytes]) -> None:
        for upload in spool:
            await agent.deliver(upload, MAX_UPLOAD_REPORTS)

    # Made beforehand, or this process would set the pace.
    spools, before = list(map(spool_of, site.agents)), site.count("quiet_reports")
    began, cpu = time.monotonic(), site.cpu_seconds()[0]
    await asyncio.gather(*map(empty, site.agents, spools))
    seconds, used = time.monotonic() - began, site.cpu_seconds()[0] - cpu
    if site.count("quiet_reports") - before != rows:
        raise RuntimeError("the collector acknowledged reports that it had not stored")
    await until(lambda: not site.count("stale_spans"))
    return {
        "seconds": seconds / rows,
        "cpu_seconds": used / rows,
        "cpu_with_fusion": (site.cpu_seconds()[0] - cpu) / rows,
    }

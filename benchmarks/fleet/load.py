"""The loads, and the stopwatch from a report to the timeline."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Sequence

from benchmarks.fleet.agents import Agent
from benchmarks.fleet.reports import addresses_of, attack_report, health, quiet_report
from floodline_collector.store import Store
from floodline_proto.link import MAX_UPLOAD_REPORTS, PING_PERIOD
from floodline_proto.reports import QUIET_PERIOD

_POLL_PERIOD = 0.02
_CAPTURE_EVERY = 10


class Stopwatch:
    """Fusion raises the timeline no later than it extends a target's incident, so the incident tells when."""

    def __init__(self, store: Store) -> None:
        self.latencies: list[float] = []
        self._store = store
        self._waiting: dict[str | None, deque[float]] = defaultdict(deque)
        self._targets: dict[int, str | None] = {}

    @property
    def unfinished(self) -> int:
        return sum(map(len, self._waiting.values()))

    def start(self, target: str, made: float) -> None:
        self._waiting[target].append(made)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_PERIOD)
            ends = self._store.database.query("SELECT id, end_time FROM incidents")
            now = time.time()
            for incident_id, end in ends:
                if incident_id not in self._targets and (incident := self._store.incidents.get(incident_id)):
                    self._targets[incident_id] = incident.finding.target
                waiting = self._waiting[self._targets[incident_id]]
                while waiting and waiting[0] <= end + 0.001:
                    self.latencies.append(now - waiting.popleft())


async def connect(agents: Sequence[Agent], address: str) -> None:
    at_once, everyone, left = asyncio.Semaphore(200), asyncio.Event(), len(agents)

    async def connect_one(agent: Agent) -> None:
        nonlocal left
        async with at_once:
            await agent.connect(address)
        left -= 1
        if not left:
            everyone.set()
        while not everyone.is_set():
            try:
                await asyncio.wait_for(everyone.wait(), PING_PERIOD)
            except TimeoutError:
                await agent.send([])

    await asyncio.gather(*map(connect_one, agents))


async def stay_quiet(agent: Agent, first: float, until: float) -> None:
    for due in _schedule(first, until, QUIET_PERIOD):
        await asyncio.sleep(due - time.time())
        await agent.send([quiet_report(agent.number, due)], health(agent.number, due))


async def be_attacked(agent: Agent, first: float, until: float, stopwatch: Stopwatch) -> None:
    """A report is timed from when it was due, so a collector that holds up the sender gains nothing by it."""
    for count, due in enumerate(_schedule(first, until, 1)):
        await asyncio.sleep(due - time.time())
        stopwatch.start(addresses_of(agent.number)[0], due)
        await agent.send([attack_report(agent.number, due, first - 1, with_capture=count % _CAPTURE_EVERY == 0)])


async def empty_spool(agent: Agent, until: float) -> int:
    """Send a backlog as fast as it is acknowledged. Returns how many reports were."""
    sent, newest = 0, time.time() - 10 * QUIET_PERIOD
    while time.time() < until:
        ages = range(sent, sent + MAX_UPLOAD_REPORTS)
        await agent.send([quiet_report(agent.number, newest - QUIET_PERIOD * age) for age in ages])
        sent += MAX_UPLOAD_REPORTS
    return sent


def _schedule(first: float, until: float, period: float) -> list[float]:
    return [first + period * step for step in range(int((until - first) // period) + 1)]

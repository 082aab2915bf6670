"""Runs the probes of one config, faster in trouble, and tells a dead service from a prober that cannot see."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from ipaddress import ip_address

from floodline_agent.probes.exchanges import Answer, Untried, is_own, tls_context
from floodline_agent.probes.probe import Probe
from floodline_agent.probes.settings import ProbeSettings
from floodline_common.checks import Results
from floodline_common.times import HOUR, MINUTE, format_duration
from floodline_proto.conditions import PROBES
from floodline_proto.service import SLOW_SECONDS, TURNS_AWAY, is_slow, measured
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.report_pb2 import SourceHealth

PERIOD = 1.0
"""No probe starts more often than this."""
MAX_UNDER_WAY = 5
# It stays at its fastest for this many seconds after a failure.
_WARY_FOR = 30
BLIND = "every probe fails, at several addresses, so this machine may be cut off"


class Prober:
    def __init__(self, settings: Sequence[ProbeSettings], own_addresses: Callable[[], Sequence[str]] = list) -> None:
        self._probes = [Probe(one) for one in dict.fromkeys(settings)]
        self._own_addresses = own_addresses
        self._started = dict.fromkeys(self._probes, -math.inf)
        self._under_way: dict[asyncio.Task[None], Probe] = {}
        self._latest: dict[Probe, Answer | Untried] = {}
        self._answered: dict[Probe, float] = {}
        # When each last ran ahead of its own pace, and when it last met a rate limit.
        self._hurried, self._limited = dict(self._started), dict(self._started)
        self._wary_until = -math.inf
        self._counts: list[Condition] = []
        for one in settings:
            if one.endpoint.scheme == "https":
                # Reading the authorities takes a while, which is no part of any latency.
                tls_context(one.verify)

    async def advance(self, *, in_incident: bool) -> list[Condition]:
        """Starts those that are due, and gives what became known in the next second."""
        now = time.monotonic()
        waiting = list(self._under_way.values())
        is_late = any(is_slow(now - self._started[probe], probe.usual_latency or SLOW_SECONDS / 5) for probe in waiting)
        if is_late:
            self._wary_until = now + _WARY_FOR
        is_calm = not in_incident and now > self._wary_until
        for probe in self._probes:
            is_due = now - self._started[probe] >= probe.settings.every - PERIOD / 2
            may_hurry = not is_calm and now - self._limited[probe] > HOUR
            if (is_due or may_hurry) and waiting.count(probe) < MAX_UNDER_WAY:
                if not is_due:
                    self._hurried[probe] = now
                self._started[probe] = now
                self._under_way[asyncio.create_task(self._run(probe, is_calm))] = probe
        await asyncio.sleep(PERIOD)
        for task in [task for task in self._under_way if task.done()]:
            del self._under_way[task]
            task.result()
        counts, self._counts = self._counts, []
        for one in counts:
            one.blind = self.is_blind
        return counts

    async def stop(self) -> None:
        for task in self._under_way:
            task.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)
        self._under_way.clear()

    @property
    def is_blind(self) -> bool:
        """With one address there is nothing to compare, and its silence is what the probe is there to find."""
        latest = [self._latest.get(probe) for probe in self._probes]
        reaches_nothing = all(isinstance(one, Untried) or (one is not None and not one.reached) for one in latest)
        return reaches_nothing and len({probe.address for probe in self._probes if probe.address}) > 1

    def health(self) -> list[SourceHealth]:
        """A service that fails is an incident, and no problem of its probe."""
        sources = [
            SourceHealth(
                kind="probe",
                name=probe.settings.endpoint.name,
                last_record=self._answered.get(probe, 0),
                problem=str(latest) if isinstance(latest := self._latest.get(probe), Untried) else "",
                required=True,
            )
            for probe in self._probes
        ]
        blind = SourceHealth(kind="probe", name="of every address", problem=BLIND, required=True)
        return [*sources, blind] if self.is_blind else sources

    async def _run(self, probe: Probe, is_calm: bool) -> None:
        try:
            answer = self._latest[probe] = await probe.run()
        except Untried as fault:
            self._latest[probe] = fault
            return
        now = self._answered[probe] = time.time()
        if answer.cause == TURNS_AWAY:
            self._limited[probe] = time.monotonic()
        # Its own haste may have used up its quota for a minute. To count only the successes then would flatter.
        is_own_doing = self._limited[probe] >= self._hurried[probe] > time.monotonic() - MINUTE
        if is_own_doing and answer.cause in ("", TURNS_AWAY):
            return
        usual = probe.usual_latency
        if answer.cause or is_slow(answer.latency, usual):
            self._wary_until = time.monotonic() + _WARY_FOR
        if not answer.cause:
            probe.learn(answer.latency, is_calm=is_calm)
        counts = measured(
            PROBES,
            self._speaks_for(probe),
            now - PERIOD,
            now,
            tried=1,
            failed=1 if answer.cause else 0,
            latency=answer.latency,
            usual_latency=usual,
            port=probe.settings.endpoint.port,
            cause=answer.cause,
        )
        counts.inside = is_own(probe.address)
        self._counts.append(counts)

    def _speaks_for(self, probe: Probe) -> list[str]:
        if probe.settings.target:
            return [str(probe.settings.target)]
        address = probe.address.partition("%")[0]
        own = [one for one in self._own_addresses() if "/" not in one] if ip_address(address).is_loopback else []
        return list(dict.fromkeys([address, *own]))


def check_probes(settings: Sequence[ProbeSettings]) -> Results:
    """Runs each once, for the `check` commands."""

    async def run_all() -> list[Answer | BaseException]:
        return await asyncio.gather(*(Probe(one).run() for one in settings), return_exceptions=True)

    for one, answer in zip(settings, asyncio.run(run_all()), strict=True):
        if isinstance(answer, BaseException):
            yield "failed", f"{one.endpoint.name}: {answer}"
        elif answer.cause:
            yield "warning", f"{one.endpoint.name} {answer.cause}, which would open an incident"
        else:
            yield "ok", f"{one.endpoint.name} answers in {format_duration(answer.latency)}"

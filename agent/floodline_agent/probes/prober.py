"""Runs the probes of one config, faster in trouble, and tells a dead service from a prober that cannot see."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from statistics import median, mode

from floodline_agent.probes.exchanges import Answer, Untried, is_own, tls_context
from floodline_agent.probes.probe import Probe
from floodline_agent.probes.settings import ProbeSettings
from floodline_common.checks import Results
from floodline_common.times import HOUR, MINUTE, format_duration
from floodline_proto.conditions import PROBES
from floodline_proto.service import TURNS_AWAY, measured
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.report_pb2 import SourceHealth

PERIOD = 1.0
"""No probe that connects starts more often than this."""
QUERIES_IN_A_PERIOD = 4
"""TCP makes up for a loss, and it shows as a wait. Lost queries can only be counted, which takes many. Name servers
commonly limit a network to 5 or more like answers a second."""
MAX_UNDER_WAY = 5
"""Periods' worth of one probe."""
# It stays at its fastest for this many seconds after anything was amiss.
_WARY_FOR = 30
BLIND = "no probe has any answer, so either what it probes is down or this machine is cut off"


class Prober:
    def __init__(self, settings: Sequence[ProbeSettings], own_addresses: Callable[[], Sequence[str]] = list) -> None:
        self._probes = [Probe(one) for one in dict.fromkeys(settings)]
        self._own_addresses = own_addresses
        self._started = dict.fromkeys(self._probes, -math.inf)
        self._under_way: dict[asyncio.Task[None], tuple[Probe, float]] = {}
        self._latest: dict[Probe, Answer | Untried] = {}
        self._answered: dict[Probe, float] = {}
        # When another machine was last heard from, and when the latest try began that met silence.
        self._heard = self._unheard = -math.inf
        # When each last ran ahead of its own pace, and when it last met a rate limit.
        self._hurried, self._limited = dict(self._started), dict(self._started)
        self._wary_until = -math.inf
        self._answers: dict[Probe, list[Answer]] = defaultdict(list)
        for one in settings:
            if one.endpoint.scheme == "https":
                # Reading the authorities takes a while, which is no part of any latency.
                tls_context(one.verify)

    async def advance(self, *, in_incident: bool) -> list[Condition]:
        """Runs those that are due, and gives what became known in the next second."""
        for _ in range(QUERIES_IN_A_PERIOD):
            self._start_those_due(in_incident)
            await asyncio.sleep(PERIOD / QUERIES_IN_A_PERIOD)
            for task in [task for task in self._under_way if task.done()]:
                del self._under_way[task]
                task.result()
        answers, self._answers = self._answers, defaultdict(list)
        return [self._counted(probe, own) for probe, own in answers.items()]

    async def stop(self) -> None:
        for task in self._under_way:
            task.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)
        self._under_way.clear()

    @property
    def is_blind(self) -> bool:
        """Whether every probe of another machine meets silence. Over a lossy link, some have answers meanwhile."""
        if self._unheard <= self._heard:
            return False
        latest = (self._latest.get(probe) for probe in self._probes if not (probe.address and is_own(probe.address)))
        return all(isinstance(one, Untried) or (one is not None and one.is_silence) for one in latest)

    def health(self) -> list[SourceHealth]:
        """A service that fails is an incident, and no problem of its probe, unless the fault may be the prober's."""
        is_blind, sources = self.is_blind, []
        for probe, name in zip(self._probes, _names([probe.settings for probe in self._probes]), strict=True):
            latest = self._latest.get(probe)
            problem = str(latest) if isinstance(latest, Untried) else ""
            if is_blind and not problem and not is_own(probe.address):
                problem = BLIND
            answered = self._answered.get(probe, 0)
            sources.append(SourceHealth(kind="probe", name=name, last_record=answered, problem=problem, required=True))
        return sources

    def _start_those_due(self, in_incident: bool) -> None:
        now, waiting = time.monotonic(), Counter(probe for probe, _ in self._under_way.values())
        if any(probe.is_late(now - began) for probe, began in self._under_way.values()):
            self._wary_until = now + _WARY_FOR
        is_calm = not in_incident and now > self._wary_until
        for probe in self._probes:
            in_a_period = QUERIES_IN_A_PERIOD if probe.settings.endpoint.scheme == "dns" else 1
            # A timer may fire a moment early.
            idle = now - self._started[probe] + PERIOD / 100
            is_due = idle >= probe.settings.calm_period
            may_hurry = not is_calm and idle >= PERIOD / in_a_period and now - self._limited[probe] > HOUR
            if (is_due or may_hurry) and waiting[probe] < MAX_UNDER_WAY * in_a_period:
                if not is_due:
                    self._hurried[probe] = now
                self._started[probe] = now
                self._under_way[asyncio.create_task(self._run(probe, is_calm))] = probe, now

    async def _run(self, probe: Probe, is_calm: bool) -> None:
        began = time.monotonic()
        try:
            answer = self._latest[probe] = await probe.run()
        except Untried as fault:
            self._latest[probe] = fault
            return
        now, self._answered[probe] = time.monotonic(), time.time()
        if not is_own(probe.address):
            if answer.is_silence:
                self._unheard = max(self._unheard, began)
            else:
                # One that was under way as the link broke has heard nothing since it began.
                self._heard = max(self._heard, began)
        if answer.cause == TURNS_AWAY:
            self._limited[probe] = now
        # Its own haste may have used up its quota for a minute. To count only the successes then would flatter.
        is_own_doing = self._limited[probe] >= self._hurried[probe] > now - MINUTE
        if is_own_doing and answer.cause in ("", TURNS_AWAY):
            return
        if answer.cause or probe.is_late(answer.latency):
            self._wary_until = now + _WARY_FOR
        if not answer.cause:
            probe.learn(answer.latency, is_calm=is_calm)
        self._answers[probe].append(answer)

    def _counted(self, probe: Probe, answers: list[Answer]) -> Condition:
        now, causes = time.time(), [one.cause for one in answers if one.cause]
        counts = measured(
            PROBES,
            self._speaks_for(probe),
            now - PERIOD,
            now,
            tried=len(answers),
            failed=len(causes),
            latency=median([one.latency for one in answers if not one.cause] or [0]),
            usual_latency=probe.usual_latency,
            port=probe.settings.endpoint.port,
            cause=mode(causes or [""]),
        )
        counts.inside = is_own(probe.address)
        counts.blind = self.is_blind and not counts.inside
        return counts

    def _speaks_for(self, probe: Probe) -> list[str]:
        if probe.settings.target:
            return [str(probe.settings.target)]
        address = probe.address.partition("%")[0]
        own = [one for one in self._own_addresses() if "/" not in one] if ip_address(address).is_loopback else []
        return list(dict.fromkeys([address, *own]))


def _names(settings: Sequence[ProbeSettings]) -> list[str]:
    """Those that differ only in what is not shown are told apart by their place in the config."""
    names = [one.endpoint.name for one in settings]
    return [name if names.count(name) == 1 else f"{name} #{place}" for place, name in enumerate(names, 1)]


def check_probes(settings: Sequence[ProbeSettings]) -> Results:
    """Runs each once, for the `check` commands."""

    async def run_all() -> list[Answer | BaseException]:
        return await asyncio.gather(*(Probe(one).run() for one in settings), return_exceptions=True)

    for name, answer in zip(_names(settings), asyncio.run(run_all()), strict=True):
        if isinstance(answer, BaseException):
            yield "failed", f"{name}: {answer}"
        elif answer.cause:
            yield "warning", f"{name} {answer.cause}, which would raise an alert"
        else:
            yield "ok", f"{name} answers in {format_duration(answer.latency)}"

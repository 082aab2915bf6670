"""Evidence on the collector's clock, indexed for the questions that fusion asks of it."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import TypeVar

from floodline_agent.vote import Logs, logs_heard
from floodline_collector.fusion.severity import clients_harm, harm_of
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.finding import Harm, SymptomLine, Witness, alarm_rank
from floodline_collector.model.service import Directory
from floodline_collector.model.signal import COMPLAINT_LAG, FRESH_HARM, PUBLIC_LAG, PublicSignal
from floodline_proto.conditions import PACKETS, PROBES, REQUESTS, Speakers, state_of, witness_of
from floodline_proto.service import ENOUGH_TRIES, PROBE_HOLDS, SERVED_HOLDS
from floodline_proto.v1.conditions_pb2 import (
    STATE_DEGRADED,
    STATE_DOWN,
    STATE_SERVED,
    STATE_SUFFERING,
    STATE_WELL,
    Condition,
    Symptom,
)

K = TypeVar("K")

# Access logs and packets that show a flood no more seconds apart than this show the same one.
_SAME_FLOOD = 5


class Entry:
    """One condition. What is asked of every one is worked out at once."""

    def __init__(self, agent: str, clock_offset: float, evidence: Condition, directory: Directory | None) -> None:
        self.agent, self.clock_offset, self.evidence = agent, clock_offset, evidence
        self.seconds = seconds_of(evidence.start + clock_offset, evidence.end + clock_offset)
        self.witness: Witness = witness_of(evidence)
        self.state: int = state_of(evidence)
        self.is_served = evidence.state == STATE_SERVED and evidence.tried > 0
        self.is_failing = self.state in (STATE_DEGRADED, STATE_DOWN) and evidence.tried > 0
        # Of a host or a link. What clients meet is told apart.
        self.harm: Harm | None = None if self.state in (STATE_WELL, STATE_SERVED) else harm_of(self.state, self.level)
        self.measured_address = address = _measured_address(evidence)
        # Who the entry speaks as: the agent, a sender of syslog to it, or the host whose clients it measured.
        self.host = directory.host_at(agent, address) if directory and address else evidence.host or agent

    @property
    def is_harmful(self) -> bool:
        return bool(self.harm) or (self.is_failing and self.evidence.lasting)

    @property
    def is_inside(self) -> bool:
        """It misses a choked link: an access log holds only the requests that got through."""
        return self.witness == REQUESTS or self.evidence.inside

    @property
    def is_sparse(self) -> bool:
        """A probe that has not heard of the flood and keeps its calm pace, or that failed once in a few tries."""
        enough = max(len(self.seconds) / 2, self.evidence.failed * ENOUGH_TRIES)
        return self.witness == PROBES and self.evidence.tried < enough

    @property
    def is_flooded(self) -> bool:
        return bool(self.evidence.requests.floods)

    @property
    def symptoms_per_second(self) -> float:
        return sum(symptom.count for symptom in self.evidence.symptoms[:]) / len(self.seconds)

    @property
    def level(self) -> float:
        """How bad its state is."""
        if self.is_failing:
            return clients_harm(self.evidence)
        return self.symptoms_per_second if self.state == STATE_SUFFERING else self.evidence.share

    @cached_property
    def reasons(self) -> list[SymptomLine]:
        """Why it is in a harmful state. A condition that gives no reason is still named."""
        witness, harm = self.witness, self.harm or "unknown"
        line = partial(SymptomLine, host=self.host, witness=witness, harm=harm)
        symptoms = self.evidence.symptoms or [Symptom(program=witness, template=harm, example=harm)]
        return [line(program=s.program, template=s.template, example=s.example, count=s.count) for s in symptoms]


def entries_in(heard: Iterable[Heard], directory: Directory | None = None) -> Iterator[Entry]:
    return (Entry(agent, offset, one, directory) for agent, offset, report in heard for one in report.conditions[:])


def _measured_address(condition: Condition) -> str | None:
    """Packets and probes measure one address, which may be another machine's. An access log is its own host's."""
    if not condition.tried or condition.host or len(networks := condition.speaks_for) != 1:
        return None
    return None if "/" in networks[0] else networks[0]


def service_of(entry: Entry, directory: Directory) -> str:
    if entry.measured_address:
        return directory.of_target(entry.agent, entry.measured_address)
    return directory.of_host(entry.agent, entry.evidence.speaks_for)


class _BySecond:
    def __init__(self, entries: Iterable[Entry]) -> None:
        at = defaultdict(list)
        for entry in entries:
            for second in entry.seconds:
                at[second].append(entry)
        self._seconds = sorted(at)
        self.entries = [at[second] for second in self._seconds]

    @cached_property
    def levels(self) -> list[float]:
        return [max(entry.level for entry in entries) for entries in self.entries]

    def near(self, second: float, window: float) -> range:
        """Places in `entries` and `levels`."""
        return range(bisect_left(self._seconds, second - window), bisect_right(self._seconds, second + window))

    def around(self, seconds: Iterable[int], window: float) -> set[Entry]:
        places = set[int]().union(*(self.near(second, window) for second in seconds))
        return {entry for place in places for entry in self.entries[place]}


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], K | None]) -> dict[K, _BySecond]:
    groups = defaultdict(list)
    for entry in entries:
        if sort := key(entry):
            groups[sort].append(entry)
    return {sort: _BySecond(group) for sort, group in groups.items()}


def _holds_for(entry: Entry) -> int | None:
    if not entry.is_served:
        return None
    return PROBE_HOLDS if entry.witness == PROBES else SERVED_HOLDS


class Conditions:
    """The conditions that speak for one target, by second."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.all = list(entries)
        self._by_vote = _grouped(self.all, lambda entry: logs_heard(entry.evidence))
        self._by_state = _grouped(self.all, lambda entry: state_of(entry.evidence) if entry.harm else None)
        self._by_witness = _grouped(self.all, lambda entry: entry.witness)
        # By the seconds for which their word holds.
        self._served = _grouped(self.all, _holds_for)
        self._flooded = _BySecond(entry for entry in self.all if entry.is_flooded)
        self._losses = _BySecond(one for one in self.all if (one.witness, one.state) == (PACKETS, STATE_SUFFERING))
        self._failing = _BySecond(entry for entry in self.all if entry.is_failing)

    def witnesses(self, seconds: Sequence[int]) -> list[Witness]:
        return [name for name, own in self._by_witness.items() if any(own.near(second, 0) for second in seconds)]

    def heard(self, second: int, window: float) -> Logs:
        return max((heard for heard, own in self._by_vote.items() if own.near(second, window)), default=Logs.NOTHING)

    def levels(self, second: int, window: float) -> dict[int, float]:
        """The peak of each state near that second."""
        levels: dict[int, float] = {
            state: max(own.levels[near.start : near.stop])
            for state, own in self._by_state.items()
            if (near := own.near(second, window))
        }
        for entry in self.failing(second):
            levels[entry.state] = max(entry.level, levels.get(entry.state, 0))
        return levels | {STATE_SERVED: 1} if self._are_served(second) else levels

    def flooded(self, second: int) -> float | None:
        """When access logs had shown a flood of requests in about that second."""
        near = self._flooded.near(second, _SAME_FLOOD)
        return min(one.evidence.end + one.clock_offset for one in self._flooded.entries[near.start]) if near else None

    def outrank_symptoms(self, second: int) -> bool:
        return self._are_served(second) and not self.failing(second)

    def failing(self, second: int) -> list[Entry]:
        """The failures then, or so soon after that they may be its timeouts. A blind prober yields to others."""
        if not self._failing.entries:
            return []
        places = self._failing.near(second + SERVED_HOLDS / 2, SERVED_HOLDS / 2)
        entries = (entry for place in places for entry in self._failing.entries[place])
        return [entry for entry in entries if not (entry.evidence.blind and self._gainsay(entry, second))]

    def hosts_failing(self, second: int, window: float) -> set[str]:
        return {entry.host for place in self._failing.near(second, window) for entry in self._failing.entries[place]}

    def served(self, seconds: Sequence[int]) -> set[Entry]:
        return {entry for own in self._served.values() for entry in own.around(seconds, 0)}

    def _gainsay(self, blind: Entry, second: int) -> bool:
        """A second opinion is another witness's, from outside the host, and of the time since the silence began."""
        since = (blind.evidence.lasting_since or blind.evidence.start) + blind.clock_offset
        return any(
            entry.evidence.end + entry.clock_offset > since + 1
            for entry in self._served_from_outside(second)
            if (entry.agent, entry.witness) != (blind.agent, blind.witness)
        )

    def _served_from_outside(self, second: int) -> list[Entry]:
        served = (entry for holds, own in self._served.items() for entry in own.around([second], holds))
        return [entry for entry in served if not entry.is_inside]

    def _are_served(self, second: int) -> bool:
        """A witness inside the host is no answer to packets that are being lost, and nor are a few probes."""
        if self._losses.near(second, SERVED_HOLDS):
            outside = self._served_from_outside(second)
            tried = sum(entry.evidence.tried for entry in outside)
            return tried >= ENOUGH_TRIES or any(entry.witness != PROBES for entry in outside)
        return any(own.near(second, holds) for holds, own in self._served.items())

    def first_known(self, heard: Logs, second: int, window: float) -> float:
        """The earliest time at which such logs, near that second, had been written."""
        own = self._by_vote[heard]
        return min(entry.evidence.end + entry.clock_offset for entry in own.entries[own.near(second, window).start])

    def entries(self, heard: Logs, seconds: Iterable[int], window: float) -> set[Entry]:
        return self._by_vote[heard].around(seconds, window) if heard in self._by_vote else set()

    def harmful(self, seconds: Sequence[int], window: float) -> set[Entry]:
        return {entry for own in self._by_state.values() for entry in own.around(seconds, window)}


class AllConditions:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self._by_network = defaultdict(list)
        for entry in self.entries:
            for network in entry.evidence.speaks_for[:]:
                self._by_network[network].append(entry)
        self._witnesses = {entry.witness for entry in self.entries}
        # Thousands of victims may stand behind one router's log.
        self._speaking: dict[frozenset[str], Conditions] = {}
        self._speakers_of = cache(Speakers(self._by_network).of)

    def speak_for(self, target: str) -> bool:
        return bool(self.entries and self._speakers_of(target))

    def speaking_for(self, *targets: str) -> Conditions:
        if (networks := frozenset[str]().union(*map(self._speakers_of, targets))) not in self._speaking:
            self._speaking[networks] = Conditions(
                {entry for network in networks for entry in self._by_network[network]}
            )
        return self._speaking[networks]

    def heard_with(self, entry: Entry, seconds: Sequence[int]) -> list[Witness]:
        """Its own witness, and those that had data on its addresses then."""
        networks = entry.evidence.speaks_for if len(self._witnesses) > 1 else ()
        speakers = {self.speaking_for(network) for network in networks}
        return [entry.witness, *(witness for conditions in speakers for witness in conditions.witnesses(seconds))]


class Public:
    """One service's public signals."""

    def __init__(self, signals: Sequence[PublicSignal], harmed: Iterable[int] = ()) -> None:
        """`harmed` are seconds in which agents measured harm to the service."""
        self.signals = signals
        pairs = pairwise([-math.inf, *sorted(harmed)])
        self._harm_began = [second for earlier, second in pairs if second - earlier > FRESH_HARM]
        # Incidents are kept for ever, and a post only until it expires or its author deletes it.
        unquoted = (signal.model_copy(update={"examples": ()}) for signal in signals if signal.noticed)
        self._noticed = sorted(unquoted, key=lambda signal: signal.time)
        self._alarm_times = [signal.time for signal in self._noticed]
        self._longest = max((signal.until - signal.time for signal in self._noticed), default=0)
        # A murmur adds to what agents see, and is no incident by itself.
        self.alarms = [signal for signal in self._noticed if signal.alarm]

    def watched(self, seconds: Sequence[int]) -> bool:
        """Whether a signal that was free to raise an alarm held in any of these seconds, which are in order."""
        return any(
            bisect_left(seconds, signal.time) < bisect_left(seconds, signal.until)
            for signal in self.signals
            if not signal.caution
        )

    def strongest(self, second: int) -> PublicSignal | None:
        """Of the alarms and murmurs that are active in that second or follow it soon."""
        first = bisect_left(self._alarm_times, second - self._longest)
        last = bisect_right(self._alarm_times, second + PUBLIC_LAG)
        latest: float = second + COMPLAINT_LAG
        # Complaints that begin after fresh harm are about that harm.
        if (fresh := bisect_right(self._harm_began, second + FRESH_HARM)) < len(self._harm_began):
            latest = min(latest, self._harm_began[fresh])
        counting = (alarm for alarm in self._noticed[first:last] if alarm.until > second and alarm.began <= latest)
        return max(counting, key=alarm_rank, default=None)

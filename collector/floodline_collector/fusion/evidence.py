"""Evidence on the collector's clock, indexed for the questions that fusion asks of it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from floodline_agent.vote import Logs, logs_heard
from floodline_collector.model.evidence import Heard, seconds_of
from floodline_collector.model.service import as_network
from floodline_collector.model.signal import COMPLAINT_LAG, PUBLIC_LAG, PublicSignal
from floodline_proto.v1.logs_pb2 import LogEvidence


@dataclass(frozen=True, slots=True, eq=False)
class LogEntry:
    agent: str
    # Who the entry speaks as: the agent, or a sender of syslog to it.
    host: str
    clock_offset: float
    evidence: LogEvidence
    heard: Logs
    seconds: range

    @property
    def symptoms_per_second(self) -> float:
        return sum(symptom.count for symptom in self.evidence.symptoms) / len(self.seconds)


class HostLogs:
    """The log evidence that speaks for one target, by second."""

    def __init__(self, entries: Iterable[LogEntry]) -> None:
        self.all = list(entries)
        self._entries: dict[Logs, dict[int, list[LogEntry]]] = {heard: defaultdict(list) for heard in Logs}
        for entry in self.all:
            for second in entry.seconds:
                self._entries[entry.heard][second].append(entry)
        self._seconds = {heard: sorted(entries) for heard, entries in self._entries.items()}
        lasting = self._entries[Logs.LASTING_SYMPTOMS]
        in_order = [lasting[second] for second in self._seconds[Logs.LASTING_SYMPTOMS]]
        self._rates = [max(entry.symptoms_per_second for entry in entries) for entries in in_order]

    def only(self, wanted: Callable[[LogEntry], bool]) -> "HostLogs":
        return HostLogs(filter(wanted, self.all))

    def watched(self, second: int) -> bool:
        return any(second in entries for entries in self._entries.values())

    def heard(self, second: int, window: float) -> Logs:
        return next((heard for heard in reversed(Logs) if self._near(heard, second, window)), Logs.NOTHING)

    def peak_symptom_rate(self, second: int, window: float) -> float:
        near = self._near(Logs.LASTING_SYMPTOMS, second, window)
        return max(self._rates[near.start : near.stop])

    def first_known(self, heard: Logs, second: int, window: float) -> float:
        """The earliest time at which such logs, near that second, had been written."""
        entries = self._entries[heard][self._seconds[heard][self._near(heard, second, window).start]]
        return min(entry.evidence.end + entry.clock_offset for entry in entries)

    def entries(self, heard: Logs, seconds: Iterable[int], window: float) -> set[LogEntry]:
        places: set[int] = set()
        for second in seconds:
            places.update(self._near(heard, second, window))
        return {entry for place in places for entry in self._entries[heard][self._seconds[heard][place]]}

    def _near(self, heard: Logs, second: int, window: float) -> range:
        seconds = self._seconds[heard]
        return range(bisect_left(seconds, second - window), bisect_right(seconds, second + window))


class AllLogs:
    def __init__(self, heard: Iterable[Heard]) -> None:
        self.entries = [
            LogEntry(
                agent,
                logs.host or agent,
                offset,
                logs,
                logs_heard(logs),
                seconds_of(logs.start + offset, logs.end + offset),
            )
            for agent, offset, report in heard
            for logs in report.logs
        ]
        # Thousands of victims may stand behind one router's log.
        self._speaking: dict[frozenset[str], HostLogs] = {}

    @cached_property
    def _by_network(self) -> dict[str, list[LogEntry]]:
        by_network = defaultdict(list)
        for entry in self.entries:
            for network in entry.evidence.speaks_for:
                by_network[network.removesuffix("/128" if ":" in network else "/32")].append(entry)
        return by_network

    @cached_property
    def _prefixes(self) -> list[str]:
        return [network for network in self._by_network if "/" in network]

    def speaking_for(self, target: str) -> HostLogs:
        """The logs of the hosts that own or forward an address, or any part of a prefix."""
        candidates = self._by_network if "/" in target else self._prefixes
        networks = frozenset(
            network
            for network in (target, *candidates)
            if network in self._by_network and as_network(network).overlaps(as_network(target))
        )
        if networks not in self._speaking:
            self._speaking[networks] = HostLogs({entry for network in networks for entry in self._by_network[network]})
        return self._speaking[networks]


class Public:
    """One service's public signals."""

    def __init__(self, signals: Sequence[PublicSignal]) -> None:
        self.signals = signals
        # Incidents are kept for ever, and a post only until it expires or its author deletes it.
        unquoted = (signal.model_copy(update={"examples": ()}) for signal in signals if signal.alarm)
        self.alarms = sorted(unquoted, key=lambda signal: signal.time)
        self._alarm_times = [signal.time for signal in self.alarms]
        self._longest = max((signal.until - signal.time for signal in self.alarms), default=0)

    def watched(self, seconds: Sequence[int]) -> bool:
        """Whether a signal that was free to raise an alarm held in any of these seconds, which are in order."""
        return any(
            bisect_left(seconds, signal.time) < bisect_left(seconds, signal.until)
            for signal in self.signals
            if not signal.caution
        )

    def strongest(self, second: int) -> PublicSignal | None:
        """Of the alarms that are active in that second or follow it soon."""
        first = bisect_left(self._alarm_times, second - self._longest)
        last = bisect_right(self._alarm_times, second + PUBLIC_LAG)
        counting = (
            alarm
            for alarm in self.alarms[first:last]
            if alarm.until > second and (alarm.first_report or alarm.time) <= second + COMPLAINT_LAG
        )
        return max(counting, key=alarm_rank, default=None)


def alarm_rank(signal: PublicSignal) -> tuple[float, int, float, float]:
    return signal.strength, signal.reporters, -signal.time, -signal.until

"""Finds the rules after which honest clients fare worse than they did before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from floodline_collector.model.ban import Ban
from floodline_collector.model.service import as_network
from floodline_collector.store import Store
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN

HARMFUL = "clients fared worse once the rule was in force"

_RANKS = {STATE_DEGRADED: 1, STATE_DOWN: 2}
_BEFORE = 30
# Until then, what is measured may be the work of the flood before the rule: timeouts are reported late.
SETTLE = 15
# The harm must go on for this long after that, and have been measured as lately.
LASTING = 5
# Harm that begins later than this has another cause.
_WATCHED = 120
_TOGETHER = 2
_PERIOD = 1


class HarmWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._looked = 0.0
        # For each address, when one of its rules was last found harmful.
        self._blamed: dict[str, float] = {}

    def harmful(self, rules: Sequence[Ban], now: float) -> list[Ban]:
        """Of an address's rules the newest are blamed first, and then clients have time to recover."""
        if abs(now - self._looked) < _PERIOD:
            return []
        self._looked = now
        self._blamed = {address: when for address, when in self._blamed.items() if abs(now - when) < _WATCHED}
        by_address = defaultdict(list)
        for ban in rules:
            if ban.is_automatic and ban.state(now) == "banned" and now - ban.start < _WATCHED:
                by_address[ban.address].append(ban)
        measured: list[tuple[float, int, Sequence[str]]] | None = None
        found = []
        for address, bans in by_address.items():
            newest = max(ban.start for ban in bans)
            settled = max(newest, self._blamed.get(address, 0)) + SETTLE
            if now < settled + LASTING:
                continue
            if measured is None:
                measured = list(self._measured(max(now - 4 * LASTING, 0), now))
            lately = [(time, rank) for time, rank in _for(address, measured) if time >= settled]
            if not lately:
                continue
            before = _for(address, list(self._measured(newest - _BEFORE, newest)))
            worst_before = max((rank for _, rank in before), default=0)
            worse = [time for time, rank in lately if rank > worst_before]
            if worse and max(worse) - min(worse) >= LASTING and now - max(worse) <= 2 * LASTING:
                self._blamed[address] = now
                found += [ban for ban in bans if ban.start >= newest - _TOGETHER]
        return found

    def _measured(self, start: float, end: float) -> Iterator[tuple[float, int, Sequence[str]]]:
        """When clients or probes were seen to fail, how badly, and at which addresses."""
        for _, offset, report in self._store.reports.with_symptoms(start, end):
            for condition in report.conditions:
                if condition.state in _RANKS and condition.start + offset < end:
                    yield condition.end + offset, _RANKS[condition.state], condition.speaks_for


def _for(address: str, measured: Sequence[tuple[float, int, Sequence[str]]]) -> list[tuple[float, int]]:
    target = as_network(address)
    return [(time, rank) for time, rank, where in measured if any(target.overlaps(as_network(one)) for one in where)]

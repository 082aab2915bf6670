"""Which agents are voting attack, kept in memory so that it is known without the store."""

from collections.abc import Iterable
from typing import NamedTuple

from floodline_collector.store.reports import Delivery
from floodline_common.times import MINUTE
from floodline_proto.reports import attack_rates

_RECENT = MINUTE


class Vote(NamedTuple):
    # On the collector's clock.
    time: float
    packets_per_second: float
    target: str


class AttackVotes:
    """One for each agent: its latest, and of those the heaviest."""

    def __init__(self) -> None:
        self._latest: dict[str, Vote] = {}

    def note(self, deliveries: Iterable[Delivery]) -> None:
        for agent, _, offset, report, _ in deliveries:
            for part in report.packets:
                for window in part.targets:
                    if window.attack:
                        vote = Vote(part.end + offset, attack_rates(window)[0], window.target)
                        self._latest[agent] = max(vote, self._latest.get(agent, vote))

    def recent(self, now: float) -> dict[str, Vote]:
        self._latest = {agent: vote for agent, vote in self._latest.items() if abs(now - vote.time) < _RECENT}
        return self._latest

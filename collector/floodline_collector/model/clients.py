"""What honest clients and probes met during an incident."""

from collections.abc import Iterable
from typing import Annotated, Literal

from floodline_collector.model.joining import MOST, Record, union
from floodline_proto.service import ENOUGH_TRIES, SERVED_HOLDS, sure_share

Outcome = Literal["served", "degraded", "down"]
Span = tuple[float, float]

MAX_READINGS = 24
# Failures no further apart than this are one stretch of trouble.
_BRIDGED = 10
# Seconds, at the default pace.
_SPARSE_PROBES_NEED = 5 * ENOUGH_TRIES


class Reading(Record):
    """What one witness of one agent or collector found at one port, over some seconds."""

    witness: str
    seen_by: str
    # The agent that runs on the address, or else the address.
    host: str
    port: int
    outcome: Outcome
    tried: int
    failed: int
    latency: float
    usual_latency: float
    cause: str

    @property
    def failed_share(self) -> float:
        return self.failed / self.tried

    def rank(self) -> tuple[object, ...]:
        """The worst is the highest. No two that differ are level, so the order of arrival changes nothing."""
        badness = self.outcome == "down", self.outcome == "degraded", sure_share(self.tried, self.failed), self.latency
        return *badness, self.tried, self.usual_latency, self.cause, self.witness, self.seen_by, self.host, self.port


def join_readings(readings: Iterable[Reading]) -> tuple[Reading, ...]:
    """Each observer's worst at each port, so that those who disagree stand side by side. The worst comes first."""
    worst: dict[tuple[str, str, str, int], Reading] = {}
    for one in sorted(readings, key=Reading.rank, reverse=True):
        worst.setdefault((one.witness, one.seen_by, one.host, one.port), one)
    return tuple(worst.values())[:MAX_READINGS]


def join_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + _BRIDGED:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return tuple(joined)


class Clients(Record):
    readings: Annotated[tuple[Reading, ...], union(join_readings)] = ()
    # When they failed or waited, and the part of that in which the service was down.
    failing: Annotated[tuple[Span, ...], union(join_spans)] = ()
    down: Annotated[tuple[Span, ...], union(join_spans)] = ()
    # The end of the incident's last second in which they were seen to be served.
    served_until: Annotated[float, MOST] = 0
    # The same, by access logs and by probes that never left the host.
    served_inside_until: Annotated[float, MOST] = 0
    # And by probes too few to go by.
    served_sparsely_until: Annotated[float, MOST] = 0

    @property
    def harmed(self) -> list[Reading]:
        return [one for one in self.readings if one.outcome != "served"]

    def seconds_degraded_and_down(self, start: float, end: float) -> tuple[float, float]:
        """Within an incident's time. Its last failures become known a little after it."""
        failing, down = (
            sum(max(0, min(last, end + SERVED_HOLDS) - max(first, start)) for first, last in spans)
            for spans in (self.failing, self.down)
        )
        return failing - down, down

    def were_served(self, start: float, end: float, *, may_be_choked: bool) -> bool:
        """Not only in a flood's first seconds, before any timeout could show, but into its last part."""
        until = max(
            self.served_until,
            0 if may_be_choked else self.served_inside_until,
            0 if self.served_sparsely_until - start < _SPARSE_PROBES_NEED else self.served_sparsely_until,
        )
        return until >= max(start + 3, (start + end) / 2, end - 60)

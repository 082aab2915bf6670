"""What is wrong with a collector, and the alert that says so."""

import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from floodline_collector.alerts.direct import Bulletin
from floodline_collector.fleet.votes import Vote
from floodline_collector.model.alert import Concern, some_of
from floodline_common.times import format_time

STORE = "store"
_LONGEST_CAUSE = 250
_MOST_AGENTS = 100


class Fault(NamedTuple):
    part: str
    cause: str
    # Whether an attack may go without its alert or its ban.
    blinds: bool = True


def bulletin(faults: Sequence[Fault], votes: Mapping[str, Vote]) -> Bulletin:
    """A part that fails, or an agent that begins to vote attack, is news."""
    causes = "; ".join(fault.cause for fault in sorted(faults, key=lambda fault: not fault.blinds))[:_LONGEST_CAUSE]
    collector, parts = f"The collector on {socket.gethostname()}", {f"part {fault.part}" for fault in faults}
    if not any(fault.blinds for fault in faults):
        summary = f"{collector} still alerts on floods, but {causes}"
        return Bulletin(Concern(kind="blind", level="medium", summary=summary), frozenset(parts))
    voters = sorted(votes, key=lambda name: -votes[name].packets_per_second)
    named = [f"{name} ({votes[name].target}, {votes[name].packets_per_second:,.0f} packets/s)" for name in voters]
    voting = f"Voting attack: {some_of(named)}" if voters else "No agent that it hears is voting attack"
    concern = Concern(
        kind="blind",
        level="critical",
        summary=f"{collector} is blind: {causes}. {voting}.",
        agents={name: format_time(int(votes[name].time)) for name in voters[:_MOST_AGENTS]} or None,
    )
    return Bulletin(concern, frozenset(parts | {f"agent {name}" for name in voters}))


def all_clear() -> Concern:
    return Concern(kind="blind", level="critical", summary=f"The collector on {socket.gethostname()} works again")

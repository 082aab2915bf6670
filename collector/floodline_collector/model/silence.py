"""A silence: for a time, no alert opens or escalates for a service, an address or an agent."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from floodline_collector.model.finding import Finding
from floodline_collector.model.service import as_network


@dataclass(frozen=True)
class Silence:
    start: float
    until: float
    # One of these three. An address may be a prefix, and an agent's name may have `*` in it.
    service: str | None = None
    address: str | None = None
    agent: str | None = None
    reason: str = ""
    # Empty for one that the first release stored.
    author: str = ""
    # Given by the store.
    id: int = 0

    @property
    def subject(self) -> str:
        return self.service or self.address or f"agent {self.agent}"

    def covers_agent(self, name: str | None) -> bool:
        return name is not None and self.agent is not None and fnmatchcase(name, self.agent)

    def covers_target(self, target: str) -> bool:
        """All of it: a silence on one address must not hide a flood on its whole prefix."""
        if self.address is not None:
            # An overload's target is a host's name.
            with suppress(ValueError):
                silenced, attacked = as_network(self.address), as_network(target)
                return attacked.network_address in silenced and attacked.prefixlen >= silenced.prefixlen
        return False


def is_silenced(finding: Finding, silences: Sequence[Silence]) -> bool:
    """Silences on agents hold an incident back only if nobody else reports it."""
    if any(one.service == finding.service or one.covers_target(finding.target) for one in silences):
        return True
    reporters = {votes.agent for votes in finding.votes} | {line.host for line in finding.symptoms}
    reporters |= {reading.seen_by for reading in finding.harmed}
    return bool(reporters) and all(any(one.covers_agent(name) for one in silences) for name in reporters)

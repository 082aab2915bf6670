"""An incident: a finding with an id that lasts, and what admins did about it."""

from dataclasses import dataclass
from typing import Literal

from floodline_collector.model.finding import Finding

Ruling = Literal["real", "false alarm"]


@dataclass(frozen=True)
class Incident:
    id: int
    finding: Finding
    is_open: bool
    # The incident that this one turned out to be, or else the one that it is part of.
    merged_into: int | None = None
    acknowledged: float | None = None
    ruling: Ruling | None = None
    # While a ban on the target lasts the incident stays open, and reads "mitigated".
    mitigated_until: float | None = None
    # Its severity and peaks when the ruling was made.
    ruled_severity: int | None = None
    ruled_packets_per_second: float | None = None
    ruled_bits_per_second: float | None = None
    # The incident that explains this one, as an attack does its victim's overload. It keeps its own figures.
    part_of: int | None = None

    def state(self, now: float) -> Literal["open", "mitigated", "ended", "merged"]:
        if self.merged_into is not None:
            return "merged"
        if not self.is_open:
            return "ended"
        return "mitigated" if (self.mitigated_until or 0) > now else "open"


@dataclass(frozen=True)
class Note:
    time: float
    text: str
    # Empty for one that the first release stored.
    author: str = ""
    # Given by the store.
    id: int = 0


@dataclass(frozen=True)
class Action:
    time: float
    author: str
    # It follows the author's name: "acknowledged it".
    deed: str
    incident: int | None = None

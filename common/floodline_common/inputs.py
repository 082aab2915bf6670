"""What was read from one input file."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Kind = Literal["packets", "flows", "logs", "posts"]
STDIN = Path("/dev/stdin")

Progress = Callable[[float], None]
"""Takes the share of a job that is done, from 0 to 1."""


class Repeat(str):
    """A reason for skipping what has been counted already. However common it is, nothing was lost."""


class Sighting(str):
    """A note of something in the traffic that is no incident, such as a surge. It is shown with the result."""


def no_progress(share: float) -> None:
    """The Progress of a job that nobody watches."""


@dataclass
class InputTally:
    """A reader fills this in as it goes. Notes are warnings, and choices made for the user."""

    path: Path
    kind: Kind
    records: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first: float | None = None
    last: float | None = None
    notes: list[str] = field(default_factory=list)
    # Why finding nothing in this file would be no all-clear, each with what to do about it.
    doubts: list[str] = field(default_factory=list)
    # Further counts for the JSON output, such as the packets and bytes that flow records stand for.
    totals: dict[str, int] = field(default_factory=dict)
    progress: Progress = no_progress

    def saw_times(self, first: float, last: float) -> None:
        self.first = first if self.first is None else min(self.first, first)
        self.last = last if self.last is None else max(self.last, last)

"""What was read from one input file."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from floodline_common.errors import FloodlineError

Kind = Literal["packets", "flows", "logs", "posts"]
STDIN = Path("/dev/stdin")
# How many of the busiest addresses a summary names.
BUSIEST = 3

Progress = Callable[[float], None]
"""Takes the share of a job that is done, from 0 to 1."""


class Repeat(str):
    """A reason for skipping what has been counted already. However common it is, nothing was lost."""


class Sighting(str):
    """A note that is shown with "No incidents", such as of a surge, or that the file breaks off."""


class Peak(NamedTuple):
    packets_per_second: float
    bits_per_second: float

    def or_higher(self, other: "Peak | None") -> "Peak":
        return Peak(*map(max, self, other or self))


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
    # Of the traffic to the busiest addresses, in this file and those that are read together with it.
    peaks: dict[str, Peak] = field(default_factory=dict)
    progress: Progress = no_progress
    # Found in a folder, where one bad file must not stop the others from being judged.
    is_one_of_many: bool = False
    refusal: FloodlineError | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns the refusal of one file of many into a doubt."""
        try:
            yield
        except FloodlineError as error:
            if not self.is_one_of_many:
                raise
            self.refusal = error
            self.doubts.append(str(error).removeprefix(f"{self.path}: "))

    def saw_damage(self, packing: str) -> None:
        self.notes.append(Sighting(f"the {packing} file is cut off or damaged: read up to there"))

    def saw_times(self, first: float, last: float) -> None:
        self.first = first if self.first is None else min(self.first, first)
        self.last = last if self.last is None else max(self.last, last)

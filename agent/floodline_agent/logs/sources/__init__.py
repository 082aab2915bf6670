"""Where a running agent's lines come from. No source blocks, and each can say where it stands."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from floodline_agent.logs.parse.formats import Record


class Entry(NamedTuple):
    record: Record
    # None where the time cannot be known.
    time: float | None
    host: str = ""


class Source(Protocol):
    kind: str
    name: str
    # Why there is no data; empty while the source works.
    problem: str

    def read(self, now: float) -> Iterator[Entry]:
        """What has arrived. The caller may stop early; the rest then comes next time.

        After an OSError the source is closed, and later read again, when it opens itself anew.
        """

    def position(self) -> Any:
        """JSON from which the source can resume just after the last entry that it gave."""

    def close(self) -> None: ...

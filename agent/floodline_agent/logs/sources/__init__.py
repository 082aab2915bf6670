"""Where a running agent's lines come from. No source blocks, and each can say where it stands."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Self

from floodline_agent.logs.parse.blocks import OrdinaryShapes
from floodline_agent.logs.parse.formats import Record
from floodline_agent.logs.parse.timestamps import Times
from floodline_agent.logs.settings import LogSettings
from floodline_agent.requests.columns import Requests
from floodline_proto.v1.conditions_pb2 import Symptom


class Entry(NamedTuple):
    record: Record
    # NaN where the time cannot be known.
    time: float
    host: str = ""


class Batch(NamedTuple):
    """The lines of a block that need no look one by one. They are this machine's."""

    requests: Requests
    # When the messages came that are known to be ordinary.
    ordinary: Times


class Source:
    """It opens nothing until it is first read."""

    kind: str
    gives_lines = True
    # Whether its silence shows that this host's logs are quiet.
    vouches = True

    def __init__(self, name: str) -> None:
        self.name = name
        self.cursor_key = f"{self.kind}:{name}"
        # Why there is no data; empty while the source works.
        self.problem = ""
        self.skipped: Counter[str] = Counter()
        self.last_record = self.delay = self.rate = 0.0
        # Lines since the rate was worked out, and failures since the last line.
        self.lines = self.failures = 0
        self.retry_at = -math.inf

    @classmethod
    def configured(cls, settings: LogSettings, ordinary: OrdinaryShapes) -> list[Self]:
        """The sources of this kind that the settings ask for."""
        raise NotImplementedError

    def read(self, now: float) -> Iterator[Entry | Batch]:
        """The lines that have arrived. The caller may stop early; the rest then comes next time.

        After an OSError the source is closed, and later read again, when it opens itself anew.
        """
        return iter(())

    def measure(self, now: float) -> list[Symptom]:
        """Symptoms that come from no line. It is asked once a second."""
        return []

    def position(self) -> object:
        """JSON from which the source can resume just after the last entry that it gave, or None."""

    def resume(self, position: object) -> None:
        """Called before the first read, if a position was saved."""

    def close(self) -> None:
        """Lets go of what reading has opened."""

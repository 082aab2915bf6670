"""How another part of the agent follows what the packet witness sees and concludes."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from floodline_agent.detect.decide.judge import Judgement
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.measure.windows import Chunk


class Follower(Protocol):
    def saw(self, chunk: Chunk) -> None: ...

    def judged(self, judgements: Mapping[Target, Judgement], recent: Iterable[Chunk], now: float) -> None:
        """The heaviest come first. `recent` are the last chunks that it saw."""

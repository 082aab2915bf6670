"""What the public witness says."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from pydantic import BaseModel

# Complaints count for a flood or an overload if the first of them comes within COMPLAINT_LAG seconds of it, and they
# have grown into an alarm within PUBLIC_LAG.
COMPLAINT_LAG = 900
PUBLIC_LAG = 1800
# Harm that follows this many seconds without any is fresh. Complaints after it count for nothing before those seconds.
FRESH_HARM = 300


class Topic(BaseModel, frozen=True):
    words: tuple[str, ...]
    skl: float


class QuotedPost(BaseModel, frozen=True):
    id: str
    time: float
    text: str


class PublicSignal(BaseModel, frozen=True):
    """A verdict on the trailing window, from posts up to `time` alone. It holds until `until`."""

    time: float
    until: float
    posts: int
    # In the last hour, as `posts` is: distinct authors who complain, and how many usually do at this time.
    reporters: int
    usual_reporters: float
    # More people complain than chance explains.
    alarm: bool
    # A burst on a new topic that is too weak for an alarm. It counts only beside what agents see.
    murmur: bool = False
    # How bad it is, from 0 to 1, and how much of that is for the topic's novelty; 0 without an alarm or a murmur.
    strength: float = 0
    topic_strength: float = 0
    # The first complaint of the burst; set with an alarm or a murmur.
    first_report: float | None = None
    topic_anomaly: float = 0
    topics: tuple[Topic, ...] = ()
    examples: tuple[QuotedPost, ...] = ()
    # Why the signal is being cautious, such as too little history; empty otherwise.
    caution: str = ""

    @property
    def began(self) -> float:
        return self.first_report or self.time

    @property
    def noticed(self) -> bool:
        return self.alarm or self.murmur


def without_overlap(signals: Iterable[PublicSignal], end: float = math.inf) -> Iterator[PublicSignal]:
    """Signals in order, each cut off where the next begins, and all of them at `end`."""
    for signal, following in pairwise(chain(signals, [None])):
        if signal and signal.time < end:
            until = min(signal.until, following.time if following else end, end)
            yield signal if until == signal.until else signal.model_copy(update={"until": until})

"""What the public witness remembers of a service's posts. Each person, and each text, counts once."""

import re
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Hashable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from floodline_collector.model.post import Post
from floodline_common.times import HOUR, MINUTE

# No window is longer, so nobody counts twice in one.
ONCE_PER = 4 * HOUR
# The topic models and the reader need no more, and this bounds the text in memory.
_SAMPLES_PER_MINUTE = 5
# Many people write "not working" by themselves. A longer text that repeats is a copy.
_COPY_WORDS = 8
_COPY_PREFIX = 80
_NOT_CONTENT = re.compile(r"^rt\b|https?://\S*|pic\.twitter\.com/\S*|@[\w.-]+")


class Kind(IntEnum):
    # "Same here", "any update?": neither a complaint nor a sign that people have something else to talk about.
    UNCLEAR = -1
    OTHER = 0
    # Something does not work for the author.
    TROUBLE = 1
    # The author says, or asks whether, the service is down. That is trouble too, and much rarer on an ordinary day.
    OUTAGE = 2


_LEVELS = (Kind.OTHER, Kind.TROUBLE, Kind.OUTAGE)


class Series:
    """Times in order, and for some series the posts that go with them."""

    def __init__(self) -> None:
        self.times: list[float] = []
        # The same again: numpy searches these for many times at once, and bisect is quicker in a list for one.
        self._packed = array("d")
        self._posts: list[Post] = []

    def append(self, time: float, post: Post | None = None) -> None:
        self.times.append(time)
        self._packed.append(time)
        if post:
            self._posts.append(post)

    def _span(self, start: float, end: float) -> slice:
        return slice(bisect_left(self.times, start), bisect_left(self.times, end))

    def count(self, start: float, end: float) -> int:
        return bisect_left(self.times, end) - bisect_left(self.times, start)

    def counts(self, edges: NDArray[np.float64]) -> NDArray[np.int64]:
        """From each edge to the next."""
        before = np.frombuffer(self._packed).searchsorted(edges)
        return before[1:] - before[:-1]

    def posts(self, start: float, end: float) -> list[Post]:
        return self._posts[self._span(start, end)]

    def first_from(self, start: float) -> float | None:
        index = bisect_left(self.times, start)
        return self.times[index] if index < len(self.times) else None

    def remove(self, start: float, end: float) -> None:
        span = self._span(start, end)
        del self.times[span], self._packed[span], self._posts[span]


class History:
    def __init__(self, first_post: float) -> None:
        # It may be older than all that is remembered.
        self.first_post = first_post
        self.everything = Series()
        self.voices = {kind: Series() for kind in _LEVELS}
        # Each person once, whatever they say; and the posts of the first few in each minute.
        self.people, self.sample = Series(), Series()
        self._counted: deque[tuple[float, list[Hashable]]] = deque()
        self._last_counted: dict[Hashable, list[float]] = {}

    def add(self, post: Post, kind: Kind) -> None:
        """Posts come oldest first."""
        self.first_post = min(self.first_post, post.time)
        self.everything.append(post.time)
        if post.by_company:
            return
        words = re.findall(r"\w+", _NOT_CONTENT.sub(" ", post.text[:500].casefold()))
        text = hash(" ".join(words)[:_COPY_PREFIX])
        if (post.repost or len(words) >= _COPY_WORDS) and self._is_counted(text, post.time):
            return
        marks: list[Hashable] = [text]
        for level in _LEVELS[: kind + 1]:
            if post.author and self._is_counted((post.author, level), post.time):
                continue
            marks.append((post.author, level))
            if level != Kind.OTHER or kind == Kind.OTHER:
                self.voices[level].append(post.time, post if level else None)
        if not (post.author and self._is_counted((post.author, None), post.time)):
            marks.append((post.author, None))
            self.people.append(post.time)
            if self.sample.count(post.time // MINUTE * MINUTE, post.time + 1) < _SAMPLES_PER_MINUTE:
                self.sample.append(post.time, post)
        self._mark(post.time, marks)

    def _is_counted(self, mark: Hashable, now: float) -> bool:
        times = self._last_counted.get(mark)
        return times is not None and times[-1] >= now - ONCE_PER

    def _mark(self, time: float, marks: list[Hashable]) -> None:
        self._counted.append((time, marks))
        for mark in marks:
            self._last_counted.setdefault(mark, []).append(time)

    def _unmark(self, marks: list[Hashable], end: int) -> None:
        for mark in marks:
            times = self._last_counted[mark]
            times.pop(end)
            if not times:
                del self._last_counted[mark]

    def drop_from(self, start: float) -> None:
        """Undo the adding of every post from `start` on."""
        for series in (self.everything, self.people, self.sample, *self.voices.values()):
            series.remove(start, float("inf"))
        while self._counted and self._counted[-1][0] >= start:
            self._unmark(self._counted.pop()[1], -1)

    def forget(self, counts_before: float, authors_before: float) -> None:
        for series in (self.everything, self.people, self.sample, *self.voices.values()):
            series.remove(float("-inf"), counts_before)
        while self._counted and self._counted[0][0] < authors_before:
            self._unmark(self._counted.popleft()[1], 0)

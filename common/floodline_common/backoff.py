"""Pauses between tries, which double while the tries fail."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    longest: float

    def after(self, failures: int) -> float:
        """The pause after that many failures in a row."""
        return min(self.first * 2.0 ** min(failures - 1, 64), self.longest)

    def following(self, pause: float, lasted: float = 0) -> float:
        """The next pause. A try that `lasted` longer than the longest pause had worked, and starts afresh."""
        return self.first if lasted > self.longest else min(2 * pause, self.longest)

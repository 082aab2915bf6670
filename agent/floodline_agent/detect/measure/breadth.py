"""Decides when the witness looks at thousands of addresses, which takes a larger sample than a few do."""

import math

from floodline_agent.detect.measure.sample import WINDOW_ROWS

MOST_CANDIDATES = 96
MOST_WIDE_CANDIDATES = 4096
MOST_WIDE_ROWS = 1 << 17
# With more busy classes than this, the everyday sample has too few rows of each to judge it by.
_CROWDED = 64
_ROWS_PER_CLASS = 48
# This many suspect addresses make a wide attack.
_MANY_SUSPECTS = 16
_LOOK_EVERY = 10.0
_GROWTH = 1.25
_LOOK_LASTS = 1.5
_STAYS_FOR = 5.0


class Breadth:
    """Wide while many addresses are suspect. A crowd that is only busy gets a look as it grows, and now and then."""

    def __init__(self) -> None:
        self.is_wide = False
        self.is_wide_attack = False
        self._busy = self._busy_at_look = 0
        self._looked = self._attacked = -math.inf

    @property
    def most_candidates(self) -> int:
        return MOST_WIDE_CANDIDATES if self.is_wide else MOST_CANDIDATES

    @property
    def most_rows(self) -> int:
        return min(WINDOW_ROWS + self._busy * _ROWS_PER_CLASS, MOST_WIDE_ROWS) if self.is_wide else WINDOW_ROWS

    def follow(self, busy: int, suspects: int, now: float) -> None:
        """Takes a window's count of busy classes, and of suspect ones that no convicted prefix holds."""
        if suspects >= _MANY_SUSPECTS:
            self._attacked = now
        self.is_wide_attack = 0 <= now - self._attacked <= _STAYS_FOR
        since_look = abs(now - self._looked)
        if busy > _CROWDED and (since_look >= _LOOK_EVERY or busy > _GROWTH * self._busy_at_look):
            self._looked, since_look, self._busy_at_look = now, 0, busy
        # The small sample undercounts a large crowd.
        self._busy = busy if self.is_wide else 4 * busy
        self.is_wide = since_look < _LOOK_LASTS or (self.is_wide_attack and busy > _CROWDED)

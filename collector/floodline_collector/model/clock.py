"""The collector's two clocks. The wall clock dates things, and the steady one says how long they have lasted."""

import time
from typing import NamedTuple

from floodline_common.boot import steady_time

STEP = 1.0
"""The wall clock was set if it moved this much against the steady one."""


class Moment(NamedTuple):
    now: float
    steady: float

    @property
    def booted(self) -> float:
        """When the wall clock thinks that the machine booted. It moves only when that clock is set."""
        return self.now - self.steady

    def was_set_since(self, booted: float | None) -> bool:
        return booted is None or abs(self.booted - booted) > STEP


def read_clocks() -> Moment:
    return Moment(time.time(), steady_time())

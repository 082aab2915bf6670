"""How far the collector's clock is from this machine's, now and when an old report was made."""

import math
import time
from dataclasses import dataclass

from floodline_common.boot import steady_time
from floodline_common.times import DAY, MINUTE
from floodline_proto.reports import MAX_SPAN
from floodline_proto.v1.uplink_pb2 import Timing

# Offsets closer than this, beyond the round trip's own doubt, count as the same. Times then don't jitter.
_NOISE = 0.05
# The wall clock was set if it moved this much against the steady one.
_STEP = 0.5
# A clock that shows a time before 2020 has never been set.
_NEVER_SET = 1_577_836_800
# Few machines are off for longer.
_LIKELY_DOWNTIME = 30 * DAY
# Evidence whose time cannot be known is put this far back: on the record, and too old to page or ban.
_UNKNOWN_AGE = 10 * MINUTE


def boot_time() -> float:
    """When the wall clock thinks that the machine booted. It moves only when that clock is set."""
    return time.time() - steady_time()


@dataclass(frozen=True)
class Offset:
    """The collector's clock less this machine's, which holds until this machine's is set."""

    seconds: float
    boot_time: float

    def holds_at(self, boot_time: float) -> bool:
        return abs(boot_time - self.boot_time) < _STEP

    def carried_to(self, boot_time: float) -> float:
        """The offset at another moment of this boot, on the other side of any setting of the clock."""
        return self.seconds if self.holds_at(boot_time) else round(self.seconds + self.boot_time - boot_time, 3)


def measure(previous: Offset | None, sent: float, timing: Timing, returned: float, boot_time: float) -> Offset:
    """The offset after one more round trip, whose ends are given in steady time."""
    measured = (timing.received - sent + timing.answered - returned) / 2 - boot_time
    doubt = max(0.0, (returned - sent) - (timing.answered - timing.received)) / 2 + _NOISE
    settled = [previous.seconds, 0.0] if previous and previous.holds_at(boot_time) else [0.0]
    return Offset(next((old for old in settled if abs(measured - old) <= doubt), round(measured, 3)), boot_time)


def guess_offset(last_stamp: float, offset_now: float, started: float) -> float:
    """The offset of an earlier boot that never reached a collector. It was over by `started`, a true time."""
    # Its clock was as wrong as this boot's, or it was right.
    possible = [one for one in (offset_now, 0.0) if last_stamp > _NEVER_SET and last_stamp + one <= started + MAX_SPAN]
    likely = [one for one in possible if last_stamp + one > started - _LIKELY_DOWNTIME]
    return next(iter(likely or possible), round(started - _UNKNOWN_AGE - last_stamp, 3))


class WallClock:
    """Evidence is held before it is reported, so the clock that stamped it may have been set since."""

    def __init__(self) -> None:
        self._boot_time = self._former_boot_time = boot_time()
        self._set_at = -math.inf

    def boot_time_behind(self, stamp: float) -> float:
        """The boot time by the clock that gave this stamp, which is of the last minute."""
        booted, now = boot_time(), steady_time()
        if abs(booted - self._boot_time) >= _STEP:
            self._former_boot_time, self._set_at = self._boot_time, now
        self._boot_time = booted
        candidates = (booted, self._former_boot_time) if now - self._set_at <= MAX_SPAN else ()
        return next((one for one in candidates if -_STEP <= one + now - stamp <= MAX_SPAN), booted)

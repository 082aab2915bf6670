"""How far the collector's clock is from this machine's, now and when an old report was made."""

import time
from dataclasses import dataclass
from pathlib import Path

from floodline_proto.v1.uplink_pb2 import Timing

# Offsets closer than this, beyond the round trip's own doubt, count as the same. Times then don't jitter.
_NOISE = 0.05
# The wall clock was set if it moved this much against the steady one.
_STEP = 0.5
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady_time() -> float:
    """Seconds since boot, which nobody can set."""
    return time.clock_gettime(_STEADY_CLOCK)


def boot_id() -> str:
    """Empty where the system does not tell."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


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

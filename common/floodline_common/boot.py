"""Time that nobody can set, and the boot that it counts from."""

import time
from functools import cache
from pathlib import Path


def steady_time() -> float:
    """Seconds since boot."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

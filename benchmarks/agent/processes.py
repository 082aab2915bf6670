"""What a process costs, counting all its threads."""

import ctypes
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

FLOODLINE = Path(sys.executable).with_name("floodline")
FLOODLINE_AGENT = Path(sys.executable).with_name("floodline-agent")

T = TypeVar("T")


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise RuntimeError(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def status_field(pid: int, name: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(f"{name}:")).split()[1])


def megabytes(pid: int, *, peak: bool = False) -> float:
    """Resident, in millions of bytes. It includes a capture ring and shared libraries."""
    return status_field(pid, "VmHWM" if peak else "VmRSS") * 1024 / 1e6


def own_megabytes(pid: int) -> float:
    """Resident now, ring included, less the pages of program files, which are shared and can be dropped."""
    kilobytes, is_file = 0, False
    for words in map(str.split, Path(f"/proc/{pid}/smaps").read_text().splitlines()):
        if not words[0].endswith(":"):
            is_file = words[-1].startswith("/")
        elif words[0] == ("Anonymous:" if is_file else "Rss:"):
            kilobytes += int(words[1])
    return kilobytes * 1024 / 1e6


def within(seconds: float, condition: Callable[[], T]) -> T:
    """The condition's first true value, or its last."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return value

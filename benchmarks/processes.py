"""What a process costs, counting all its threads."""

import ctypes
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

FLOODLINE = Path(sys.executable).with_name("floodline")
FLOODLINE_AGENT = Path(sys.executable).with_name("floodline-agent")

T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def run(output: Path, *command: str | Path) -> Cost:
    began = time.perf_counter()
    with output.open("wb") as file:
        # A child's own peak starts at that of the process that made it, so a small one stands between.
        done = subprocess.run(["time", "-f", "%U %S %M", *command], stdout=file, stderr=subprocess.PIPE, check=True)
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return Cost(time.perf_counter() - began, user + system, kilobytes * 1024 / 1e6)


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

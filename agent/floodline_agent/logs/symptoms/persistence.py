"""Tells lasting symptoms from stray ones."""

from collections import deque
from dataclasses import dataclass, field

# Some programs repeat a warning only once a minute.
MAX_GAP = 75
_MIN_SECONDS, _MIN_LINES = 3, 10
# A machine that is starting complains of much that passes by itself.
_BOOT_TIME, _LASTING_AFTER_BOOT = 120, 30


@dataclass
class _Run:
    first: int
    last: int
    seconds: set[int] = field(default_factory=set)
    lines: int = 0


class SymptomRuns:
    """One host's runs of symptoms. It keeps several, since one source may be catching up while another is live."""

    def __init__(self, lasting_after: float) -> None:
        self._lasting_after = lasting_after
        self._runs: deque[_Run] = deque(maxlen=8)
        self._boot: int | None = None

    def booted(self, second: int) -> None:
        self._boot = second

    def add(self, second: int, lines: int) -> int | None:
        """When the run that this second belongs to began, if it has lasted."""
        for run in self._runs:
            if run.first - MAX_GAP <= second <= run.last + MAX_GAP:
                self._runs.remove(run)
                break
        else:
            run = _Run(second, second)
        self._runs.append(run)
        run.first, run.last, run.lines = min(run.first, second), max(run.last, second), run.lines + lines
        if len(run.seconds) < _MIN_SECONDS:
            run.seconds.add(second)
        needed = self._lasting_after
        if self._boot is not None and 0 <= run.first - self._boot < _BOOT_TIME:
            needed = max(needed, _LASTING_AFTER_BOOT)
        is_repeated = len(run.seconds) >= _MIN_SECONDS or run.lines >= _MIN_LINES
        return run.first if is_repeated and run.last - run.first >= needed else None

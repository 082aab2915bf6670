"""Bounds the CPU time that a running agent spends on lines that it has not seen before."""

# Enough for the several hundred new templates of a boot.
BURST = 6.0
# The last part of the budget is kept for lines with one of these words, so that chatter cannot crowd out a symptom.
_RESERVE = 1.0
_HINTS = ("flood", "limit", "too many", "full", "overflow", "reached", "exceed", "exhaust", "enough", "busy", "out of")


class CpuBudget:
    """A bucket of CPU seconds, which fills at `share` of a second each second."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._seconds = BURST
        self._filled: float | None = None

    def refill(self, now: float) -> None:
        elapsed = 0 if self._filled is None else max(0, now - self._filled)
        self._seconds, self._filled = min(BURST, self._seconds + self._share * elapsed), now

    def allows(self, message: str) -> bool:
        if self._seconds > _RESERVE:
            return True
        lowered = message.lower()
        return self._seconds > 0 and any(hint in lowered for hint in _HINTS)

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds

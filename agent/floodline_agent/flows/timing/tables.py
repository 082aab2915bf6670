"""Tables of a fixed size for what the views remember of each other's traffic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, slots

_SLOT_BITS, _SEEN_BITS = 16, 20


def stable_order(hashes: Keys) -> NDArray[np.intp]:
    """Brings equal hashes together, by their high bits. Sorting numbers that end in their index beats an argsort."""
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    return np.asarray(np.sort(hashes & ~low | np.arange(len(hashes), dtype=np.uint64)) & low, np.intp)


class Tally:
    """Fading sums by key, in a table of a fixed size. A slot goes to the larger sum."""

    def __init__(self) -> None:
        self._keys = np.zeros(1 << _SLOT_BITS, np.uint64)
        self._sums, self._times = np.zeros((2, 1 << _SLOT_BITS))

    def add(self, keys: Keys, amounts: NDArray[Any], now: float, memory: float) -> None:
        keys, owner = np.unique(keys, return_inverse=True)
        slot, added = slots(keys, _SLOT_BITS), np.bincount(owner, amounts)
        held, same = self._faded(slot, now, memory), self._keys[slot] == keys
        wins = same | (added >= held)
        slot = slot[wins]
        self._keys[slot], self._sums[slot], self._times[slot] = keys[wins], (added + held * same)[wins], now

    def of(self, keys: Keys, now: float, memory: float) -> NDArray[np.float64]:
        slot = slots(keys, _SLOT_BITS)
        return np.where(self._keys[slot] == keys, self._faded(slot, now, memory), 0)

    def _faded(self, slot: NDArray[np.int64], now: float, memory: float) -> NDArray[np.float64]:
        faded: NDArray[np.float64] = self._sums[slot] * np.exp(-np.abs(now - self._times[slot]) / memory)
        return faded


class Seen:
    """Keys that were seen lately, each marked in two places. It errs towards "seen", so that no reply is lost."""

    def __init__(self, seconds: int) -> None:
        self._seconds, self._expires = seconds, np.zeros(1 << _SEEN_BITS, np.uint32)

    def add(self, keys: Keys, now: float) -> None:
        self._expires[self._places(keys)] = int(now) + self._seconds

    def has(self, keys: Keys, now: float) -> NDArray[np.bool_]:
        return np.asarray(self._expires[self._places(keys)].min(axis=0) > now)

    def _places(self, keys: Keys) -> NDArray[np.int64]:
        return np.array([slots(keys, _SEEN_BITS), slots(keys << np.uint64(_SEEN_BITS), _SEEN_BITS)])

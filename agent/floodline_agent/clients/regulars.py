"""The clients that were served before any trouble. A flood can neither join them nor push them out."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.exchanges import Keys, Mask

SETTLED_AFTER = 3
"""Seconds for which a client must have been known. A flood's first packets come before its verdict."""

_SLOTS = 1 << 14
_FORGOTTEN_AFTER = 900
# A newcomer with this many tries in about as many seconds is no visitor with a browser, or a rare one.
_MANY_TRIES, _TRIES_MEMORY = 12, 10


class Regulars:
    def __init__(self, favoured: NDArray[np.uint8]) -> None:
        """Keeps `favoured` up to date, for `Lanes`."""
        self._favoured = favoured
        self._clients = np.zeros(_SLOTS, np.uint64)
        self._pairs = np.zeros(_SLOTS, np.uint16)
        self._first, self._last = np.zeros(_SLOTS, np.uint32), np.zeros(_SLOTS, np.uint32)
        self._tries = np.zeros(_SLOTS, np.float32)
        self._counted = self._reviewed = 0

    def known_by(self, clients: Keys, seconds: NDArray[np.int64]) -> Mask:
        slots = _slots(clients)
        known: Mask = (self._clients[slots] == clients) & (self._first[slots] <= seconds - SETTLED_AFTER)
        return known

    def note_served(self, clients: Keys, pairs: NDArray[np.uint32], seconds: NDArray[np.int64]) -> None:
        slots = _slots(clients)
        # One that never came back gives way to the next, after a minute in which to do so.
        last = self._last[slots]
        is_free = seconds - last > np.where(last - self._first[slots] < SETTLED_AFTER, 60, _FORGOTTEN_AFTER)
        new = np.flatnonzero(is_free & (self._clients[slots] != clients))[::-1]
        self._clients[slots[new]], self._pairs[slots[new]] = clients[new], pairs[new].astype(np.uint16)
        self._first[slots[new]] = seconds[new]
        ours = self._clients[slots] == clients
        self._last[slots[ours]] = np.maximum(seconds[ours], self._first[slots[ours]])

    def forget_since(self, second: int) -> None:
        """Those first served from then on may be the attack's."""
        late = self._first >= second
        self._clients[late] = self._first[late] = self._last[late] = 0
        self._reviewed = 0

    def review(self, now: int) -> None:
        """Call it between steps, since it changes which packets are followed."""
        if not 0 <= now - self._reviewed < 5:
            self._reviewed = now
            self._favoured[:] = 0
            self._favoured[self._pairs[self._last > max(now - _FORGOTTEN_AFTER, 0)]] = 1

    def are_insistent(self, clients: Keys, now: int) -> Mask:
        """Counts these tries, and says whose clients have lately made many."""
        self._tries *= np.float32(np.exp(-abs(now - self._counted) / _TRIES_MEMORY))
        self._counted, slots = now, _slots(clients)
        self._tries += np.bincount(slots, minlength=_SLOTS)
        return self._tries[slots] > _MANY_TRIES


def _slots(clients: Keys) -> NDArray[np.int64]:
    return (clients & np.uint64(_SLOTS - 1)).view(np.int64)

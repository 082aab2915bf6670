"""The clients that were served before any trouble. A flood can neither join them nor push them out."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.clients.exchanges import Keys
from floodline_agent.clients.outcomes import Mask

SETTLED_AFTER = 3
"""Seconds for which a client must have been known. A flood's first packets come before its verdict."""

LONG_STEP = 30
"""Seconds, of the steps in which a file's calm stretches are taken."""

_SLOTS = 1 << 14
_FORGOTTEN_AFTER = 900
# A browser's tries come in bursts, which count for little. A bot's go on, and soon add up to many.
_BURST, _MANY_TRIES, _LATELY = 3, 12, 10


class Regulars:
    def __init__(self, favoured: NDArray[np.uint8]) -> None:
        """Keeps `favoured` up to date, for `Lanes`."""
        self._favoured = favoured
        self._clients = np.zeros(_SLOTS, np.uint64)
        self._pairs = np.zeros(_SLOTS, np.uint16)
        self._first, self._last = np.zeros(_SLOTS, np.uint32), np.zeros(_SLOTS, np.uint32)
        self._tries = np.zeros(_SLOTS, np.float32)
        self._answered = np.zeros(_SLOTS, np.uint32)
        self._counted = self._reviewed = self._step = 0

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

    def are_insistent(self, clients: Keys, tries: NDArray[np.int64], now: int) -> Mask:
        """Counts the tries that each client made in a second, and says which have lately made many."""
        self._step = abs(now - self._counted)
        self._tries *= np.float32(np.exp(-self._step / _LATELY))
        self._counted, slots = now, _slots(clients)
        np.add.at(self._tries, slots, np.minimum(tries, _BURST).astype(np.float32))
        return self._tries[slots] > _MANY_TRIES

    def were_let_in(self, clients: Keys, answered: Mask, now: int) -> tuple[Mask, Mask]:
        """Which clients have lately had an answer: without these answers, and with them."""
        # A client's own bits are added to the time, so that another in its slot is not taken for it.
        slots, stamps = _slots(clients), (clients >> np.uint64(32)).astype(np.uint32) + np.uint32(now % 2**31)
        # Where steps are long, one that never left must not seem to arrive in each.
        before = stamps - self._answered[slots] <= (LONG_STEP if self._step == LONG_STEP else _LATELY)
        self._answered[slots[answered]] = stamps[answered]
        return before, stamps - self._answered[slots] <= _LATELY


def _slots(clients: Keys) -> NDArray[np.int64]:
    return (clients & np.uint64(_SLOTS - 1)).view(np.int64)

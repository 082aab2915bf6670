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
FORGOTTEN_AFTER = 900
# A browser's tries come in bursts, which count for little. A bot's go on, and soon add up to many.
_BURST, _MANY_TRIES, _LATELY = 3, 12, 10
# A regular floods from this many tries in a second, if that is also this many times its own pace.
_FLOODING, _LEAP = 100, 10
# One that has been known for longer may well be a proxy, whose visitors share its fate.
_NEW_FOR = 600


class _Lately:
    """The clients that have lately met something."""

    def __init__(self) -> None:
        self._stamps = np.zeros(_SLOTS, np.uint32)

    def note(self, clients: Keys, met: Mask, now: int) -> tuple[Mask, Mask]:
        """Which are among them: without those that `met` it now, and with them."""
        # A client's own bits are added to the time, so that another in its slot is not taken for it.
        slots, stamps = _slots(clients), (clients >> np.uint64(32)).astype(np.uint32) + np.uint32(now % 2**31)
        before = stamps - self._stamps[slots] <= _LATELY
        self._stamps[slots[met]] = stamps[met]
        return before, stamps - self._stamps[slots] <= _LATELY


class Regulars:
    def __init__(self, favoured: NDArray[np.uint8]) -> None:
        """Keeps `favoured` up to date, for `Lanes`."""
        self._favoured = favoured
        self._clients = np.zeros(_SLOTS, np.uint64)
        self._pairs = np.zeros(_SLOTS, np.uint16)
        self._first, self._last = np.zeros(_SLOTS, np.uint32), np.zeros(_SLOTS, np.uint32)
        self._tries = np.zeros(_SLOTS, np.float32)
        # The most tries in one of its first seconds, if it was here as the watch began.
        self._pace = np.zeros(_SLOTS, np.float32)
        self._turned = np.zeros(_SLOTS, np.uint32)
        self.answered, self.stalled = _Lately(), _Lately()
        self._counted = self._reviewed = self._step = self._began = 0

    def known_by(self, clients: Keys, seconds: NDArray[np.int64]) -> Mask:
        slots = _slots(clients)
        known: Mask = (self._clients[slots] == clients) & (self._first[slots] <= seconds - SETTLED_AFTER)
        return known

    def note_served(
        self, clients: Keys, pairs: NDArray[np.uint32], seconds: NDArray[np.int64], tries: NDArray[np.int64]
    ) -> None:
        slots = _slots(clients)
        # One that never came back gives way to the next, after a minute in which to do so.
        last = self._last[slots]
        is_free = seconds - last > np.where(last - self._first[slots] < SETTLED_AFTER, 60, FORGOTTEN_AFTER)
        new = np.flatnonzero(is_free & (self._clients[slots] != clients))[::-1]
        self._clients[slots[new]], self._pairs[slots[new]] = clients[new], pairs[new].astype(np.uint16)
        self._first[slots[new]] = seconds[new]
        self._pace[slots[new]] = self._turned[slots[new]] = 0
        ours = self._clients[slots] == clients
        self._last[slots[ours]] = np.maximum(seconds[ours], self._first[slots[ours]])
        early = ours & (seconds - self._first[slots] < SETTLED_AFTER) & (seconds < (self._began or np.inf))
        np.maximum.at(self._pace, slots[early], tries[early].astype(np.float32))

    def have_turned(self, clients: Keys, tries: NDArray[np.int64], are_named: Mask, now: int) -> Mask:
        """Which of these regulars are new, and have lately flooded: an attacker may look around first."""
        slots = _slots(clients)
        floods = are_named | (tries >= np.maximum(_FLOODING, _LEAP * self._pace[slots]))
        self._turned[slots[floods & (self._first[slots] > now - _NEW_FOR)]] = now % 2**32
        return self._turned[slots] > max(now - FORGOTTEN_AFTER, 0)

    def forget_since(self, second: int) -> None:
        """Those first served from then on may be the attack's."""
        late = self._first >= second
        self._clients[late] = self._first[late] = self._last[late] = 0
        self._reviewed = 0

    def review(self, now: int) -> None:
        """Call it between steps, since it changes which packets are followed."""
        self._began = self._began or now + SETTLED_AFTER
        if not 0 <= now - self._reviewed < 5:
            self._reviewed = now
            self._favoured[:] = 0
            self._favoured[self._pairs[self._last > max(now - FORGOTTEN_AFTER, 0)]] = 1

    def are_insistent(self, clients: Keys, tries: NDArray[np.int64], now: int) -> Mask:
        """Counts the tries that each client made in a second, and says which have lately made many."""
        self._step = abs(now - self._counted)
        self._tries *= np.float32(np.exp(-self._step / _LATELY))
        self._counted, slots = now, _slots(clients)
        np.add.at(self._tries, slots, np.minimum(tries, _BURST).astype(np.float32))
        return self._tries[slots] > _MANY_TRIES


def _slots(clients: Keys) -> NDArray[np.int64]:
    return (clients & np.uint64(_SLOTS - 1)).view(np.int64)

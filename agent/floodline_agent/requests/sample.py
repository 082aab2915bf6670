"""A sample of a site's usual requests, in fixed memory, and what of the usual outlives a restart."""

from typing import Any, NamedTuple

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import TEXT_FIELDS, Requests
from floodline_agent.requests.traits import BARE_QUERY, HELD_SECONDS, Traits, traits_of
from floodline_agent.requests.usual import SAMPLE_SIZE, Profile, UsualRate
from floodline_common.times import MINUTE

# The start of a flood must not pass for the usual, so a profile leaves out the newest requests.
_TOO_NEW, _PROFILE_LASTS = 60, 20 * MINUTE
_SAVED_ROWS = 500


class SavedUsual(NamedTuple):
    rate: float = 0
    history: float = 0
    # Each has a time, a status, whether it was held open, and TEXT_FIELDS. None has a query's value.
    rows: tuple[tuple[Any, ...], ...] = ()

    @classmethod
    def checked(cls, saved: Any) -> "SavedUsual":
        """From JSON. Raises ValueError or TypeError."""
        rate, history, rows = saved
        rows = tuple((float(time), int(status), bool(held), *map(str, text)) for time, status, held, *text in rows)
        are_whole = all(0 <= row[1] < 1000 and len(row) == 3 + len(TEXT_FIELDS) for row in rows)
        if not (are_whole and 0 <= rate < 1e9 and 0 <= history < 1e12):
            raise ValueError("a site's usual is damaged")
        return cls(rate, history, rows[-_SAVED_ROWS:])


class Sample:
    """Rows are offered by their places in the block that is being judged."""

    def __init__(self, rate: UsualRate, proxies: Proxies, saved: SavedUsual) -> None:
        self._rate, self._proxies = rate, proxies
        self._chance = np.random.default_rng(0)
        self._block = _restored(saved)
        # The saved clients are those behind any trusted proxy already.
        self._rows = traits_of(self._block, Proxies())
        self._offered: list[tuple[int, int]] = []
        self._profile: Profile | None = None
        self._profile_until = range(0)

    def open(self, block: Requests) -> None:
        self._block = block

    def offer(self, start: int, stop: int) -> None:
        self._offered.append((start, stop))

    def close(self) -> None:
        self._take()
        del self._block

    def whole(self) -> Profile:
        return Profile(self._rows)

    def before(self, second: int, began: int, *, keep: bool) -> Profile:
        """The profile for `second`, of the time before a surge `began`. With `keep`, it is not renewed."""
        if self._profile is None or (second not in self._profile_until and not keep):
            self._take()
            history = self._rate.history
            self._profile = Profile(self._rows[np.abs(began - self._rows.time) > min(_TOO_NEW, 1 + history / 5)])
            self._profile_until = range(second, second + int(min(_PROFILE_LASTS, 1 + history / 10)))
        return self._profile

    def saved(self) -> SavedUsual:
        rows = self._rows[:: 1 + len(self._rows) // (_SAVED_ROWS + 1)]
        queries = (name and ("?x" if name == BARE_QUERY else f"?{name}") for name in rows.parameter.tolist())
        texts = {"forwarded": rows.claimed, "host": [""] * len(rows), "target": map(str.__add__, rows.path, queries)}
        columns = (texts[name] if name in texts else getattr(rows, name) for name in TEXT_FIELDS)
        numbers = rows.time.tolist(), rows.status.tolist(), rows.was_held.tolist()
        return SavedUsual(self._rate.rate, self._rate.history, tuple(zip(*numbers, *columns, strict=True)))

    def _take(self) -> None:
        if not self._offered:
            return
        starts, stops = np.array(self._offered).T
        self._offered.clear()
        counts = stops - starts
        places = np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())
        places = places[self._chance.random(len(places)) < self._rate.sampled_share][-SAMPLE_SIZE:]
        if len(places):
            self._rows = Traits.join([self._rows, traits_of(self._block[places], self._proxies)])[-SAMPLE_SIZE:]


def _restored(saved: SavedUsual) -> Requests:
    table = np.array(saved.rows, object).reshape(-1, 3 + len(TEXT_FIELDS))
    durations = HELD_SECONDS * table[:, 2].astype(np.float32)
    return Requests(table[:, 0].astype(np.float64), table[:, 1].astype(np.int16), durations, table[:, 3:])

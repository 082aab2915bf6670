"""Parts a busy window's new requests from the usual ones that go on beside them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from floodline_agent.requests.columns import Ids, Mask
from floodline_agent.requests.traits import Traits, among, tally
from floodline_agent.requests.usual import Profile

# A value with this share of the window is a sort of its own. The rarer ones together are one more.
_OWN_SORT = 0.02
# A sort is new from this many times its usual count.
_NEW_FACTOR = 2
# Whole pages of honest visitors come in bursts, so their many assets must be most of the window to count as new.
_RARE_ASSETS = 0.7
_COLUMNS = ("method_id", "path_id", "parameter_id", "agent_id", "referrer_id")


class BusySecond(NamedTuple):
    total: int
    # No more than a sample of them, where they are very many.
    rows: Traits


class _NewSorts:
    """Of the values in one column, those that the window has far more of than usual."""

    def __init__(self, column: str, rows: Traits, usual: Profile, usual_share: float) -> None:
        self._column = column
        ids, counts = tally(getattr(rows, column))
        shares = counts / len(rows)
        self._common = ids[shares >= _OWN_SORT]
        shares, usually = shares[shares >= _OWN_SORT], usual.share_of(column, self._common)
        self._new = self._common[shares >= _NEW_FACTOR * usual_share * usually]
        self._rare_are_new = 1 - shares.sum() >= max(_OWN_SORT, _NEW_FACTOR * usual_share * (1 - usually.sum()))

    def are_rare(self, rows: Traits) -> Mask:
        return ~among(getattr(rows, self._column), self._common)

    def holds(self, rows: Traits) -> Mask:
        new = among(getattr(rows, self._column), self._new)
        return new | self.are_rare(rows) if self._rare_are_new else new


class Surge:
    """The busy seconds of one site's window, oldest first."""

    def __init__(self, seconds: Sequence[BusySecond], usual: Profile, usual_rate: float | None) -> None:
        self.usual, self.usual_rate = usual, usual_rate
        self.counts = [second.total for second in seconds]
        self._window = rows = Traits.join([second.rows for second in seconds])
        total_rate = sum(self.counts) / len(seconds)
        usual_share = (usual_rate or 0) / total_rate if len(usual.rows) else 0
        self._sorts = {column: _NewSorts(column, rows, usual, usual_share) for column in _COLUMNS}
        self._is_new = self._of_new_sorts(rows)
        self.rows = rows[self._is_new]
        self.rate = total_rate * len(self.rows) / len(rows)
        self._suspects: tuple[Ids, Ids, bool, bool] | None = None

    def _of_new_sorts(self, rows: Traits) -> Mask:
        holds: Mask = np.logical_and.reduce([sorts.holds(rows) for sorts in self._sorts.values()])
        return holds

    def sent_by_bots(self, rows: Traits) -> Mask:
        """If the surge is a flood: which of these requests are part of it."""
        bots, innocent, with_rare_assets, through_regulars = self._suspects = self._suspects or self._find_suspects()
        visitors = self.usual.visitors(rows)
        alike = self._of_new_sorts(rows)
        if not with_rare_assets:
            alike &= ~self._rare_assets(rows)
        if through_regulars:
            return alike
        return (among(visitors, bots) | (alike & ~among(visitors, innocent))) & ~self.usual.are_regulars(visitors)

    def _rare_assets(self, rows: Traits) -> Mask:
        return rows.is_asset & self._sorts["path_id"].are_rare(rows)

    def _find_suspects(self) -> tuple[Ids, Ids, bool, bool]:
        """A bot sends mostly the new sorts of request. Where regulars do, they are proxies or have turned."""
        rare_assets = self._rare_assets(self._window)
        with_rare_assets = bool(rare_assets.mean() >= _RARE_ASSETS)
        alike = self._is_new if with_rare_assets else self._is_new & ~rare_assets
        visitors = self.usual.visitors(self._window)
        ids, counts = tally(visitors)
        is_bot = 2 * np.bincount(ids.searchsorted(visitors), alike, len(ids)) >= counts
        hidden = self.usual.are_regulars(visitors) | self.usual.from_mainstays(self._window)
        return ids[is_bot], ids[~is_bot], with_rare_assets, bool(3 * (hidden & alike).sum() > alike.sum())

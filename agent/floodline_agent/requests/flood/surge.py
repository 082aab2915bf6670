"""Parts a busy window's new requests from the usual ones that go on beside them."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from floodline_agent.requests.columns import Ids, Mask
from floodline_agent.requests.traits import Traits, among, distinct, paired, share, tally
from floodline_agent.requests.usual import Profile
from floodline_proto.reports import BUSY_REQUESTS

# A value with this share of the window is a sort of its own. The rarer ones together are one more.
_OWN_SORT = 0.02
# A sort is new from this many times its usual count.
_NEW_FACTOR = 2
# Whole pages of honest visitors come in bursts, so their many assets must be most of the window to count as new.
_RARE_ASSETS, _LEAST_OF_BOTS = 0.7, 0.25
# Bots that ask for this share of assets cannot be told from a crowd by them.
_MIXED_IN = 0.3
# Bots have this share of their requests' paths in common. A loner has that share, of at least so many requests.
_IN_COMMON, _OF_A_LONER, _FEWEST_OF_A_LONER = 0.7, 0.2, 5
# A surge is large from this rate: a little under 100, since it is an estimate.
_LARGE = 85
# Repeats a second of one path by one client, and requests a second by one.
_SELDOM, _FEW_CALLS = 0.08, 3
_NEW_URLS = 0.9
_COLUMNS = ("method_id", "path_id", "parameter_id", "agent_id", "referrer_id")


class BusySecond(NamedTuple):
    total: int
    # No more than a sample of them, where they are very many.
    rows: Traits


class _Suspects(NamedTuple):
    bots: Ids
    innocent: Ids
    # Whether the flood is one of many different assets, and whether it comes from the site's regulars.
    with_rare_assets: bool
    through_regulars: bool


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

    @cached_property
    def visitors(self) -> Ids:
        return self.usual.visitors(self.rows)

    @cached_property
    def clients(self) -> int:
        return distinct(self.visitors)

    @cached_property
    def asked(self) -> int:
        """Each client's paths, added up."""
        return distinct(paired(self.visitors, self.rows.path_id))

    @property
    def is_large(self) -> bool:
        """The first second is only part of one."""
        whole = self.counts[1:] or self.counts
        return self.rate * sum(whole) / len(whole) >= _LARGE * sum(self.counts) / len(self.counts)

    @property
    def repeat_rate(self) -> float:
        """How often a second a client asks again for what it has had."""
        return (len(self.rows) / self.asked - 1) / (int(self.rows.time[-1]) + 1 - int(self.rows.time[0]))

    @property
    def is_asked_once(self) -> bool:
        """Whether each client asks for a few things and leaves, as those do that a clock or a message has woken."""
        return self.repeat_rate < _SELDOM and self.rate < _FEW_CALLS * self.clients

    @property
    def is_each_new(self) -> bool:
        """Whether hardly a URL is asked for twice under one user agent."""
        return distinct(paired(self.rows.agent_id, self.rows.url_id)) > _NEW_URLS * len(self.rows)

    def _of_new_sorts(self, rows: Traits) -> Mask:
        holds: Mask = np.logical_and.reduce([sorts.holds(rows) for sorts in self._sorts.values()])
        return holds

    def sent_by_bots(self, rows: Traits) -> Mask:
        """If the surge is a flood: which of these requests are part of it."""
        suspects, visitors = self._suspects, self.usual.visitors(rows)
        alike = self._of_new_sorts(rows)
        if not suspects.with_rare_assets:
            alike &= ~self._rare_assets(rows)
        if suspects.through_regulars:
            return alike
        by_bots = among(visitors, suspects.bots) | (alike & ~among(visitors, suspects.innocent))
        return by_bots & ~self.usual.are_regulars(visitors)

    def _rare_assets(self, rows: Traits) -> Mask:
        return rows.is_asset & self._sorts["path_id"].are_rare(rows)

    @cached_property
    def _suspects(self) -> _Suspects:
        """A bot sends mostly the new sorts of request. Where regulars do, they are proxies or have turned."""
        rare_assets = self._rare_assets(self._window)
        visitors = self.usual.visitors(self._window)
        ids, counts = tally(visitors)
        places = ids.searchsorted(visitors)
        alike = self._is_new & ~rare_assets
        is_bot = 2 * np.bincount(places, alike, len(ids)) >= counts
        # If next to nobody is left without them, the flood is of whole pages.
        are_too_few = counts[is_bot].sum() < _LEAST_OF_BOTS * len(self.rows)
        if with_rare_assets := bool(share(rare_assets) >= _RARE_ASSETS or are_too_few):
            alike = self._is_new
            is_bot = 2 * np.bincount(places, alike, len(ids)) >= counts
        hidden = self.usual.are_regulars(visitors) | self.usual.from_mainstays(self._window)
        is_bot &= ~self._crowd_beside(places, counts, is_bot)
        is_bot &= ~self._loners(places, counts, is_bot)
        return _Suspects(ids[is_bot], ids[~is_bot], with_rare_assets, bool(3 * (hidden & alike).sum() > alike.sum()))

    def _loners(self, places: Ids, counts: Ids, is_bot: Mask) -> Mask:
        """A scan or a script may run during a flood. The bots ask for the same paths, and it for its own."""
        own = is_bot[places]
        senders, paths = places[own], paired(self._window.method_id, self._window.path_id)[own]
        ids, askers = tally(paths[np.unique(paired(senders, paths), return_index=True)[1]])
        of_row = ids.searchsorted(paths)
        is_shared = (askers[of_row] > 1) | (of_row == np.bincount(of_row, minlength=1).argmax())
        are_apart: Mask = np.bincount(senders, is_shared, len(counts)) < _OF_A_LONER * counts
        return are_apart & (counts >= _FEWEST_OF_A_LONER) & (share(is_shared) >= _IN_COMMON)

    def _crowd_beside(self, places: Ids, counts: Ids, is_bot: Mask) -> Mask:
        """A flood may come during a crowd, which is as new. Its visitors fetch their pages' assets, each once."""
        rows = self._window
        is_led = rows.is_asset & ~rows.has_no_referrer & (rows.referrer_id != 0)
        firsts = np.unique(paired(places, rows.url_id)[is_led], return_index=True)[1]
        load_pages: Mask = 2 * np.bincount(places[is_led][firsts], minlength=len(counts)) >= counts
        others = (is_bot & ~load_pages)[places]
        are_a_flood = others.sum() >= BUSY_REQUESTS * len(self.counts) and share(rows.is_asset[others]) < _MIXED_IN
        return load_pages & are_a_flood

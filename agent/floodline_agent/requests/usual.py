"""A site's usual requests: their rate, and what a sample of them says."""

import re
from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.clients import address_in
from floodline_agent.requests.columns import Ids, Mask
from floodline_agent.requests.traits import (
    APP,
    BROWSER,
    CRAWLER,
    TOOL,
    Traits,
    among,
    distinct,
    gave_up,
    look_up,
    paired,
    share,
    tally,
)
from floodline_common.times import HOUR
from floodline_proto.reports import BUSY_REQUESTS

SAMPLE_SIZE = 2000
BUSY_FACTOR = 2.5
"""A second is busy from BUSY_REQUESTS more than this many times the usual."""
SHORTEST_HISTORY = 2

_MEMORY, _SAMPLE_MEMORY = HOUR, 6 * HOUR
# A gap may be a stopped server or a missing file, so it never counts for more than this.
_LONGEST_GAP = 60
_FEWEST_ROWS = 5
# So few addresses are proxies, or the servers that an API is for. So is a busy one with many user agents.
FEW_ADDRESSES = 8
_PROXY_AGENTS, _PROXY_SHARE, _PROXY_SERVED, _PROXY_TOP_AGENT = 10, 0.2, 0.7, 0.7
_AGENTS_OF_ONE = 1.3
# A path is a long poll if so many of its requests, and this share, are held open, while few others are.
_FEWEST_HELD, _HELD_SHARE, _OTHERS_HELD = 3, 0.15, 0.05
_LONG_POLL = re.compile(r"long-?poll|socket\.io/|sockjs|signalr|cometd|event-?stream|/(?:poll|sse)/?$", re.I).search


class UsualRate:
    def __init__(self, since: int, rate: float = 0, history: float = 0) -> None:
        self.rate, self.history = rate, history
        self._latest = since - 1

    @property
    def busy_from(self) -> float:
        return BUSY_REQUESTS + BUSY_FACTOR * self.rate

    def learn(self, first: int, last: int, count: int) -> None:
        """The requests of these seconds. Those since the last that was learnt or passed over had none."""
        gap = first - self._latest
        if gap > 0 or gap < -_LONGEST_GAP:
            self._latest = last
        elapsed = min(max(gap, 0), _LONGEST_GAP) + last - first
        self.history += elapsed
        self.rate += (count - self.rate * elapsed) / min(self.history or 1, _MEMORY)

    def learn_silence(self, until: int) -> None:
        if until - self._latest > 1:
            self.learn(until - 1, until - 1, 0)

    def pass_over(self, second: int) -> None:
        """This second is not to become the usual. The silence before it is."""
        self.learn_silence(second)
        self._latest = max(second, self._latest)

    @property
    def known(self) -> float | None:
        return self.rate if self.history >= SHORTEST_HISTORY else None

    @property
    def sampled_share(self) -> float:
        """What share of new requests keeps the sample as long as the history."""
        return min(1, SAMPLE_SIZE / max(self.rate * min(self.history, _SAMPLE_MEMORY), 1))


class Profile:
    """What the sample says of the site, as it was before some time."""

    def __init__(self, rows: Traits) -> None:
        self.rows = rows if len(rows) >= _FEWEST_ROWS else rows[:0]
        self._tallies: dict[str, tuple[Ids, NDArray[np.float64]]] = {}

    def share_of(self, column: str, ids: Ids) -> NDArray[np.float64]:
        if column not in self._tallies:
            known, counts = tally(getattr(self.rows, column))
            self._tallies[column] = known, counts / max(len(self.rows), 1)
        return look_up(ids, *self._tallies[column])

    @cached_property
    def asset_share(self) -> float:
        return share(self.rows.is_asset)

    @cached_property
    def no_referrer_share(self) -> float:
        return share(self.rows.has_no_referrer)

    @cached_property
    def is_direct(self) -> bool:
        """Whether most addresses are seen to be one visitor's."""
        rows, clients = self.rows, distinct(self.rows.client_id)
        is_logged = clients > FEW_ADDRESSES and bool(rows.agent_id.any())
        return is_logged and distinct(paired(rows.client_id, rows.agent_id)) < _AGENTS_OF_ONE * clients

    def are_for_pages(self, rows: Traits) -> Mask:
        """Which ask for the front page, or for what browsers are served. No app would."""
        for_pages: Mask = among(rows.path_id, self._browsed) | (rows.path_id == hash("/"))
        return for_pages

    def are_own_calls(self, rows: Traits) -> Mask:
        """Which are what the same program has been served before."""
        return among(paired(rows.agent_id, rows.path_id), self._calls)

    def forwarded(self, rows: Traits) -> Mask:
        """Which came through a proxy that names its clients, though it is not trusted. Bots send such names too."""
        claims: Mask = rows.claimed_id != 0
        if not claims.any() or 2 * np.count_nonzero(self.rows.claimed_id) >= len(self.rows):
            return claims
        return claims & (self.share_of("client_id", rows.client_id) > 0)

    def from_mainstays(self, rows: Traits) -> Mask:
        """Which came from the few addresses that most of the site's requests always do, on nobody's named behalf."""
        return among(rows.client_id, self._mainstays) & ~rows.claimed_id.astype(np.bool_)

    def visitors(self, rows: Traits) -> Ids:
        """The best guess at who sent each. Good enough to count by, and never to block by."""
        by_address = np.where(self.forwarded(rows), rows.claimed_id, rows.client_id)
        return np.where(self.from_mainstays(rows), paired(rows.client_id, rows.agent_id), by_address)

    def fronts(self) -> list[str]:
        """The few addresses that most requests come from, on behalf of many."""
        rows = self.rows
        fronted = rows[self.forwarded(rows) | self.from_mainstays(rows)]
        addresses = [client for client, _ in Counter(fronted.client.tolist()).most_common() if address_in(client)]
        are_many = len(tally(self.visitors(fronted))[0]) >= _PROXY_AGENTS * min(len(addresses), FEW_ADDRESSES)
        return addresses if are_many and 2 * len(fronted) > len(rows) else []

    def are_regulars(self, visitors: Ids) -> Mask:
        return among(visitors, self._regulars)

    def are_turned_away(self, rows: Traits) -> Mask:
        """Which met a rate limit that is doing its work: on crawlers, or on strangers who ask for what nobody does."""
        is_429 = rows.status == 429
        limited: Mask = (is_429 | (rows.status == 503)) & (rows.agent_kind == CRAWLER)
        if len(self.rows) and is_429.any():
            is_strange = ~among(self.visitors(rows), self._served) & (self.share_of("path_id", rows.path_id) == 0)
            limited |= is_429 & is_strange
        return limited

    def are_long_polls(self, rows: Traits) -> Mask:
        """Which were only held open, or closed by their client, as is usual for their path."""
        polls: Mask = (rows.status < 400) | gave_up(rows.status)
        if polls.any():
            by_name = np.array([_LONG_POLL(path) is not None for path in rows.path.tolist()])
            polls &= by_name | among(rows.path_id, self._held_open)
        return polls

    @cached_property
    def _held_open(self) -> Ids:
        """By the older half of the sample, so that an outage does not excuse itself."""
        rows = self.rows[: len(self.rows) // 2]
        paths, counts = tally(rows.path_id)
        held = np.bincount(paths.searchsorted(rows.path_id), rows.was_held, len(paths))
        polls: Ids = paths[(held >= np.maximum(_FEWEST_HELD, _HELD_SHARE * counts)) & (paths != hash("/"))]
        others = rows.was_held[~among(rows.path_id, polls) & ~rows.is_asset]
        return polls if len(others) >= _FEWEST_HELD and share(others) < _OTHERS_HELD else polls[:0]

    @cached_property
    def _browsed(self) -> Ids:
        return tally(self.rows.path_id[(self.rows.agent_kind == BROWSER) & (self.rows.status < 400)])[0]

    @cached_property
    def _calls(self) -> Ids:
        rows = self.rows
        by_programs = ((rows.agent_kind == APP) | (rows.agent_kind == TOOL)) & (rows.status < 400)
        return tally(paired(rows.agent_id, rows.path_id)[by_programs & ~self.are_for_pages(rows)])[0]

    @cached_property
    def _served(self) -> Ids:
        return tally(self.visitors(self.rows)[self.rows.status < 400])[0]

    @cached_property
    def _regulars(self) -> Ids:
        return tally(self.visitors(self.rows))[0]

    @cached_property
    def _mainstays(self) -> Ids:
        """A scanner can fill the sample too, but it is mostly refused, and has one user agent or never the same."""
        rows = self.rows
        clients, counts = tally(rows.client_id)
        served = np.bincount(clients.searchsorted(rows.client_id), rows.status < 400, len(clients)) / counts
        if len(clients) <= FEW_ADDRESSES:
            return clients[served >= 0.5]
        large = clients[(counts >= _PROXY_SHARE * len(rows)) & (served >= _PROXY_SERVED)]
        return large[np.array([_is_mixed(rows.agent_id[rows.client_id == one]) for one in large.tolist()], np.bool_)]


def _is_mixed(agents: Ids) -> bool:
    counts = tally(agents)[1]
    return len(counts) >= _PROXY_AGENTS and bool(counts.max() < _PROXY_TOP_AGENT * len(agents))

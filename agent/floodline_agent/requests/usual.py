"""A site's usual requests: their rate, and a sample of them."""

from collections import Counter
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.clients import address_in
from floodline_agent.requests.columns import Ids, Mask
from floodline_agent.requests.traits import CRAWLER, Traits, among, look_up, paired, tally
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


class UsualRate:
    def __init__(self, since: int) -> None:
        self.rate = self.history = 0.0
        self.busy_from = float(BUSY_REQUESTS)
        self._latest = since - 1

    def learn(self, second: int, count: int, memory: float = _MEMORY) -> None:
        """The seconds since the last that was learnt or passed over had no requests."""
        elapsed = second - self._latest
        if elapsed > 0 or elapsed < -_LONGEST_GAP:
            self._latest = second
        # Comparisons, not min and max: this runs for each second of a long file.
        elapsed = 0 if elapsed < 0 else elapsed if elapsed < _LONGEST_GAP else _LONGEST_GAP
        self.history += elapsed
        self.rate += (count - self.rate * elapsed) / ((self.history or 1) if self.history < memory else memory)
        self.busy_from = BUSY_REQUESTS + BUSY_FACTOR * self.rate

    def pass_over(self, second: int) -> None:
        """This second is not to become the usual. The silence before it is."""
        if second - self._latest > 1:
            self.learn(second - 1, 0)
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
        return float(self.rows.is_asset.mean()) if len(self.rows) else 0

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
        limited: Mask = np.isin(rows.status, (429, 503)) & (rows.agent_kind == CRAWLER)
        if len(self.rows):
            is_strange = ~among(self.visitors(rows), self._served) & (self.share_of("path_id", rows.path_id) == 0)
            limited |= (rows.status == 429) & is_strange
        return limited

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

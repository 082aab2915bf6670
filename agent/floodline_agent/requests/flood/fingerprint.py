"""One flood from its start until now, in fixed memory, and its description."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from floodline_agent.requests.clients import Proxies, address_in, is_cdn, is_inside
from floodline_agent.requests.flood.features import cache_busting
from floodline_agent.requests.flood.names import common_agents, common_paths, matching
from floodline_agent.requests.flood.rules import match_requests
from floodline_agent.requests.traits import Traits
from floodline_agent.requests.usual import FEW_ADDRESSES, Profile
from floodline_proto.v1.packets_pb2 import Share
from floodline_proto.v1.requests_pb2 import RequestFingerprint, RequestMatch

MOST_CLIENTS = 20_000
MOST_LISTED = 1000
"""Clients that are counted, and that a rule names."""

_SAMPLE_SIZE, _SHOWN = 2000, 10
# One or two requests like the flood's may be an honest visitor's.
_FEWEST_TO_LIST = 3


class FloodRecord:
    def __init__(self, site: str, since: float, proxies: Proxies) -> None:
        self.site, self.since = site, since
        self._proxies = proxies
        self._requests = 0.0
        self._chance = np.random.default_rng(0)
        self._sample: Traits | None = None
        self._clients: Counter[str] = Counter()
        self._seen = 0

    def add(self, rows: Traits, stands_for: float) -> None:
        """`rows` may be a sample of `stands_for` requests."""
        self._requests += stands_for
        self._seen += len(rows)
        self._clients.update(rows.client.tolist())
        if len(self._clients) > MOST_CLIENTS:
            self._clients = Counter(dict(self._clients.most_common(MOST_CLIENTS // 2)))
        # Later requests crowd out earlier ones, so that the rule follows a flood that changes.
        sample = rows if self._sample is None else Traits.join([self._sample, rows])
        if len(sample) > _SAMPLE_SIZE:
            sample = sample[np.sort(self._chance.permutation(len(sample))[:_SAMPLE_SIZE])]
        self._sample = sample

    def describe(self, usual: Profile) -> RequestFingerprint | None:
        if not (rows := self._sample):
            return None
        proxies, relays = self._in_front(rows, usual)
        clients = Counter({one: count for one, count in self._clients.items() if one not in proxies})
        sizes = [int(size) for size in rows.size.tolist() if size.isdecimal()]
        matches = match_requests(self.site, rows, usual.rows), self._match_clients(clients, relays, usual)
        return RequestFingerprint(
            requests=round(self._requests),
            paths=_shares(common_paths(rows.path), len(rows)),
            clients=[one for one in _shares(clients, self._seen) if address_in(one.name)],
            user_agents=_shares(common_agents(rows.agent), len(rows)),
            methods=_shares(Counter(one for one in rows.method.tolist() if one.isalpha()), len(rows)),
            statuses=_shares(Counter(map(str, rows.status.tolist())), len(rows)),
            client_count=len(clients),
            cache_busting=cache_busting(rows.path_id, rows.url_id),
            answer_size=sum(sizes) / max(len(sizes), 1),
            proxies=[one for one in sorted(proxies | relays) if address_in(one)][:_SHOWN],
            trusted_proxies=map(str, self._proxies.trusted if rows.is_relayed.any() else ()),
            matches=filter(None, matches),
        )

    def _in_front(self, rows: Traits, usual: Profile) -> tuple[set[str], set[str]]:
        """The addresses that are proxies, and those that may be: a few bots can claim to forward for others too."""
        proxies = set(rows.client[usual.forwarded(rows) | usual.from_mainstays(rows)].tolist())
        proxies.update(one for one in set(rows.client.tolist()) if self._proxies.is_trusted(one) or is_cdn(one))
        relays = set(rows.client[rows.claimed_id != 0].tolist())
        if not len(usual.rows) and len(self._clients) <= FEW_ADDRESSES:
            relays.update(filter(is_inside, self._clients))
        return proxies, relays if len(relays) <= FEW_ADDRESSES else set()

    def _match_clients(self, clients: Counter[str], relays: set[str], usual: Profile) -> RequestMatch | None:
        spared = relays | set(usual.rows.client.tolist())
        heavy = [one for one, count in clients.most_common(MOST_LISTED) if count >= _FEWEST_TO_LIST]
        listed = [one for one in heavy if one not in spared and address_in(one)]
        if not listed:
            return None
        match = RequestMatch(clients=listed, attack_share=sum(clients[one] for one in listed) / self._seen)
        if len(usual.rows):
            match.normal_share = matching(usual.rows.client, listed).mean()
        return match


def _shares(counts: Counter[str], total: int) -> Iterable[Share]:
    return [Share(name=name, share=count / total) for name, count in counts.most_common(_SHOWN)]

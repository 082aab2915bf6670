"""One flood from its start until now, in fixed memory, and its description."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from floodline_agent.requests.clients import Proxies, address_in, is_cdn, is_inside, neighbourhood
from floodline_agent.requests.flood.features import cache_busting
from floodline_agent.requests.flood.names import common_agents, common_paths, matching
from floodline_agent.requests.flood.rules import match_requests
from floodline_agent.requests.traits import Traits, paired, tally
from floodline_agent.requests.usual import FEW_ADDRESSES, Profile
from floodline_proto.v1.packets_pb2 import Share
from floodline_proto.v1.requests_pb2 import RequestFingerprint, RequestMatch

MOST_CLIENTS = 20_000
MOST_LISTED = 1000
"""Clients that are counted, and that a rule names."""

_SAMPLE_SIZE, _SHOWN = 2000, 10
# One or two requests like the flood's may be an honest visitor's, and so may far fewer than the bots send.
_FEWEST_TO_LIST, _OF_THE_MEAN = 3, 0.2
# So many balancers may stand inside a network, and so many outside it.
_MOST_INSIDE, _MOST_OUTSIDE = 32, 2
_SHARED = 0.7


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
        least = _OF_THE_MEAN * clients.total() / max(len(clients), 1)
        clients = Counter({one: count for one, count in clients.items() if count >= least})
        # Where proxies are many, the sample lacks some of them.
        seen = set(rows.client.tolist()) if proxies or relays else clients
        listable = Counter({one: count for one, count in clients.items() if one in seen and one not in relays})
        sizes = [int(size) for size in rows.size.tolist() if size.isdecimal()]
        matches = match_requests(self.site, rows, usual.rows), self._match_clients(listable, usual)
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
        if len(relays) > FEW_ADDRESSES:
            relays = set(filter(is_inside, relays)) if len(relays) <= _MOST_INSIDE else set()
        return proxies, relays | self._unannounced(rows, usual) | _neighbours_of_the_usual(rows, usual.rows)

    def _unannounced(self, rows: Traits, usual: Profile) -> set[str]:
        """A proxy need not name its clients. It shows by where it stands, and by their many user agents."""
        count, has_history = len(self._clients), len(usual.rows) > 0
        are_mixed = len(tally(paired(rows.client_id, rows.agent_id))[0]) >= 2 * count
        if are_mixed and count <= _MOST_OUTSIDE and not has_history:
            return set(self._clients)
        if (are_mixed and count <= _MOST_INSIDE) or (count <= FEW_ADDRESSES and not has_history):
            return set(filter(is_inside, self._clients))
        return set()

    def _match_clients(self, clients: Counter[str], usual: Profile) -> RequestMatch | None:
        spared = set(usual.rows.client.tolist())
        heavy = [one for one, count in clients.most_common(MOST_LISTED) if count >= _FEWEST_TO_LIST]
        listed = [one for one in heavy if one not in spared and address_in(one)]
        if not listed:
            return None
        match = RequestMatch(clients=listed, attack_share=sum(clients[one] for one in listed) / self._seen)
        if len(usual.rows):
            match.normal_share = matching(usual.rows.client, listed).mean()
        return match


def _neighbours_of_the_usual(flood: Traits, usual: Traits) -> set[str]:
    """Where the flood and the usual visitors come from the same networks, those are a CDN's."""
    # A flood that grew slowly is among the usual requests itself.
    paths, per_path = tally(flood.path_id)
    others = usual[usual.path_id != paths[per_path.argmax()]]
    floods, usuals = Counter(flood.client.tolist()), Counter(others.client.tolist())
    around = {client: neighbourhood(client) for client in floods | usuals}
    shared = ({around[one] for one in floods} & {around[one] for one in usuals}) - {b""}
    for counts in (floods, usuals):
        if sum(count for one, count in counts.items() if around[one] in shared) <= _SHARED * counts.total():
            return set()
    return set() if flood.is_relayed.any() else set(floods)


def _shares(counts: Counter[str], total: int) -> Iterable[Share]:
    return [Share(name=name, share=count / total) for name, count in counts.most_common(_SHOWN)]

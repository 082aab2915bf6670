"""The core of the requests witness: one host's requests in, conditions out. It does no I/O and reads no clock."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import Requests
from floodline_agent.requests.flood.verdict import Scorer
from floodline_agent.requests.saved import SavedUsual
from floodline_agent.requests.site import Crowd, Site
from floodline_common.times import HOUR
from floodline_proto.conditions import REQUESTS
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.requests_pb2 import RequestEvidence, RequestFlood

MAX_SITES = 16
"""Hosts that are judged each by itself. The others, and those that a client makes up, are judged as one."""
MOST_CROWDS = 1000

_SERVED_TO_BE_A_SITE, _MOST_CANDIDATES = 10, 1000
_NO_USUAL = SavedUsual()
_HOST = re.compile(r"([a-z\d][a-z\d.-]{0,100}?)\.?(?::\d+)?")


class RequestWitness:
    """Holds requests, in any order, until it is told that their time is over."""

    def __init__(self, score: Scorer, proxies: Proxies, watching_since: float | None = None) -> None:
        """A running agent knows since when it has watched, so an empty log is a history too."""
        self._score, self._proxies = score, proxies
        self._is_live, self._since = watching_since is not None, watching_since or math.inf
        self._waiting: list[Requests] = []
        self._sites: dict[str, Site] = {}
        self._candidates: Counter[str] = Counter()
        self._last_count = (0, 0)
        self.crowds: list[Crowd] = []

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting))

    def add(self, requests: Requests) -> None:
        if self._proxies.allowed:
            requests = requests[
                ~np.array(self._proxies.are_allowed(requests.field("client"), requests.field("forwarded")))
            ]
        if len(requests):
            self._waiting.append(requests)

    def judge_older_half(self) -> list[Condition]:
        """Makes room. What is left may yet be joined by lines that come out of order."""
        if not self._waiting:
            return []
        times = np.concatenate([requests.time for requests in self._waiting])
        middle = math.floor(np.median(times))
        return self.judge(middle if 4 * (times < middle).sum() >= len(times) else middle + 1)

    def judge(self, until: float = math.inf) -> list[Condition]:
        """The conditions, in order of time. The caller says for whom they speak."""
        if not (over := self._take_before(until)):
            return []
        requests = Requests.join(over).in_order()
        if requests.time[0] < self._since:
            self._since = math.floor(requests.time[0])
        conditions: list[Condition] = []
        floods: dict[int, list[RequestFlood]] = defaultdict(list)
        for site, own in self._by_site(requests):
            site.feed(own)
            conditions += site.visitors.take()
            for second, flood in site.floods.items():
                floods[second].append(flood)
            self.crowds = [*self.crowds, *site.crowds][-MOST_CROWDS:]
            site.floods, site.crowds = {}, []
        return sorted([*self._rates(requests, floods), *conditions], key=lambda condition: condition.start)

    def openings(self) -> list[Crowd]:
        """The floods to take back: a file began with them, and they went on."""
        return [site.opening for site in self._sites.values() if site.opening]

    def fronts(self) -> list[str]:
        """The addresses that stand for many of the usual visitors, and are not trusted."""
        return list(dict.fromkeys(front for site in self._sites.values() for front in site.sample.whole().fronts()))

    def saved(self) -> dict[str, SavedUsual]:
        return {name: site.saved() for name, site in self._sites.items()}

    def resume(self, saved: Mapping[str, SavedUsual]) -> None:
        """Takes up what a running agent saved, before any request is added."""
        for name in list(saved)[:MAX_SITES]:
            self._open(name, saved[name])

    def _take_before(self, until: float) -> list[Requests]:
        """Copying their text is what costs, so a block is cut only if it must be."""
        over, blocks, self._waiting = [], self._waiting, []
        for block in blocks:
            is_over = block.time < until
            if is_over.all():
                over.append(block)
            elif is_over.any():
                over.append(block[is_over])
                self._waiting.append(block[~is_over])
            else:
                self._waiting.append(block)
        return over

    def _by_site(self, requests: Requests) -> Iterator[tuple[Site, Requests]]:
        hosts = requests.field("host")
        names = {host: _site_name(host) for host in dict.fromkeys(hosts)}
        if set(names.values()) - self._sites.keys() - {""}:
            served = Counter(np.array(hosts, object)[requests.status < 400].tolist())
            self._admit([(names[host], count) for host, count in served.most_common(_MOST_CANDIDATES)], requests)
        names = {host: name if name in self._sites else "" for host, name in names.items()}
        distinct = list(dict.fromkeys(names.values()))
        if "" in distinct and "" not in self._sites:
            self._open("")
        if len(distinct) == 1:
            yield self._sites[distinct[0]], requests
            return
        numbers = {host: distinct.index(name) for host, name in names.items()}
        of_row = np.fromiter(map(numbers.__getitem__, hosts), np.int8, len(hosts))
        for number, name in enumerate(distinct):
            yield self._sites[name], requests[np.flatnonzero(of_row == number)]

    def _admit(self, served: Sequence[tuple[str, int]], requests: Requests) -> None:
        """The first few hosts are sites at once, so that their history is whole. Later ones must first be served."""
        for name, count in served:
            if not name or name in self._sites:
                continue
            self._candidates[name] += count
            if len(self._sites) >= MAX_SITES // 4 and self._candidates[name] < _SERVED_TO_BE_A_SITE:
                continue
            idlest = min(self._sites.values(), key=lambda site: site.latest, default=None)
            if idlest and len(self._sites) >= MAX_SITES and requests.time[0] - idlest.latest > HOUR:
                del self._sites[idlest.name]
            if len(self._sites) < MAX_SITES:
                self._open(name)
        if len(self._candidates) > _MOST_CANDIDATES:
            self._candidates.clear()

    def _open(self, name: str, saved: SavedUsual = _NO_USUAL) -> None:
        self._sites[name] = Site(name, int(self._since), self._score, self._proxies, saved, is_live=self._is_live)

    def _rates(self, requests: Requests, floods: dict[int, list[RequestFlood]]) -> Iterator[Condition]:
        """A condition for each second of a flood, and one for each quiet period's other seconds."""
        seconds, counts = np.unique(requests.time.astype(np.int64), return_counts=True)
        lines = counts.copy()
        if seconds[0] == self._last_count[0]:
            counts[0] += self._last_count[1]
        self._last_count = seconds[-1], counts[-1]
        spans = np.where(np.isin(seconds, list(floods)), -seconds, seconds // QUIET_PERIOD)
        starts = list({flood.since for own in floods.values() for flood in own})
        firsts = np.flatnonzero((np.diff(spans, prepend=0) != 0) | np.isin(seconds, starts))
        lasts = np.append(firsts[1:], len(seconds)) - 1
        columns = (
            seconds[firsts],
            seconds[lasts] + 1,
            np.add.reduceat(lines, firsts),
            np.maximum.reduceat(counts, firsts),
        )
        for start, end, total, peak in zip(*(column.tolist() for column in columns), strict=True):
            evidence = RequestEvidence(requests_per_second=peak, floods=floods.get(start))
            yield Condition(witness=REQUESTS, start=start, end=end, lines=total, requests=evidence)


def _site_name(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return found[1] if found else ""

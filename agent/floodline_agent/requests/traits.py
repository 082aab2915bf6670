"""What tells one request from another, worked out only for busy seconds and for the sample of usual requests."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import ABSENT, Columns, Ids, Mask, Requests, Texts

T = TypeVar("T")

LONGEST_TEXT = 256
"""Of a path or a user agent. A longer one is cut, and ends in *."""

NO_QUERY, BARE_QUERY = "", "?"
BROWSER, CRAWLER, TOOL, APP, UNLOGGED = range(5)
"""A tool is what anybody can write a flood with. An app has a name of its own."""
HELD_SECONDS = 10

_ASSETS = ("css", "js", "mjs", "png", "jpg", "jpeg", "gif", "svg", "ico", "webp", "avif", "woff", "woff2", "ttf", "otf")
_ASSET_ENDINGS = frozenset((*_ASSETS, "eot", "map", "mp4", "webm", "ts", "m4s"))
_CRAWLER = re.compile(r"bot|spider|crawl|https?:|fetch|proxy|preview", re.I).search
_TOOL = re.compile(
    r"^-$|curl|wget|python|go-http|java|perl|php|ruby|node|axios|bench|wrk|hey|siege|k6|vegeta|fasthttp|httpclient"
    r"|jmeter|locust|gatling|scrapy|postman|reqwest|undici|h2load|httperf",
    re.I,
).search
_ORIGIN = re.compile(r"\w+://[^/?]*")
_LONGEST_PARAMETER = 32


@dataclass
class Traits(Columns):
    client: Texts
    # Whom an untrusted client says it forwards for, if anybody.
    claimed: Texts
    method: Texts
    path: Texts
    # NO_QUERY, BARE_QUERY, or the query up to its first "=". Never a value.
    parameter: Texts
    agent: Texts
    # Only the site that it names.
    referrer: Texts
    size: Texts
    # Equal texts have equal numbers, which are only ever compared. The empty text is 0.
    client_id: Ids
    claimed_id: Ids
    method_id: Ids
    path_id: Ids
    folder_id: Ids
    parameter_id: Ids
    url_id: Ids
    agent_id: Ids
    referrer_id: Ids
    path_length: NDArray[np.int16]
    agent_kind: NDArray[np.int8]
    is_asset: Mask
    # Its client is the one that a trusted proxy named.
    is_relayed: Mask
    # It took very long, or its client hung up first.
    was_held: Mask

    @property
    def has_no_referrer(self) -> Mask:
        absent: Mask = self.referrer_id == hash(ABSENT)
        return absent


def traits_of(requests: Requests, proxies: Proxies) -> Traits:
    peers, count = requests.field("client"), len(requests)
    clients, claimed = proxies.senders(peers, requests.field("forwarded"))
    urls = requests.field("target")
    paths, parameters, folders, are_assets = zip(*_each(_parts_of, urls), strict=True) if count else [()] * 4
    agents, kinds = zip(*_each(_agent_of, requests.field("agent")), strict=True) if count else [()] * 2
    methods, referrers = _each(_short, requests.field("method")), _each(_site_of, requests.field("referrer"))
    texts = clients, claimed, methods, paths, parameters, agents, referrers, _each(_short, requests.field("size"))
    numbered = clients, claimed, methods, paths, folders, parameters, urls, agents, referrers
    columns: list[NDArray[Any]] = [
        requests.time.copy(),
        requests.status.copy(),
        *(np.fromiter(column, object, count) for column in texts),
        *(np.fromiter(map(hash, column), np.int64, count) for column in numbered),
        np.fromiter(map(len, paths), np.int16, count),
        np.array(kinds, np.int8),
        np.array(are_assets, np.bool_),
        np.array(proxies.are_trusted(peers), np.bool_),
        gave_up(requests.status) | (requests.duration >= HELD_SECONDS),
    ]
    return Traits(*columns)


def gave_up(status: NDArray[np.int16]) -> Mask:
    """By the word of AWS, and of nginx."""
    hung_up: Mask = (status == 460) | (status == 499)
    return hung_up


def paired(one: Ids, other: Ids) -> Ids:
    """A number for each pair. It may overflow, which does no harm."""
    return one * 31 + other


def look_up(ids: Ids, known: Ids, values: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """Each id's value, or 1, where it is among `known`, which is sorted; otherwise 0."""
    if not len(known):
        return np.zeros(len(ids))
    places = np.minimum(known.searchsorted(ids), len(known) - 1)
    return np.where(known[places] == ids, 1.0 if values is None else values[places], 0.0)


def among(ids: Ids, known: Ids) -> Mask:
    return look_up(ids, known) > 0


def tally(ids: Ids) -> tuple[Ids, NDArray[np.int64]]:
    """The distinct ids, sorted, and their counts. np.unique takes several times as long on so few."""
    ordered = np.sort(ids)
    edges = np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1], [True])))
    return (ordered[edges[:-1]], edges[1:] - edges[:-1]) if len(ids) else (ids, ids)


def distinct(ids: Ids) -> int:
    ordered = np.sort(ids)
    return len(ids) and 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def share(mask: Mask) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)


def _each(function: Callable[[str], T], texts: Sequence[str]) -> list[T]:
    """Once for each distinct text, since most are repeats."""
    results = {text: function(text) for text in set(texts)}
    return list(map(results.__getitem__, texts))


def _parts_of(url: str) -> tuple[str, str, str, bool]:
    """Its path, its parameter, its folder, and whether it is an asset."""
    path, _, query = (url if url[:1] == "/" else _ORIGIN.sub("", url, 1)).partition("?")
    path = _cut(path)
    return (
        path,
        _parameter(query) if query else NO_QUERY,
        path.rpartition("/")[0],
        path.rpartition(".")[2].lower() in _ASSET_ENDINGS,
    )


def _parameter(query: str) -> str:
    name, equals, _ = query.partition("=")
    return f"{name[:_LONGEST_PARAMETER]}=" if equals else BARE_QUERY


def _agent_of(agent: str) -> tuple[str, int]:
    return _with_kind(_cut(agent))


@lru_cache(1024)
def _with_kind(agent: str) -> tuple[str, int]:
    if not agent:
        return agent, UNLOGGED
    if _CRAWLER(agent):
        return agent, CRAWLER
    return agent, BROWSER if agent.startswith(("Mozilla/", "Opera/")) else TOOL if _TOOL(agent) else APP


def _site_of(referrer: str) -> str:
    return intern(_cut(origin[0] if (origin := _ORIGIN.match(referrer)) else referrer.partition("?")[0]))


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "*"


def _short(text: str) -> str:
    return text[:16]

"""What tells one request from another, worked out only for busy seconds and for the sample of usual requests."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.columns import ABSENT, Columns, Ids, Mask, Requests, Texts

LONGEST_TEXT = 256
"""Of a path or a user agent. A longer one is cut, and ends in *."""

NO_QUERY, BARE_QUERY = "", "?"
BROWSER, CRAWLER, TOOL, UNLOGGED = range(4)

_ASSET = re.compile(
    r"\.(?:css|m?js|png|jpe?g|gif|svg|ico|webp|avif|woff2?|ttf|otf|eot|map|mp4|webm|ts|m4s)$", re.I
).search
_CRAWLER = re.compile(r"bot|spider|crawl|https?:|fetch|proxy|preview", re.I).search
_ORIGIN = re.compile(r"\w+://[^/?]*")
_LONGEST_PARAMETER = 32


@dataclass
class Traits(Columns):
    client: Texts
    method: Texts
    path: Texts
    # NO_QUERY, BARE_QUERY, or the query up to its first "=". Never a value.
    parameter: Texts
    agent: Texts
    size: Texts
    # Equal texts have equal numbers, which are only ever compared.
    client_id: Ids
    # Whom an untrusted client says it forwards for; 0 if nobody.
    claimed_id: Ids
    method_id: Ids
    path_id: Ids
    folder_id: Ids
    parameter_id: Ids
    url_id: Ids
    agent_id: Ids
    # 0 where the log has no referrers.
    referrer_id: Ids
    path_length: NDArray[np.int16]
    agent_kind: NDArray[np.int8]
    is_asset: Mask
    # Its client is the one that a trusted proxy named.
    is_relayed: Mask

    @property
    def has_no_referrer(self) -> Mask:
        absent: Mask = self.referrer_id == hash(ABSENT)
        return absent


def traits_of(requests: Requests, proxies: Proxies) -> Traits:
    peers = requests.field("client")
    clients, claimed = proxies.senders(peers, requests.field("forwarded"))
    urls = requests.field("target")
    parts = [(url if url[:1] == "/" else _ORIGIN.sub("", url, 1)).partition("?") for url in urls]
    paths = [path if len(path) <= LONGEST_TEXT else _cut(path) for path, _, _ in parts]
    parameters = [query and _parameter(query) for _, _, query in parts]
    agents = [intern(agent) if len(agent) <= LONGEST_TEXT else _cut(agent) for agent in requests.field("agent")]
    methods = [intern(method[:16]) for method in requests.field("method")]
    sizes = [size[:16] for size in requests.field("size")]
    count = len(requests)
    folders = (path[: path.rfind("/")] for path in paths)
    numbered = clients, claimed, methods, paths, folders, parameters, urls, agents, requests.field("referrer")
    columns: list[NDArray[Any]] = [
        requests.time.copy(),
        requests.status.copy(),
        *map(_texts, (clients, methods, paths, parameters, agents, sizes)),
        *(ids_of(texts, count) for texts in numbered),
        np.fromiter(map(len, paths), np.int16, count),
        np.fromiter(map(_kind_of, agents), np.int8, count),
        np.fromiter((_ASSET(path, len(path) - 6) is not None for path in paths), np.bool_, count),
        np.array(proxies.are_trusted(peers), np.bool_),
    ]
    return Traits(*columns)


def ids_of(texts: Iterable[str], count: int) -> Ids:
    """The empty text is 0."""
    return np.fromiter(map(hash, texts), np.int64, count)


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


def _texts(texts: Sequence[str]) -> Texts:
    return np.fromiter(texts, object, len(texts))


def _cut(text: str) -> str:
    return text[:LONGEST_TEXT] + "*"


def _parameter(query: str) -> str:
    name, equals, _ = query.partition("=")
    return f"{name[:_LONGEST_PARAMETER]}=" if equals else BARE_QUERY


@lru_cache(1024)
def _kind_of(agent: str) -> int:
    if not agent:
        return UNLOGGED
    if _CRAWLER(agent):
        return CRAWLER
    return BROWSER if agent.startswith(("Mozilla/", "Opera/")) else TOOL

"""The narrowest rule that fits a flood's requests: every mark that nearly all of them share."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from floodline_agent.requests.columns import Mask
from floodline_agent.requests.flood.names import common_agents, common_paths, is_plain_word, matching
from floodline_agent.requests.traits import BARE_QUERY, NO_QUERY, Traits
from floodline_proto.v1.requests_pb2 import RequestMatch

# Each mark may miss this share of the flood, and all of them together twice that.
_MISSED = 0.02
_MOST_NAMES = 24


def match_requests(site: str, flood: Traits, normal: Traits) -> RequestMatch | None:
    """None where only the clients' addresses tell the flood's requests from any other."""
    fields: dict[str, Any] = {}
    for mark in _marks(flood):
        covered = _matches(RequestMatch(**fields | mark), flood).mean()
        if covered >= 1 - 2 * _MISSED and _matches(RequestMatch(**mark), flood).mean() >= 1 - _MISSED:
            fields |= mark
    match = RequestMatch(host=site, **fields)
    if not (match.paths or match.user_agents or match.query > RequestMatch.QUERY_NONE):
        return None
    match.attack_share = _matches(match, flood).mean()
    if len(normal):
        match.normal_share = _matches(match, normal).mean()
    return match


def _marks(flood: Traits) -> Iterator[dict[str, Any]]:
    """The most telling first. Of the marks of one field, a later one is narrower."""
    # An empty path is one that the log lacks, and a rule for it would match nothing.
    if not {"/*", ""} & set(paths := _covering(common_paths(flood.path), len(flood))):
        yield {"paths": paths}
    for query in (RequestMatch.QUERY_NONE, RequestMatch.QUERY_SOME, RequestMatch.QUERY_BARE):
        yield {"query": query}
    [(parameter, _)] = Counter(flood.parameter.tolist()).most_common(1)
    if is_plain_word(parameter := parameter.removesuffix("=")):
        yield {"parameter": parameter}
    if "*" not in (agents := _covering(common_agents(flood.agent), len(flood))):
        yield {"user_agents": agents}
    yield {"methods": _covering(Counter(one for one in flood.method.tolist() if one.isalpha()), len(flood))}
    yield {"no_referrer": True}


def _covering(counts: Counter[str], total: int) -> list[str]:
    """The fewest names that leave out next to nothing."""
    names: list[str] = []
    left = total
    for name, count in counts.most_common(_MOST_NAMES):
        if left <= _MISSED / 2 * total:
            break
        names.append(name)
        left -= count
    return names


def _matches(match: RequestMatch, rows: Traits) -> Mask:
    """The collector's rules for nginx, HAProxy and Cloudflare mean the same."""
    mask = np.ones(len(rows), np.bool_)
    for names, texts in ((match.methods, rows.method), (match.paths, rows.path), (match.user_agents, rows.agent)):
        if names:
            mask &= matching(texts, names)
    if match.query == RequestMatch.QUERY_BARE:
        mask &= rows.parameter == BARE_QUERY
    elif match.query:
        mask &= (rows.parameter == NO_QUERY) == (match.query == RequestMatch.QUERY_NONE)
    if match.parameter:
        mask &= rows.parameter == f"{match.parameter}="
    return mask & rows.has_no_referrer if match.no_referrer else mask

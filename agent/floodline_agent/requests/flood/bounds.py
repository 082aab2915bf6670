"""Bounds on the forest's score. A sender chooses how its requests look, but not how many they are or what they get."""

import re
from collections.abc import Mapping

import numpy as np

from floodline_agent.requests.columns import ABSENT, is_failure
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.traits import TOOL, Traits

Features = Mapping[str, float]

# A surge is large from this rate and this many times the usual: a little under 100 and 10, since both are estimates.
_LARGE, _TIMES_THE_USUAL = 80, 7
# No visitor asks for one path this often a second, and no scanner or office sends this much.
_HAMMERING, _TOO_MUCH_FOR_ONE = 2, 500
_FEWEST_HAMMERING, _FEWEST_GUESSING = 3, 10
# An app that polls asks about once a second at most.
_POLLING = 1.5
_NEARLY_ALL = 0.9
# Only a request that an application was waiting for gets one of these.
_ACCEPTED = (101, 201, 202, 204, 207)
_ANYBODY_S_TOOL = re.compile(
    r"curl|wget|python|go-http|java|perl|php|ruby|node|axios|bench|wrk|hey|siege|k6|vegeta|fasthttp", re.I
).search


def is_routine(surge: Surge, features: Features) -> bool:
    """Whether these are the site's own clients, served: apps and pages that poll, monitors, webhooks."""
    rows = surge.rows
    if ((rows.status > 0) & (rows.status < 300) | (rows.status == 304)).mean() < _NEARLY_ALL:
        return False
    is_paced, is_referred = features["rate_per_client"] <= _POLLING, 0 <= features["no_referrer_share"] < 0.1
    is_accepted, busts_caches = np.isin(rows.status, _ACCEPTED).mean() > _NEARLY_ALL, _busts_caches(features)
    is_a_page_s = is_referred and is_paced and features["agent_switching"] < 1.2
    is_an_app_s = _name_an_app(rows) and not busts_caches
    if surge.usual_rate is None:
        return bool(is_accepted) or is_a_page_s or (is_an_app_s and is_paced)
    # A flood that grows slowly becomes part of the usual, so it takes more than being like it.
    is_the_site_s = bool(is_accepted) or is_referred or is_an_app_s
    if _is_more_of_the_same(surge, features) and (is_the_site_s or not busts_caches):
        are_back = is_the_site_s and is_paced and features["regular_share"] > 0.5
        return are_back or features["times_the_usual"] < _TIMES_THE_USUAL
    return not _is_large(surge) and (bool(is_accepted) or is_an_app_s or (is_a_page_s and not busts_caches))


def is_overwhelming(surge: Surge, features: Features) -> bool:
    """Whether strangers send more than any honest client would, whatever they pass for."""
    if features["times_the_usual"] < _TIMES_THE_USUAL or not _is_large(surge) or len(surge.counts) < 3:
        return False
    if not 0 <= features["regular_share"] < 0.3 or surge.usual.from_mainstays(surge.rows).any():
        return False
    clients, is_huge = features["clients"], surge.rate >= _TOO_MUCH_FOR_ONE
    not_there = (surge.rows.status >= 400) & ~is_failure(surge.rows.status)
    if not_there.mean() > _NEARLY_ALL and features["distinct_urls"] > _NEARLY_ALL:
        return is_huge or clients >= _FEWEST_GUESSING
    # An office or a CDN has many browsers behind each address, and mail providers fetch only images.
    is_hammering = features["rate_per_client_and_path"] >= _HAMMERING and 0 < features["agent_switching"] < 1.2
    return is_hammering and features["asset_share"] < _NEARLY_ALL and (is_huge or clients >= _FEWEST_HAMMERING)


def _is_large(surge: Surge) -> bool:
    """The first second is only part of one."""
    return bool(surge.rate * np.mean(surge.counts[1:] or surge.counts) >= _LARGE * np.mean(surge.counts))


def _busts_caches(features: Features) -> bool:
    return features["cache_busting_share"] > 0.5


def _is_more_of_the_same(surge: Surge, features: Features) -> bool:
    known = (
        surge.usual.share_of(column, getattr(surge.rows, column)) > 0
        for column in ("method_id", "parameter_id", "agent_id")
    )
    return features["usual_mix_share"] > 0.8 and all(one.mean() > 0.8 for one in known)


def _name_an_app(rows: Traits) -> bool:
    """A few agents that are neither browsers nor what a flood is quickly made with."""
    agents = set(rows.agent[rows.agent_kind == TOOL].tolist())
    if len(agents) > 20 or (rows.agent_kind == TOOL).mean() < _NEARLY_ALL:
        return False
    return not any(agent == ABSENT or _ANYBODY_S_TOOL(agent) for agent in agents)

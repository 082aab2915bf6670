"""Turns the forest's scores for one site's windows into a verdict."""

import math
from collections.abc import Callable

import numpy as np

from floodline_agent.requests.columns import is_failure
from floodline_agent.requests.flood.bounds import FEWEST_SECONDS, SHUT_OUT
from floodline_agent.requests.flood.features import cache_busting
from floodline_agent.requests.flood.surge import Surge
from floodline_agent.requests.traits import Traits, distinct, share
from floodline_common.times import MINUTE
from floodline_proto.reports import BUSY_REQUESTS

Scorer = Callable[[Surge], float]

# Each window adds up to a half. Strong evidence takes two windows, and weak evidence several.
_CONVICTS, _MOST_EVIDENCE = 0.5, 1.5
_SURE_SCORE, SURE_REQUESTS, _SURE_CLIENTS = 0.95, 150, 10
# Clients that a clock wakes all at once are soon done. A flood keeps up this long, at this share of its peak.
_KEEPS_UP, _OF_ITS_PEAK, _ALL_BUT = 4, 0.6, 0.45
# A surge that is plainly no flood is not judged again for a while, which is short if it is heavy, unless it grows.
_CLEARING_SCORE, _CLEARED_FOR, _CLEARED_IF_HEAVY, _GROWTH = 0.2, 15, 2, 1.5


class Verdict:
    def __init__(self, score: Scorer, *, is_live: bool) -> None:
        self._score, self._needs_history = score, is_live
        self._evidence, self._judged = 0.0, -math.inf
        self._cleared, self._cleared_up_to = -math.inf, 0.0

    @property
    def is_suspect(self) -> bool:
        return self._evidence > 0

    @property
    def is_flood(self) -> bool:
        return self._evidence >= _CONVICTS

    def has_cleared(self, second: int, count: int, *, is_heavy: bool) -> bool:
        if is_heavy:
            return 0 < second - self._cleared <= _CLEARED_IF_HEAVY and count < self._cleared_up_to
        return 0 < second - self._cleared <= _CLEARED_FOR

    def forget_before(self, second: int) -> None:
        """Evidence holds only while the window that it came from overlaps the newest."""
        if not second <= self._judged < second + MINUTE:
            self.acquit()

    def weigh(self, second: int, surge: Surge) -> float:
        """Returns the score. A second that comes again, or late, adds no evidence."""
        score = self._score(surge) if surge.rate >= BUSY_REQUESTS else 0
        if score and self._needs_history and may_be_the_usual(surge):
            # An agent that starts beside a busy API must not page for it. In a file, it would only be said.
            score = 0
        if not 0 <= self._judged - second < MINUTE:
            self._judged = second
            gain = _CONVICTS if score >= _SURE_SCORE and _is_ample(surge) else _lean(score, surge) / 2
            most = _ALL_BUT if gain > 0 and not self.is_flood and _may_soon_be_over(surge) else _MOST_EVIDENCE
            self._evidence = min(max(self._evidence + gain, 0), most)
        is_too_young = surge.is_large and len(surge.counts) <= FEWEST_SECONDS
        if score < _CLEARING_SCORE and not self.is_suspect and not is_too_young:
            self._cleared, self._cleared_up_to = second, _GROWTH * surge.counts[-1]
        else:
            self._cleared = -math.inf
        return score

    def acquit(self) -> None:
        self._evidence = 0

    def withdraw(self) -> None:
        """What the log began with has turned out to be its usual."""
        self._evidence, self._needs_history = 0, True


def may_be_the_usual(surge: Surge) -> bool:
    return surge.usual_rate is None and not _is_blatant(surge.rows)


def neutral_score(surge: Surge) -> float:
    """Every busy site's log begins with a surge, so with no history it takes more."""
    return 0.7 if surge.usual_rate is None else 0.6


def _may_soon_be_over(surge: Surge) -> bool:
    keeps_up = len(surge.counts) >= _KEEPS_UP and surge.counts[-1] >= _OF_ITS_PEAK * max(surge.counts)
    return not keeps_up and surge.is_asked_once


def _lean(score: float, surge: Surge) -> float:
    neutral = neutral_score(surge)
    return (score - neutral) / (1 - neutral)


def _is_ample(surge: Surge) -> bool:
    """Whether one window may convict. One visitor's page of thumbnails is soon over."""
    has_many = surge.usual_rate is None or surge.clients >= _SURE_CLIENTS
    has_lasted = surge.is_large and len(surge.counts) > _KEEPS_UP
    return (has_many or has_lasted) and len(surge.rows) >= SURE_REQUESTS


def _is_blatant(rows: Traits) -> bool:
    refused = is_failure(rows.status) | np.isin(rows.status, SHUT_OUT)
    return share(refused) > 0.5 or (cache_busting(rows.path_id, rows.url_id) > 0.9 and distinct(rows.path_id) < 5)

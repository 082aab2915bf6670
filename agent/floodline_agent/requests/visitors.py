"""Whether a site's other visitors fail or wait. One client's failures are its own affair, however many they are."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.requests.columns import Mask, Requests, is_failure
from floodline_common.times import HOUR
from floodline_proto.conditions import REQUESTS
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.service import DEGRADED_SHARE, SERVER_ERRORS, SLOW_FACTOR, SLOW_SECONDS, UNANSWERED, measured
from floodline_proto.v1.conditions_pb2 import STATE_SERVED, Condition

# Trouble is judged on the last seconds. Where those hold few requests it looks further back, up to the longest.
_WINDOW, _ENOUGH_REQUESTS, _LONGEST_WINDOW = 10, 30, 60
# With no flood to blame, it takes this many bad requests, of this many visitors, in this many different seconds.
_FEWEST_BAD, _FEWEST_VISITORS, _FEWEST_SECONDS = 10, 3, 3
# Until the log has run this long nothing is usual yet, and only a majority of failures stands out.
_SHORTEST_HISTORY, _SHARE_WITHOUT_HISTORY = 30, 0.5
# A scanner that meets a rate limit has this many bad requests in the window, or most of them.
_HOG, _HOG_IN_A_FLOOD, _FEWEST_FOR_MOST = 20, 100, 5
_FEWEST_TIMED = 10
# Trouble is learnt too, so that a lasting change becomes the usual, but far more slowly.
_TROUBLE_WEIGHT = 0.1
_GAVE_UP = (408, 460, 499, 504)


def failed(requests: Requests) -> Mask:
    """A 408 with no request is a connection that a browser opened in case it would be needed."""
    failures = is_failure(requests.status)
    if len(idle := np.flatnonzero(requests.status == 408)):
        failures[idle] = [len(method) > 1 for method in requests[idle].field("method")]
    return failures


def log_durations(requests: Requests) -> NDArray[np.float32]:
    """Their mean is that of the typical request, which one long download does not move. NaN where there is none."""
    return np.log(np.maximum(requests.duration, 1e-3))


def timed(requests: Requests) -> tuple[int, float]:
    """How many have a duration, and the sum of its logarithms."""
    logs = log_durations(requests[~np.isnan(requests.duration)])
    return len(logs), float(logs.sum())


class _Recent(NamedTuple):
    second: int
    tried: int
    # By visitor.
    bad: Counter[int]


@dataclass(slots=True)
class _Sums:
    start: int = 0
    end: int = 0
    tried: float = 0
    failed: float = 0
    timed: float = 0
    log_seconds: float = 0

    @property
    def latency(self) -> float:
        return math.exp(self.log_seconds / self.timed) if self.timed else 0


class Visitors:
    """Counts one site's honest requests into conditions: a second each in trouble, and otherwise a quiet period."""

    def __init__(self, saved: Sequence[float]) -> None:
        self.hogs: set[int] = set()
        self._conditions: list[Condition] = []
        self._recent: deque[_Recent] = deque()
        self._recent_tried = 0
        self._recent_bad: Counter[int] = Counter()
        self._mainstays_fail_until = -math.inf
        self._quiet = _Sums()
        # Its failures take in slow answers.
        self._usual = _Sums(0, 0, *saved[:-1])
        self._history = saved[-1]

    def saved(self) -> tuple[float, ...]:
        usual = self._usual
        return usual.tried, usual.failed, usual.timed, usual.log_seconds, self._history

    @property
    def usual_latency(self) -> float:
        return self._usual.latency if self._usual.timed >= _FEWEST_TIMED else 0

    @property
    def has_failures(self) -> bool:
        return bool(self._recent)

    def are_bad(self, requests: Requests) -> Mask:
        slow_from = max(SLOW_SECONDS, SLOW_FACTOR * self.usual_latency) if self.usual_latency else math.inf
        return failed(requests) | (requests.duration >= slow_from)

    def served(self, second: int, last: int, count: int, timed: int, log_seconds: float) -> None:
        """Seconds of one quiet period in which nothing failed or was slow."""
        if self._recent:
            self._remember(_Recent(second, count, Counter()))
            if self._is_hurt(second):
                # Without them, a quiet site that fails half its visitors would seem to fail all.
                self._end_quiet()
                self._conditions.append(self._measured(_Sums(second, last + 1, count, 0, timed, log_seconds)))
                return self._learn_share(second, count, 0, _TROUBLE_WEIGHT)
            if self._is_in_doubt():
                return self._learn_share(second, count, 0)
        self._add_quiet(second, last, count, 0, timed, log_seconds)

    def met(
        self, second: int, requests: Requests, bad: Mask, visitors: Sequence[int], by_mainstays: bool, in_flood: bool
    ) -> None:
        """Any other second. `visitors` sent the `bad` requests; `by_mainstays`, if a proxy or the like did."""
        self._remember(_Recent(second, len(requests), Counter(visitors)))
        if by_mainstays:
            self._mainstays_fail_until = second + _WINDOW
        self._find_hogs(second, in_flood)
        if self.hogs:
            kept = ~bad
            kept[bad] = [visitor not in self.hogs for visitor in visitors]
            requests, bad = requests[kept], bad[kept]
        sums = _Sums(second, second + 1, len(requests), int(failed(requests).sum()), *timed(requests))
        is_hurt = self._is_hurt(second)
        if in_flood or is_hurt:
            self._end_quiet()
            gave_up = 2 * sum(status in _GAVE_UP for status in requests.status.tolist()) > sums.failed
            if sums.tried:
                self._conditions.append(self._measured(sums, UNANSWERED if gave_up else SERVER_ERRORS))
            if not in_flood:
                self._learn_share(second, len(requests), int(bad.sum()), _TROUBLE_WEIGHT)
        elif self._is_in_doubt():
            self._learn_share(second, len(requests), int(bad.sum()))
        else:
            self._add_quiet(second, second, len(requests), int(sums.failed), int(sums.timed), sums.log_seconds)

    def take(self) -> list[Condition]:
        self._end_quiet()
        conditions, self._conditions = self._conditions, []
        return conditions

    def _remember(self, new: _Recent) -> None:
        recent = self._recent
        recent.append(new)
        self._recent_tried += new.tried
        self._recent_bad.update(new.bad)
        while (age := abs(new.second - recent[0].second)) >= _WINDOW:
            if age < _LONGEST_WINDOW and self._recent_tried - recent[0].tried < _ENOUGH_REQUESTS:
                break
            old = recent.popleft()
            self._recent_tried -= old.tried
            if old.bad:
                self._recent_bad -= old.bad
        if not self._recent_bad:
            self.forget()

    def forget(self) -> None:
        """What has failed so far, as when it turns out to have been a flood's."""
        self._recent.clear()
        self._recent_tried, self._recent_bad, self.hogs = 0, Counter(), set()

    def _find_hogs(self, second: int, in_flood: bool) -> None:
        most = max(_FEWEST_FOR_MOST, self._recent_bad.total() / 2)
        least = _HOG_IN_A_FLOOD if in_flood else min(_HOG, most)
        is_excused = second < self._mainstays_fail_until
        self.hogs = set() if is_excused else {one for one, count in self._recent_bad.items() if count > least}

    def _others(self) -> tuple[int, int]:
        """Their recent requests, and the bad ones among those."""
        by_hogs = sum(self._recent_bad[hog] for hog in self.hogs)
        return self._recent_tried - by_hogs, self._recent_bad.total() - by_hogs

    def _is_in_doubt(self) -> bool:
        """Too many fail to call them served. If it is too few to call them hurt, nothing is claimed."""
        tried, bad = self._others()
        return bad > DEGRADED_SHARE * tried

    def _is_hurt(self, second: int) -> bool:
        tried, bad = self._others()
        usual = self._usual
        has_history = self._history >= _SHORTEST_HISTORY and usual.tried
        bar = usual.failed / usual.tried + DEGRADED_SHARE if has_history else _SHARE_WITHOUT_HISTORY
        return (
            bad >= max(_FEWEST_BAD, bar * tried)
            and (len(self._recent_bad) - len(self.hogs) >= _FEWEST_VISITORS or second < self._mainstays_fail_until)
            and len({one.second for one in self._recent if one.bad.keys() - self.hogs}) >= _FEWEST_SECONDS
        )

    def _add_quiet(self, second: int, last: int, tried: int, failures: int, timed: int, log_seconds: float) -> None:
        quiet = self._quiet
        if second // QUIET_PERIOD != quiet.start // QUIET_PERIOD or not quiet.tried:
            self._end_quiet()
            quiet = self._quiet = _Sums(second)
        quiet.end = last + 1
        quiet.tried += tried
        quiet.failed += failures
        quiet.timed += timed
        quiet.log_seconds += log_seconds

    def _end_quiet(self) -> None:
        if (quiet := self._quiet).tried:
            self._learn(quiet)
            if (condition := self._measured(quiet)).state == STATE_SERVED:
                self._conditions.append(condition)
            self._quiet = _Sums()

    def _learn_share(self, second: int, tried: int, bad: int, weight: float = 1) -> None:
        """A doubtful second counts for no more than a usual one, or a failing crowd would soon be the usual."""
        usual = self._usual
        if usual.tried and tried:
            weight *= min(1, usual.tried / min(max(self._history, 1), HOUR) / tried)
        # Time spent in trouble is no history.
        end = second + 1 if self._history >= _SHORTEST_HISTORY or not self._is_hurt(second) else 0
        self._learn(_Sums(second, end, weight * tried, weight * bad))

    def _learn(self, new: _Sums) -> None:
        usual = self._usual
        if new.failed >= new.tried and usual.failed >= usual.tried:
            # Only failures so far. They may be timeouts, stamped long before the first lines were written.
            return
        elapsed = min(max(new.end - usual.end, 0), _LONGEST_WINDOW) if usual.end else 1
        self._history += elapsed
        kept = math.exp(-elapsed / HOUR)
        usual.end = max(usual.end, new.end)
        usual.tried, usual.failed = kept * usual.tried + new.tried, kept * usual.failed + new.failed
        usual.timed, usual.log_seconds = kept * usual.timed + new.timed, kept * usual.log_seconds + new.log_seconds

    def _measured(self, sums: _Sums, cause: str = "") -> Condition:
        return measured(
            REQUESTS,
            (),
            sums.start,
            sums.end,
            tried=int(sums.tried),
            failed=int(sums.failed),
            latency=sums.latency,
            usual_latency=self.usual_latency,
            cause=cause,
        )

"""What no single line of an access log shows: the request rate and the share of failures, against the usual."""

from collections import OrderedDict
from math import isclose

from floodline_common.times import HOUR
from floodline_proto.v1.conditions_pb2 import Symptom

FAILURES = frozenset({408, 429, 499, *range(500, 600)})

_WINDOW = 10
# Lines may come late, or from a backlog while another file is live. They are judged with the others of their time.
_SECONDS_KEPT = 1000
_MIN_FAILURES = 30
_MIN_EXCESS_SHARE = 0.2
_SURGE_FACTOR, _MIN_SURGE_RATE = 5, 20
# Until the log has run this long nothing is usual yet, and only a majority of failures stands out.
_MIN_HISTORY, _SHARE_WITHOUT_HISTORY = 30, 0.5
# Abnormal traffic is learnt too, so that a lasting change becomes the usual, but far more slowly.
_MEMORY, _ABNORMAL_MEMORY = HOUR, 6 * HOUR


class AccessSignals:
    """One host's access logs. Seconds may come twice, or out of order."""

    def __init__(self) -> None:
        self._recent: OrderedDict[int, tuple[int, int]] = OrderedDict()
        self._latest: int | None = None
        self._history = 0.0
        self._usual_rate = self._usual_failure_rate = 0.0
        self._unlearnt = (0, 0)

    def judge(self, second: int, requests: int, failures: int) -> tuple[Symptom | None, Symptom | None]:
        """Failing requests, which are harm, and a surge, which alone is not."""
        earlier = self._recent.pop(second, (0, 0))
        self._recent[second] = (earlier[0] + requests, earlier[1] + failures)
        if len(self._recent) > _SECONDS_KEPT:
            self._recent.popitem(last=False)
        window = filter(None, map(self._recent.get, range(second, second - _WINDOW, -1)))
        recent_requests, recent_failures = map(sum, zip(*window, strict=True))
        rate, share = recent_requests / _WINDOW, recent_failures / recent_requests

        has_history = self._history >= _MIN_HISTORY
        usual_share = self._usual_failure_rate / self._usual_rate if self._usual_rate else 0
        surging = has_history and rate >= max(_MIN_SURGE_RATE, _SURGE_FACTOR * self._usual_rate)
        bar = usual_share + _MIN_EXCESS_SHARE / (2 if surging else 1) if has_history else _SHARE_WITHOUT_HISTORY
        failing = recent_failures >= _MIN_FAILURES and share >= bar

        failure = surge = None
        if failing and failures:
            usually = f"; usually {usual_share:.0%}" if has_history else ""
            reading = f"{share:.0%} of requests end in 5xx, 408, 429 or 499{usually}"
            failure = _symptom("requests are failing", reading, failures)
        if surging:
            reading = f"{rate:,.0f} requests a second; usually {self._usual_rate:,.1f}"
            surge = _symptom("requests surge", reading, requests)
        self._learn(second, requests, failures, abnormal=failing or surging)
        return failure, surge

    def _learn(self, second: int, requests: int, failures: int, abnormal: bool) -> None:
        if failures < requests and self._history < _MIN_HISTORY and isclose(self._usual_failure_rate, self._usual_rate):
            # Only failures so far. They may be timeouts, stamped long before the first lines were written.
            self._latest = None
            self._history = self._usual_rate = self._usual_failure_rate = 0.0
        if self._latest is not None and second <= self._latest - _WINDOW:
            return
        requests, failures = requests + self._unlearnt[0], failures + self._unlearnt[1]
        elapsed = 1 if self._latest is None else second - self._latest
        if elapsed <= 0:
            self._unlearnt = (requests, failures)
            return
        self._latest, self._unlearnt = second, (0, 0)
        rate = requests / elapsed
        # A gap may be a stopped server or a missing file, so it never counts for more than a minute.
        elapsed = min(elapsed, 60)
        if abnormal:
            rate = min(rate, _SURGE_FACTOR * max(self._usual_rate, 1))
            self._history += elapsed * _MIN_HISTORY / _MEMORY
            weight = elapsed / _ABNORMAL_MEMORY
        else:
            self._history += elapsed
            weight = elapsed / min(self._history, _MEMORY)
        self._usual_rate += weight * (rate - self._usual_rate)
        self._usual_failure_rate += weight * (rate * failures / requests - self._usual_failure_rate)


def _symptom(template: str, reading: str, count: int) -> Symptom:
    origin = Symptom.ORIGIN_ACCESS_LOG
    return Symptom(origin=origin, program="access log", template=template, example=reading, count=count, score=1)

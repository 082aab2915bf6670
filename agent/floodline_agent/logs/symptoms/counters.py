"""Symptoms in the kernel's counters. It prints its SYN-flood warning once per socket, but it counts for ever."""

from collections.abc import Mapping

from floodline_common.times import HOUR
from floodline_proto.v1.conditions_pb2 import Symptom

_COOKIES_SENT, _COOKIES_RETURNED = "TCPReqQFullDoCookies", "SyncookiesRecv"
# A template, and its counter in /proc/net/netstat.
_EVENTS = {
    "SYN cookies sent": _COOKIES_SENT,
    "SYNs dropped from a full queue": "TCPReqQFullDrop",
    "listen queue overflows": "ListenOverflows",
    "connections aborted for want of memory": "TCPAbortOnMemory",
}
# A busy server overflows now and then with nobody the worse.
_MIN_RATE = 5
_FULL = 0.9
# Scans, half-open health checks and lost packets leave some cookies unanswered on any day.
_MIN_UNANSWERED_RATE, _MIN_UNANSWERED_SHARE, _UNANSWERED_FACTOR = 50, 0.2, 3
_MEMORY, _ABNORMAL_MEMORY = 600, 6 * HOUR


def parse_netstat(text: str) -> dict[str, int]:
    """The TcpExt counters."""
    rows = [line.split()[1:] for line in text.splitlines() if line.startswith("TcpExt:")]
    names, values = rows
    return dict(zip(names, map(int, values), strict=True))


class _UnansweredCookies:
    """On a host that gives every SYN a cookie, a flood shows only in those that never come back."""

    def __init__(self) -> None:
        self._usual: float | None = None
        self._was_high = False

    def judge(self, seconds: float, earlier: Mapping[str, int], counters: Mapping[str, int]) -> Symptom | None:
        sent = counters.get(_COOKIES_SENT, 0) - earlier.get(_COOKIES_SENT, 0)
        count = max(0, _unanswered(counters) - _unanswered(earlier))
        rate = count / seconds
        if self._usual is None:
            # The first rate is the usual only as far as the totals show that it has gone on for long.
            self._usual = min(rate, max(0, _unanswered(earlier)) / _MEMORY)
        bar = max(_MIN_UNANSWERED_RATE, _UNANSWERED_FACTOR * self._usual)
        is_high = rate >= bar and count >= _MIN_UNANSWERED_SHARE * sent
        self._usual += min(1, seconds / (_ABNORMAL_MEMORY if is_high else _MEMORY)) * (min(rate, bar) - self._usual)
        # The answers to a burst of honest SYNs may fall in the next reading.
        is_flood, self._was_high = is_high and self._was_high, is_high
        if not is_flood:
            return None
        reading = f"SYN cookies unanswered: {rate:,.0f} a second; usually {self._usual:,.0f}"
        return _symptom("SYN cookies unanswered", reading, count)


def _unanswered(counters: Mapping[str, int]) -> int:
    return counters.get(_COOKIES_SENT, 0) - counters.get(_COOKIES_RETURNED, 0)


class CounterSignals:
    def __init__(self) -> None:
        self._earlier: tuple[float, Mapping[str, int], bool] | None = None
        self._cookies = _UnansweredCookies()

    def judge(
        self, time: float, counters: Mapping[str, int], conntrack: tuple[int, int] | None, always_cookies: bool = False
    ) -> list[Symptom]:
        """`conntrack` is the table's entries and its size, where the machine has one.

        With `always_cookies` the kernel counts every SYN as one that met a full queue.
        """
        symptoms = []
        if self._earlier and time > self._earlier[0]:
            then, earlier, was_always_cookies = self._earlier
            seconds = max(time - then, 1)
            for template, name in _EVENTS.items():
                count = counters.get(name, 0) - earlier.get(name, 0)
                if name == _COOKIES_SENT and (always_cookies or was_always_cookies):
                    if unanswered := self._cookies.judge(seconds, earlier, counters):
                        symptoms.append(unanswered)
                elif (rate := count / seconds) >= _MIN_RATE:
                    symptoms.append(_symptom(template, f"{template}: {rate:,.0f} a second", count))
        self._earlier = (time, counters, always_cookies)
        if conntrack and conntrack[0] >= _FULL * conntrack[1] > 0:
            entries, size = conntrack
            reading = f"conntrack table {entries / size:.0%} full: {entries:,} of {size:,} entries"
            symptoms.append(_symptom("conntrack table nearly full", reading, 1))
        return symptoms


def _symptom(template: str, reading: str, count: int) -> Symptom:
    origin, count = Symptom.ORIGIN_KERNEL_COUNTER, min(count, 2**32 - 1)
    return Symptom(origin=origin, program="kernel", template=template, example=reading, count=count, score=1)

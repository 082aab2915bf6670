"""When each flow began and ended, on the receiver's clock, from whichever time elements the exporter sends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import Domain
from floodline_agent.flows.decode.templates import Table

Times = NDArray[np.float64]

USUAL_ACTIVE_TIMEOUT = 60
_FARTHEST = 30 * 86400
_YEAR_2000 = 946_684_800
_NTP_EPOCH = 2_208_988_800
_GOLDEN_RATIO = 0.6180339887498949
# Seconds for each unit, and the epoch.
_MILLISECONDS, _NTP, _SECONDS = (1e-3, 0), (2.0**-32, _NTP_EPOCH), (1.0, 0)
_STARTS: dict[int, tuple[float, int]] = {
    Element.START_MILLISECONDS: _MILLISECONDS,
    Element.START_MICROSECONDS: _NTP,
    Element.START_NANOSECONDS: _NTP,
    Element.START_SECONDS: _SECONDS,
}
_ENDS: dict[int, tuple[float, int]] = {
    Element.END_MILLISECONDS: _MILLISECONDS,
    Element.END_MICROSECONDS: _NTP,
    Element.END_NANOSECONDS: _NTP,
    Element.END_SECONDS: _SECONDS,
}
# When a firewall's event happened, or a packet was sampled.
_EVENTS: dict[int, tuple[float, int]] = {
    Element.OBSERVED_MILLISECONDS: _MILLISECONDS,
    Element.OBSERVED_MICROSECONDS: _NTP,
    Element.OBSERVED_NANOSECONDS: _NTP,
    Element.OBSERVED_SECONDS: _SECONDS,
}
START_ELEMENTS = (*_STARTS, Element.START_UPTIME)


class Headers(NamedTuple):
    """The fields of each record's message header."""

    received: Times
    exported: Times
    clock_offset: Times
    uptime: Times
    sampling: NDArray[np.float64]


def _signed(milliseconds: Times) -> Times:
    """Seconds from a difference of 32-bit uptimes, which wrap every 49 days."""
    wraps: Times = np.rint(milliseconds / 2**32)
    return (milliseconds - wraps * 2**32) / 1000


def _uptime_at_receipt(table: Table, headers: Headers, domain: Domain, last: Times) -> Times:
    if headers.uptime[0] >= 0:
        return headers.uptime
    if table.has(Element.BOOT_MILLISECONDS):
        return (headers.received - headers.clock_offset) * 1000 - table.floats(Element.BOOT_MILLISECONDS)
    if domain.stated_boot is not None:
        return (headers.received - headers.clock_offset - domain.stated_boot) * 1000
    # An IPFIX header has no uptime. The freshest flow ever seen is taken to have been sent at once.
    boot = float((headers.received - last / 1000).min())
    if domain.guessed_boot is None or not 0 <= boot - domain.guessed_boot < 600:
        domain.guessed_boot = boot
    return (headers.received - domain.guessed_boot) * 1000


def _absolute(table: Table, headers: Headers, elements: dict[int, tuple[float, int]]) -> Times | None:
    if not (element := table.first_of(*elements)):
        return None
    unit, epoch = elements[element]
    return table.floats(element) * unit + (headers.clock_offset - epoch)


def _stated(table: Table, headers: Headers, domain: Domain, packets: Times) -> tuple[Times, Times] | None:
    start, end = _absolute(table, headers, _STARTS), _absolute(table, headers, _ENDS)
    if start is not None and end is not None:
        if table.first_of(*_STARTS) != Element.START_SECONDS:
            return start, end
        # Whole seconds would pile every short flow on the turn of the second.
        shift = scatter(table.count) * (end - start < 2)
        return start + shift, end + shift
    if table.has(Element.START_UPTIME) and table.has(Element.END_UPTIME):
        began, ended = table.floats(Element.START_UPTIME), table.floats(Element.END_UPTIME)
        end = headers.received - _signed(_uptime_at_receipt(table, headers, domain, ended) - ended)
        return end - _signed(ended - began), end
    if table.has(Element.START_DELTA_MICROSECONDS):
        sent = headers.exported + headers.clock_offset
        return (
            sent - table.floats(Element.START_DELTA_MICROSECONDS) / 1e6,
            sent - table.floats(Element.END_DELTA_MICROSECONDS) / 1e6,
        )
    end = _absolute(table, headers, _EVENTS) if end is None else end
    if table.has(Element.DURATION_MILLISECONDS, Element.DURATION_MICROSECONDS):
        duration = np.maximum(
            table.floats(Element.DURATION_MILLISECONDS) / 1e3, table.floats(Element.DURATION_MICROSECONDS) / 1e6
        )
        if start is not None:
            return start, start + duration
        end = headers.received if end is None else end
        return end - duration, end
    if start is not None:
        return start, headers.received if end is None else end
    return None if end is None else (end - _likely_duration(packets), end)


def scatter(count: int) -> Times:
    """An even spread from 0 to 1, in no order."""
    steps = np.arange(count, dtype=np.float64) * _GOLDEN_RATIO
    return steps - np.floor(steps)


def _likely_duration(packets: Times) -> Times:
    return np.clip(packets - 1, 0, USUAL_ACTIVE_TIMEOUT)


def _is_believable(start: Times, end: Times, received: Times) -> NDArray[np.bool_]:
    # Long past is possible: a software exporter may be reading an old capture.
    earliest: Times = np.minimum(_YEAR_2000, received - _FARTHEST)
    return (start > earliest) & (end < received + _FARTHEST) & (end - start < _FARTHEST)


def flow_times(table: Table, headers: Headers, domain: Domain, packets: NDArray[np.float64]) -> tuple[Times, Times]:
    """Each record's start and end, in seconds since 1970. Without usable times, a flow is taken to have just ended."""
    stated = _stated(table, headers, domain, packets) or (np.full(table.count, np.nan),) * 2
    start, end = np.minimum(*stated), np.maximum(*stated)
    if not (usable := _is_believable(start, end, headers.received)).all():
        end = np.where(usable, end, headers.received - scatter(table.count))
        start = np.where(usable, start, end - _likely_duration(packets))
    return np.maximum(start, 0), np.maximum(end, 0)


def sample_times(table: Table, headers: Headers) -> Times:
    """Of sampled packets: when they were seen, if that is stated to better than a second and believable."""
    seen = _absolute(table, headers, _EVENTS)
    if seen is None or table.first_of(*_EVENTS) == Element.OBSERVED_SECONDS:
        return headers.received
    return np.where(_is_believable(seen, seen, headers.received), np.maximum(seen, 0), headers.received)


def widened_start(start: Times, end: Times, packets: NDArray[np.float64]) -> Times:
    """A coarse clock gives a burst no duration at all."""
    return np.maximum(np.minimum(start, end - np.clip((packets - 1) / 1000, 0, 1)), 0)

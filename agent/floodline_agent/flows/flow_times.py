"""When each flow began and ended, on the receiver's clock, from whichever time elements the exporter sends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.elements import Element
from floodline_agent.flows.memory import Domain
from floodline_agent.flows.templates import Table

Times = NDArray[np.float64]

USUAL_ACTIVE_TIMEOUT = 60
_FARTHEST = 30 * 86400
_YEAR_2000 = 946_684_800
_NTP_EPOCH = 2_208_988_800
_GOLDEN_RATIO = 0.6180339887498949
# Start, end, seconds for each unit, and the epoch.
_ABSOLUTE = (
    (Element.START_MILLISECONDS, Element.END_MILLISECONDS, 1e-3, 0),
    (Element.START_MICROSECONDS, Element.END_MICROSECONDS, 2.0**-32, _NTP_EPOCH),
    (Element.START_NANOSECONDS, Element.END_NANOSECONDS, 2.0**-32, _NTP_EPOCH),
    (Element.START_SECONDS, Element.END_SECONDS, 1.0, 0),
)


class Headers(NamedTuple):
    """The fields of each record's message header."""

    received: Times
    exported: Times
    clock_offset: Times
    uptime: Times
    sampling: NDArray[np.float64]


def _signed(milliseconds: Times) -> Times:
    """Seconds from a difference of 32-bit uptimes, which wrap every 49 days."""
    return ((milliseconds + 2**31) % 2**32 - 2**31) / 1000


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


def _stated(table: Table, headers: Headers, domain: Domain) -> tuple[Times, Times] | None:
    for first, last, unit, epoch in _ABSOLUTE:
        if table.has(first) and table.has(last):
            shift = headers.clock_offset - epoch
            return table.floats(first) * unit + shift, table.floats(last) * unit + shift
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
    if table.has(Element.DURATION_MILLISECONDS):
        return headers.received - table.floats(Element.DURATION_MILLISECONDS) / 1000, headers.received
    return None


def flow_times(table: Table, headers: Headers, domain: Domain, packets: NDArray[np.float64]) -> tuple[Times, Times]:
    scatter = np.arange(table.count) * _GOLDEN_RATIO % 1
    # Without usable times, a flow is taken to have just ended, after a second for each packet.
    end = headers.received - scatter
    start = end - np.clip(packets - 1, 0, USUAL_ACTIVE_TIMEOUT)
    if stated := _stated(table, headers, domain):
        first, last = np.minimum(*stated), np.maximum(*stated)
        if table.has(Element.START_SECONDS) and not table.has(Element.START_MILLISECONDS):
            # Whole seconds would pile every short flow on the turn of the second.
            first, last = first + scatter, last + scatter
        # Long past is possible: a software exporter may be reading an old capture.
        usable = (last < headers.received + _FARTHEST) & (last - first < _FARTHEST)
        usable &= first > np.minimum(_YEAR_2000, headers.received - _FARTHEST)
        start, end = np.where(usable, first, start), np.where(usable, last, end)
    # A coarse clock gives a burst no duration at all.
    return np.maximum(np.minimum(start, end - np.clip((packets - 1) / 1000, 0, 1)), 0), np.maximum(end, 0)

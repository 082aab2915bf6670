"""Facts about a report that both ends need."""

from operator import attrgetter
from typing import Any

from floodline_proto.conditions import tells_of_trouble
from floodline_proto.v1.packets_pb2 import TargetWindow
from floodline_proto.v1.report_pb2 import Report

QUIET_PERIOD = 30
"""Seconds between an agent's reports while nothing happens."""

MAX_SPAN = 2 * QUIET_PERIOD
"""No report covers more seconds than this, which lets the store find reports by their start alone."""

BUSY_REQUESTS = 20
"""Fewer requests a second than this are never a surge or a flood."""

MOST_SUSPECTS = 4096
"""An agent reports this many suspect targets at a time, and counts the rest as cut."""

MOST_DESCRIBED = 48
"""Of those, this many at a time come with a whole fingerprint, and the others with their rates and vectors."""

MAX_TARGETS = 1024
"""No report holds more targets than this. Evidence that has more is sent in parts, with the same times."""

_start_of, _end_of = attrgetter("start"), attrgetter("end")


def is_suspect(window: TargetWindow) -> bool:
    return window.forest_a.attack or window.forest_b.attack or window.over_ceiling


def attack_rates(window: TargetWindow) -> tuple[float, float]:
    """Packets and bits a second of the suspect traffic alone; of all traffic, where the agent did not part them."""
    if window.HasField("attack_packets_per_second"):
        return window.attack_packets_per_second, window.attack_bits_per_second
    return window.packets_per_second, window.bits_per_second


def report_rank(window: TargetWindow) -> tuple[bool, float]:
    """Where there is no room for all suspects, the highest go: those that need no symptoms, then the heaviest."""
    return window.forest_a.attack or window.over_ceiling, attack_rates(window)[0]


def is_notable(report: Report) -> bool:
    """Whether a report could bear on an incident. Notable reports are sent at once and dropped last."""
    return any(map(tells_of_trouble, report.conditions[:])) or has_suspects(report)


def has_suspects(report: Report) -> bool:
    # Slices, here and below: iterating over a repeated field itself ends in an exception, which takes far longer.
    return any(any(map(is_suspect, packets.targets[:])) for packets in report.packets[:])


def evidence_lists(report: Report) -> list[Any]:
    """Found from the message itself, so that no kind of evidence can be forgotten."""
    return [value for field, value in report.ListFields() if field.is_repeated]


def time_span(report: Report) -> tuple[float, float] | None:
    """The time that a report's evidence covers; None for one with health alone."""
    parts = [part for parts in evidence_lists(report) for part in parts[:]]
    return (min(map(_start_of, parts)), max(map(_end_of, parts))) if parts else None

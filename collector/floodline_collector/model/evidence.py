"""A report, as the collector heard it."""

import math
from typing import NamedTuple

from floodline_proto.v1.report_pb2 import Report


class Heard(NamedTuple):
    """A report, and the seconds to add to its times."""

    agent: str
    clock_offset: float
    report: Report


def seconds_of(start: float, end: float) -> range:
    """The whole seconds that a span touches."""
    first = math.floor(start)
    return range(first, max(math.ceil(end), first + 1))

"""Each service's chart, with its incidents below."""

import time
from collections.abc import Sequence

from rich.console import Group, RenderableType

from floodline_collector.store import Store
from floodline_collector.terminal.chart import chart, columns_for
from floodline_collector.terminal.incidents import incident_table

LISTED_INCIDENTS = 30


def overview(store: Store, services: Sequence[str], start: float, end: float, width: int) -> Group:
    parts: list[RenderableType] = []
    for name in services:
        parts += [chart(name, store.timeline.read(name, start, end, columns_for(width))), ""]
        if incidents := store.incidents.between(start, end, name, limit=LISTED_INCIDENTS):
            parts += [incident_table(incidents, time.time()), ""]
    return Group(*parts[:-1])

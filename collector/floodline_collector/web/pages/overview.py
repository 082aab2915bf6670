"""The first page: what needs an admin now."""

import math
import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import is_silent
from floodline_collector.status.services import service_statuses
from floodline_collector.web.charts import chart
from floodline_collector.web.queries import Range, zone_of
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of
from floodline_common.times import HOUR

RECENT_INCIDENTS = 20


def overview(request: Request) -> Response:
    site, now = site_of(request), time.time()
    store, statuses = site.store, service_statuses(site.settings, site.store, now)
    recent = store.incidents.between(0, math.inf, limit=RECENT_INCIDENTS)
    agents = [agent for agent in store.agents.all(now) if not agent.revoked]
    return page(
        request,
        "overview.html",
        statuses=statuses,
        charts={
            s.name: chart.draw(store, s.name, Range(now - HOUR, now, True), zone_of(request), 120) for s in statuses
        },
        open_incidents=sorted((i for s in statuses for i in s.open_incidents), key=lambda i: -i.finding.severity),
        ended=[incident for incident in reversed(recent) if not incident.is_open],
        exceptions=store.exceptions.active(now),
        silent=[agent.name for agent in agents if is_silent(agent, now)],
        empty=not (agents or store.timeline.services()),
    )


ROUTES = [
    Route("/", overview),
]

"""Services and their timelines."""

import time

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.incidents.describe import point_summary
from floodline_collector.status.services import service_statuses
from floodline_collector.web.queries import (
    count_parameter,
    range_of,
    service_of,
)
from floodline_collector.web.site import site_of
from floodline_common.times import format_time


def services(request: Request) -> Response:
    """List each service's state, severity, open incidents and blind spots."""
    site = site_of(request)
    found = [
        {
            "name": status.name,
            "state": status.state,
            "severity": status.severity,
            "open_incidents": [incident.id for incident in status.open_incidents],
            "blind_spots": status.blind_spots,
            "silenced_until": status.silenced_until and format_time(status.silenced_until),
        }
        for status in service_statuses(site.settings, site.store, time.time())
    ]
    return JSONResponse({"services": found})


def timeline(request: Request) -> Response:
    """Get a service's timeline, as points of equal length with the peak of each series.

    - service: Unset, it is the first.
    - points: About how many: 600 unless given, and at most 5,000.
    """
    service = service_of(request)
    span = range_of(request, service)
    points = site_of(request).store.timeline.read(
        service, span.start, span.end, count_parameter(request, "points", 600)
    )
    return JSONResponse({"service": service, "points": [point_summary(point) for point in points]})


ROUTES = [
    Route("/api/v1/services", services),
    Route("/api/v1/timeline", timeline),
]

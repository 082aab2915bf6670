"""The busiest targets, and why one was or was not judged to be under attack."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.status.explain import busiest, latest_time
from floodline_collector.status.explain import explain as explain_address
from floodline_collector.web.queries import count_parameter, network_parameter, time_parameter
from floodline_collector.web.site import site_of


def top(request: Request) -> Response:
    """List the busiest targets in each agent's latest report.

    - limit: How many: 20 unless given.
    """
    found = busiest(site_of(request).store, time.time(), count_parameter(request, "limit", 20))
    return JSONResponse({"targets": [target.document() for target in found]})


def explain(request: Request) -> Response:
    """Get the rates and votes kept for an address, and why an incident did or did not open.

    - address: An address or a prefix. It must be given.
    - at: The time. Unset, it is the latest.
    """
    site, now = site_of(request), time.time()
    if (network := network_parameter(request, "address")) is None:
        raise HTTPException(400, "address: give an address or a prefix")
    moment = time_parameter(request, "at", 0) or latest_time(site.store, network, now)
    return JSONResponse(explain_address(site.store, network, moment, site.settings.vote).document(now))


ROUTES = [
    Route("/api/v1/top", top),
    Route("/api/v1/explain", explain),
]

"""Incidents, what admins do about them, and the exceptions that follow."""

import math
import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.incidents import actions
from floodline_collector.incidents.describe import exception_summary, incident_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.web.api.acting import Fields, action
from floodline_collector.web.queries import (
    count_parameter,
    incident_of,
    service_of,
    time_parameter,
)
from floodline_collector.web.site import site_of


def incidents(request: Request) -> Response:
    store, now = site_of(request).store, time.time()
    service = service_of(request) if request.query_params.get("service") else None
    start, end = time_parameter(request, "from", 0), time_parameter(request, "to", math.inf)
    if (state := request.query_params.get("state")) not in (None, "open"):
        raise HTTPException(400, "state: only `open` can be asked for")
    if state:
        found = [incident for incident in store.incidents.open_ones() if service in (None, incident.finding.service)]
    else:
        found = store.incidents.between(start, end, service, count_parameter(request, "limit", 1000))
    return JSONResponse({"incidents": [incident_summary(incident, now) for incident in found]})


def incident(request: Request) -> Response:
    return JSONResponse(gather(site_of(request).store, incident_of(request)).document(time.time()))


def exceptions(request: Request) -> Response:
    active = site_of(request).store.exceptions.active(time.time())
    return JSONResponse({"exceptions": [exception_summary(exception) for exception in active]})


def act(request: Request, fields: Fields) -> Response:
    actions.perform(site_of(request).store, incident_of(request), request.path_params["action"], fields, time.time())
    return incident(request)


def remove_exception(request: Request, fields: Fields) -> Response:
    if (removed := site_of(request).store.exceptions.remove(request.path_params["id"])) is None:
        raise HTTPException(404, f"There is no exception {request.path_params['id']}.")
    return JSONResponse(exception_summary(removed))


ROUTES = [
    Route("/api/v1/incidents", incidents),
    Route("/api/v1/incidents/{id:int}", incident),
    action("/api/v1/incidents/{id:int}/{action}", act),
    Route("/api/v1/exceptions", exceptions),
    action("/api/v1/exceptions/{id:int}/remove", remove_exception),
]

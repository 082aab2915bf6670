"""Incidents, what admins do about them, and the exceptions that follow."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.incidents.describe import exception_summary, incident_summary
from floodline_collector.incidents.detail import action_summary, gather
from floodline_collector.store.backends.database import LARGEST_ID
from floodline_collector.web.api.acting import Fields, action, admin_of
from floodline_collector.web.queries import (
    MAX_LISTED,
    count_parameter,
    incident_of,
    search_of,
)
from floodline_collector.web.site import site_of


def incidents(request: Request) -> Response:
    store, search, now = site_of(request).store, search_of(request), time.time()
    # Whoever asks what is open must be told of all of it.
    usual, most = (LARGEST_ID, LARGEST_ID) if search.only_open else (1000, MAX_LISTED)
    limit = count_parameter(request, "limit", usual, most=most)
    found = store.incidents.search(search, limit, count_parameter(request, "skip", 0, 0, LARGEST_ID))
    listed = [incident_summary(incident, now) for incident in reversed(found)]
    return JSONResponse({"incidents": listed, "total": store.incidents.count(search)})


def incident(request: Request) -> Response:
    return JSONResponse(gather(site_of(request).store, incident_of(request)).document(time.time()))


def exceptions(request: Request) -> Response:
    active = site_of(request).store.exceptions.active(time.time())
    return JSONResponse({"exceptions": [exception_summary(exception) for exception in active]})


def act(request: Request, fields: Fields) -> Response:
    admin_of(request).perform(incident_of(request).id, request.path_params["action"], fields)
    return incident(request)


def remove_note(request: Request, fields: Fields) -> Response:
    admin_of(request).remove_note(incident_of(request).id, request.path_params["note"])
    return incident(request)


def latest_actions(request: Request) -> Response:
    found = site_of(request).store.logbook.latest_actions(count_parameter(request, "limit", 100))
    return JSONResponse({"actions": list(map(action_summary, found))})


def remove_exception(request: Request, fields: Fields) -> Response:
    if (removed := admin_of(request).remove_exception(request.path_params["id"])) is None:
        raise HTTPException(404, f"There is no exception {request.path_params['id']}.")
    return JSONResponse(exception_summary(removed))


ROUTES = [
    Route("/api/v1/incidents", incidents),
    Route("/api/v1/incidents/{id:int}", incident),
    action("/api/v1/incidents/{id:int}/{action}", act),
    action("/api/v1/incidents/{id:int}/notes/{note:int}/remove", remove_note),
    Route("/api/v1/actions", latest_actions),
    Route("/api/v1/exceptions", exceptions),
    action("/api/v1/exceptions/{id:int}/remove", remove_exception),
]

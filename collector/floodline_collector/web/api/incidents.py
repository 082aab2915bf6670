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
    """List incidents, oldest first, with their `total`.

    - limit: Only the newest so many: 1,000 unless given, and at most 10,000. With `state=open` there is no limit.
    - skip: Leave out the newest so many.
    """
    store, search, now = site_of(request).store, search_of(request), time.time()
    # Whoever asks what is open must be told of all of it.
    usual, most = (LARGEST_ID, LARGEST_ID) if search.only_open else (1000, MAX_LISTED)
    limit = count_parameter(request, "limit", usual, most=most)
    found = store.incidents.search(search, limit, count_parameter(request, "skip", 0, 0, LARGEST_ID))
    listed = [incident_summary(incident, now) for incident in reversed(found)]
    return JSONResponse({"incidents": listed, "total": store.incidents.count(search)})


def incident(request: Request) -> Response:
    """Show an incident with its votes, fingerprint, filters, log lines, topics, posts, notes, actions and exceptions.

    `why_no_filter` has a sentence for each vector with no safe filter, and `explains` lists the incidents that are
    part of this one. Where two incidents on one target turned out to be one, either id gives that one.
    """
    return JSONResponse(gather(site_of(request).store, incident_of(request)).document(time.time()))


def exceptions(request: Request) -> Response:
    """List the exceptions in force, as `floodline exceptions list --json` does."""
    active = site_of(request).store.exceptions.active(time.time())
    return JSONResponse({"exceptions": [exception_summary(exception) for exception in active]})


def act(request: Request, fields: Fields) -> Response:
    """Act on an incident, and get it back.

    The actions are `acknowledge`, `unacknowledge`, `note`, `real`, `false-alarm` and `undo-ruling`. They do what the
    commands under `floodline incidents` do.

    - text: For `note`, up to 10,000 characters.
    - except_for: For `false-alarm`, how long its vectors are excepted on its target, such as 7d.
    """
    admin_of(request).perform(incident_of(request).id, request.path_params["action"], fields)
    return incident(request)


def remove_note(request: Request, fields: Fields) -> Response:
    """Remove a note, and get the incident back."""
    admin_of(request).remove_note(incident_of(request).id, request.path_params["note"])
    return incident(request)


def latest_actions(request: Request) -> Response:
    """List what admins did, the newest first.

    - limit: How many: 100 unless given.
    """
    found = site_of(request).store.logbook.latest_actions(count_parameter(request, "limit", 100))
    return JSONResponse({"actions": list(map(action_summary, found))})


def remove_exception(request: Request, fields: Fields) -> Response:
    """End an exception, and get it back."""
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

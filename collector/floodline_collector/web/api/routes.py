"""The JSON API. docs/api.md describes it."""

import math
import time
from collections.abc import Mapping
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works
from floodline_collector.incidents import actions
from floodline_collector.incidents.describe import exception_summary, incident_summary, point_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.model.service import as_network
from floodline_collector.status.agents import agent_summary
from floodline_collector.status.explain import busiest, latest_time
from floodline_collector.status.explain import explain as explain_address
from floodline_collector.status.services import service_statuses
from floodline_collector.web.access.guard import check_csrf
from floodline_collector.web.queries import incident_of, parameter, range_of, service_of, time_parameter
from floodline_collector.web.site import site_of
from floodline_common.times import format_time

MAX_LISTED = 10_000


def services(request: Request) -> Response:
    site = site_of(request)
    found = [
        {
            "name": status.name,
            "state": status.state,
            "severity": status.severity,
            "open_incidents": [incident.id for incident in status.open_incidents],
            "blind_spots": status.blind_spots,
            "silenced_until": _time(status.silenced_until),
        }
        for status in service_statuses(site.settings, site.store, time.time())
    ]
    return JSONResponse({"services": found})


def timeline(request: Request) -> Response:
    service = service_of(request)
    span = range_of(request, service)
    points = site_of(request).store.timeline.read(service, span.start, span.end, _count(request, "points", 600))
    return JSONResponse({"service": service, "points": [point_summary(point) for point in points]})


def incidents(request: Request) -> Response:
    store, now = site_of(request).store, time.time()
    service = service_of(request) if request.query_params.get("service") else None
    start, end = time_parameter(request, "from", 0), time_parameter(request, "to", math.inf)
    if (state := request.query_params.get("state")) not in (None, "open"):
        raise HTTPException(400, "state: only `open` can be asked for")
    if state:
        found = [incident for incident in store.incidents.open_ones() if service in (None, incident.finding.service)]
    else:
        found = store.incidents.between(start, end, service, _count(request, "limit", 1000))
    return JSONResponse({"incidents": [incident_summary(incident, now) for incident in found]})


def incident(request: Request) -> Response:
    return JSONResponse(gather(site_of(request).store, incident_of(request)).document(time.time()))


def exceptions(request: Request) -> Response:
    active = site_of(request).store.exceptions.active(time.time())
    return JSONResponse({"exceptions": [exception_summary(exception) for exception in active]})


def agents(request: Request) -> Response:
    now = time.time()
    return JSONResponse({"agents": [agent_summary(agent, now) for agent in site_of(request).store.agents.all(now)]})


def feeds(request: Request) -> Response:
    found = [
        {
            "feed": feed.feed,
            "service": feed.service,
            "alive": feed_works(feed, time.time()),
            "last_heard": _time(feed.last_heard),
            "problem": feed.problem,
        }
        for feed in site_of(request).store.posts.feed_health()
    ]
    return JSONResponse({"feeds": found})


def top(request: Request) -> Response:
    found = busiest(site_of(request).store, time.time(), _count(request, "limit", 20))
    return JSONResponse({"targets": [target.document() for target in found]})


def explain(request: Request) -> Response:
    site, now = site_of(request), time.time()
    if (network := parameter(request, "address", as_network, None)) is None:
        raise HTTPException(400, "address: give an address or a prefix")
    moment = time_parameter(request, "at", 0) or latest_time(site.store, network, now)
    return JSONResponse(explain_address(site.store, network, moment, site.settings.vote).document(now))


async def act(request: Request) -> Response:
    fields = await _fields(request)
    found = await run_in_threadpool(incident_of, request)
    await run_in_threadpool(
        actions.perform, site_of(request).store, found, request.path_params["action"], fields, time.time()
    )
    return await run_in_threadpool(incident, request)


async def remove_exception(request: Request) -> Response:
    await _fields(request)
    removed = await run_in_threadpool(site_of(request).store.exceptions.remove, request.path_params["id"])
    if removed is None:
        raise HTTPException(404, f"There is no exception {request.path_params['id']}.")
    return JSONResponse(exception_summary(removed))


async def silence(request: Request) -> Response:
    fields = await _fields(request)
    service = await run_in_threadpool(service_of, request)
    until = await run_in_threadpool(actions.silence, site_of(request).store, service, fields, time.time())
    return JSONResponse({"service": service, "silenced_until": format_time(until)})


async def _fields(request: Request) -> Mapping[str, str]:
    check_csrf(request, request.headers.get("x-csrf-token"))
    try:
        body: dict[str, Any] = await request.json() if await request.body() else {}
        return {name: str(value) for name, value in body.items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        raise HTTPException(400, "the body must be a JSON object") from None


def _count(request: Request, name: str, default: int) -> int:
    return min(max(parameter(request, name, int, default), 1), MAX_LISTED)


def _time(moment: float | None) -> str | None:
    return None if moment is None else format_time(moment)


ROUTES = [
    Route("/api/v1/services", services),
    Route("/api/v1/services/{service}/silence", silence, methods=["POST"]),
    Route("/api/v1/timeline", timeline),
    Route("/api/v1/incidents", incidents),
    Route("/api/v1/incidents/{id:int}", incident),
    Route("/api/v1/incidents/{id:int}/{action}", act, methods=["POST"]),
    Route("/api/v1/exceptions", exceptions),
    Route("/api/v1/exceptions/{id:int}/remove", remove_exception, methods=["POST"]),
    Route("/api/v1/agents", agents),
    Route("/api/v1/feeds", feeds),
    Route("/api/v1/top", top),
    Route("/api/v1/explain", explain),
]

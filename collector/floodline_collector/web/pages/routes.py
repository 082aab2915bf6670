"""The pages."""

import math
import time
from collections.abc import Mapping

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works, is_silent
from floodline_collector.forecast import history
from floodline_collector.forecast.wording import describe_outlook
from floodline_collector.incidents import actions
from floodline_collector.incidents.detail import gather
from floodline_collector.status.agents import source_state
from floodline_collector.status.services import service_names, service_statuses
from floodline_collector.store.agents import Agent
from floodline_collector.web.access.guard import check_csrf
from floodline_collector.web.charts import chart
from floodline_collector.web.charts.outlooks import outcome, outlook_row
from floodline_collector.web.exports.incident_page import detail_values
from floodline_collector.web.exports.incidents import MEDIA_TYPES, export_incident
from floodline_collector.web.queries import Range, incident_of, range_of, service_of
from floodline_collector.web.rendering import page, zone_of
from floodline_collector.web.site import site_of
from floodline_common.times import DAY, HOUR, MINUTE

RECENT_INCIDENTS = 20
LISTED_AGENTS = 200
LISTED_OUTLOOKS = 14
PRESETS = {
    "5 min": 5 * MINUTE,
    "1 hour": HOUR,
    "1 day": DAY,
    "1 week": 7 * DAY,
    "1 month": 30 * DAY,
    "1 year": 365 * DAY,
}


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


def timeline(request: Request) -> Response:
    site, service = site_of(request), service_of(request)
    span, now = range_of(request, service), time.time()
    days = history.outlook_days(site.store, service, span.start, span.end + DAY * span.live)
    listed = [day for day in reversed(days) if day.outlook and day.outlook.trend.posts][:LISTED_OUTLOOKS]
    return page(
        request,
        "timeline.html",
        service=service,
        services=service_names(site.settings, site.store),
        span=span,
        presets={label: Range(now - seconds, now, True) for label, seconds in PRESETS.items()},
        chart=chart.draw(site.store, service, span, zone_of(request)),
        outlook_row=outlook_row(days, span),
        outlook_days=[(day, outcome(site.store, service, day, now)) for day in listed],
        describe_outlook=describe_outlook,
    )


def incident(request: Request) -> Response:
    store, found = site_of(request).store, incident_of(request)
    if found.id != request.path_params["id"]:
        return RedirectResponse(f"/incidents/{found.id}", 303)
    now = time.time()
    return page(
        request,
        "incident.html",
        silenced_until=store.alerts.silences(now).get(found.finding.service),
        **detail_values(store, gather(store, found), zone_of(request), now),
    )


def download(request: Request) -> Response:
    found, form = incident_of(request), request.path_params["form"]
    if form not in MEDIA_TYPES:
        raise HTTPException(404, f"An incident is exported as one of: {', '.join(MEDIA_TYPES)}.")
    return Response(
        export_incident(site_of(request).store, found, form, time.time()),
        media_type=MEDIA_TYPES[form],
        headers={"Content-Disposition": f'attachment; filename="incident-{found.id}.{form}"'},
    )


def agents(request: Request) -> Response:
    store, now = site_of(request).store, time.time()
    wanted = request.query_params.get("name", "").strip()
    matching = [agent for agent in store.agents.all(now) if wanted.lower() in agent.name.lower()]
    matching.sort(key=lambda agent: (agent.revoked, not is_silent(agent, now), not _has_problem(agent)))
    listed = [(agent, is_silent(agent, now)) for agent in matching[:LISTED_AGENTS]]
    return page(
        request,
        "agents.html",
        agents=listed,
        total=len(matching),
        wanted=wanted,
        feeds=store.posts.feed_health(),
        source_state=source_state,
        feed_works=feed_works,
    )


async def act(request: Request) -> Response:
    fields = await _fields(request)
    found = await run_in_threadpool(incident_of, request)
    await run_in_threadpool(
        actions.perform, site_of(request).store, found, request.path_params["action"], fields, time.time()
    )
    return RedirectResponse(f"/incidents/{found.id}", 303)


async def remove_exception(request: Request) -> Response:
    await _fields(request)
    removed = await run_in_threadpool(actions.remove_exception, site_of(request).store, request.path_params["id"])
    return RedirectResponse(f"/incidents/{removed.incident}", 303)


async def silence(request: Request) -> Response:
    fields = await _fields(request)
    service = await run_in_threadpool(service_of, request)
    await run_in_threadpool(actions.silence, site_of(request).store, service, fields, time.time())
    back = fields.get("incident", "")
    return RedirectResponse(f"/incidents/{back}" if back.isdecimal() else "/", 303)


async def _fields(request: Request) -> Mapping[str, str]:
    fields = {name: str(value) for name, value in (await request.form()).items()}
    check_csrf(request, fields.get("csrf"))
    return fields


def _has_problem(agent: Agent) -> bool:
    return agent.duplicate or any(source.problem for source in agent.health.sources)


ROUTES = [
    Route("/", overview),
    Route("/timeline", timeline),
    Route("/incidents/{id:int}", incident),
    Route("/incidents/{id:int}/export.{form}", download),
    Route("/incidents/{id:int}/{action}", act, methods=["POST"]),
    Route("/exceptions/{id:int}/remove", remove_exception, methods=["POST"]),
    Route("/services/{service}/silence", silence, methods=["POST"]),
    Route("/agents", agents),
]

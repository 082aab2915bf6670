"""Alert destinations and silences."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.alerts.silencing import end_silence, parse_start, set_silence, silence_summary
from floodline_collector.model.service import network_name, typed_network
from floodline_collector.model.silence import Silence
from floodline_collector.status.destinations import destination_statuses
from floodline_collector.status.services import service_names
from floodline_collector.web.api.acting import Fields, action, field
from floodline_collector.web.queries import service_of, zone_of
from floodline_collector.web.site import site_of
from floodline_common.times import format_time, parse_duration


def destinations(request: Request) -> Response:
    """List the alert destinations, each `delivering`, `failing` or `not tried`, with its undelivered alerts."""
    site = site_of(request)
    found = destination_statuses(site.settings.alerts, site.store)
    return JSONResponse({"destinations": [status.document() for status in found]})


def silences(request: Request) -> Response:
    """List the silences that are in force or to come."""
    listed = site_of(request).store.silences.not_over(time.time())
    return JSONResponse({"silences": list(map(silence_summary, listed))})


def add(request: Request, fields: Fields) -> Response:
    """Set a silence on one service, address or agent, and get it back.

    - service: The service to silence.
    - address: Or an address or a prefix.
    - agent: Or an agent; `*` is a wildcard.
    """
    site = site_of(request)
    if "scope" in fields:
        # The page's form has one box, and a list that says what is in it.
        fields = {**fields, fields["scope"]: fields.get("subject", "")}
    service, agent = (fields.get(name, "").strip() or None for name in ("service", "agent"))
    service_names(site.settings, site.store, service)
    address = network_name(field(fields, "address", typed_network)) if fields.get("address") else None
    return JSONResponse(silence_summary(_set(request, fields, service, address, agent)))


def silence_service(request: Request, fields: Fields) -> Response:
    """Hold back a service's alerts."""
    silence = _set(request, fields, service_of(request))
    return JSONResponse({"service": silence.service, "silenced_until": format_time(silence.until)})


def end(request: Request, fields: Fields) -> Response:
    """End a silence, or call off one that has yet to start."""
    number = request.path_params["id"]
    if (ended := end_silence(site_of(request).store, number, request.state.user, time.time())) is None:
        raise HTTPException(404, f"There is no silence {number}.")
    return JSONResponse(silence_summary(ended))


def _set(
    request: Request, fields: Fields, service: str | None, address: str | None = None, agent: str | None = None
) -> Silence:
    """What every silence takes.

    - duration: How long, such as 2h. 0 ends a silence.
    - start: A time, or a wait such as 2h. Unset, it is now.
    - reason: Why, for your colleagues.
    """
    now, zone = time.time(), zone_of(request)
    start = field(fields, "start", lambda text: parse_start(text, now, zone)) if fields.get("start") else now
    until, reason = start + field(fields, "duration", parse_duration), fields.get("reason", "").strip()
    silence = Silence(start, until, service, address, agent, reason, request.state.user)
    return set_silence(site_of(request).store, silence, now)


ROUTES = [
    Route("/api/v1/destinations", destinations),
    Route("/api/v1/silences", silences),
    action("/api/v1/silences", add),
    action("/api/v1/silences/{id:int}/end", end),
    action("/api/v1/services/{service}/silence", silence_service),
]

"""Bans and rules."""

import time
from collections.abc import Iterable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.mitigation import by_hand
from floodline_collector.mitigation.describe import ban_summary
from floodline_collector.model.ban import Ban
from floodline_collector.web.api.acting import Fields, action, field
from floodline_collector.web.queries import incident_of, time_parameter
from floodline_collector.web.site import site_of
from floodline_common.times import DAY, parse_duration


def bans(request: Request) -> Response:
    """List the bans and rules in force, and those that ended or were withheld lately.

    - from: How far back to go. Unset, it is a day.
    """
    return _listed(request, site_of(request).store.bans.since(time_parameter(request, "from", time.time() - DAY)))


def remove_ban(request: Request, fields: Fields) -> Response:
    """Ask for a ban or rule to be lifted. It is gone once its `state` is `ended`."""
    stored, number = site_of(request).store.bans, request.path_params["id"]
    if number >= 2**63 or (ban := stored.get(number)) is None or not stored.lift_one(ban, time.time(), by_hand=True):
        raise HTTPException(404, f"No ban or rule {number} is in force.")
    _record(request, "asked to lift", [ban])
    return _listed(request, filter(None, [stored.get(number)]))


def apply_rules(request: Request, fields: Fields) -> Response:
    """Apply the safe rules that an incident suggests.

    - vector: Only the rule for this vector.
    - duration: How long, such as 1h. Unset, it is the policy's.
    """
    site, vector = site_of(request), fields.get("vector") or None
    duration = field(fields, "duration", parse_duration) if fields.get("duration") else None
    applied = by_hand.apply_rules(site.store, site.settings, incident_of(request), vector, duration, time.time())
    _record(request, "asked for", applied)
    return _listed(request, applied)


def withdraw_rules(request: Request, fields: Fields) -> Response:
    """Withdraw an incident's rules.

    - vector: Only the rule for this vector.
    """
    store = site_of(request).store
    lifted = by_hand.withdraw_rules(store, incident_of(request), fields.get("vector") or None, time.time())
    _record(request, "asked to lift", lifted)
    return _listed(request, filter(None, (store.bans.get(ban.id) for ban in lifted)))


def _record(request: Request, verb: str, found: Iterable[Ban]) -> None:
    by_hand.record(site_of(request).store, request.state.user, verb, found, time.time())


def _listed(request: Request, found: Iterable[Ban]) -> Response:
    now = time.time()
    return JSONResponse({"armed": site_of(request).settings.bans.armed, "bans": [ban_summary(b, now) for b in found]})


ROUTES = [
    Route("/api/v1/bans", bans),
    action("/api/v1/bans/{id:int}/remove", remove_ban),
    action("/api/v1/incidents/{id:int}/apply-rules", apply_rules),
    action("/api/v1/incidents/{id:int}/withdraw-rules", withdraw_rules),
]

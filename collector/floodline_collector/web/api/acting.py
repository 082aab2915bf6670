"""What every POST to the API shares. The page's forms post to the same routes."""

import json
import time
from collections.abc import Callable, Mapping
from functools import wraps
from typing import TypeVar
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.incidents.actions import Admin
from floodline_collector.web.access.guard import check_csrf, own_path
from floodline_collector.web.site import site_of

Fields = Mapping[str, str]
T = TypeVar("T")


def action(path: str, handler: Callable[[Request, Fields], Response]) -> Route:
    """The handler runs in a thread, and finds who is acting in `request.state.user`."""

    @wraps(handler)
    async def endpoint(request: Request) -> Response:
        # curl calls any body a form, so a token's body is JSON whatever its header says.
        is_form = not request.state.by_token and "form" in request.headers.get("content-type", "")
        if is_form:
            fields = {name: str(value) for name, value in (await request.form()).items()}
            check_csrf(request, fields.get("csrf"))
        else:
            check_csrf(request, request.headers.get("x-csrf-token"))
            fields = _json_fields(await request.body())
        response = await run_in_threadpool(handler, request, fields)
        if is_form and "json" not in request.headers.get("accept", ""):
            # A browser that runs no script goes back to the page that it came from.
            return RedirectResponse(own_path(urlsplit(request.headers.get("referer", "")).path), 303)
        return response

    return Route(path, endpoint, methods=["POST"])


def field(fields: Fields, name: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(fields.get(name, ""))
    except ValueError as error:
        raise HTTPException(400, f"{name}: {error}") from None


def admin_of(request: Request) -> Admin:
    return Admin(site_of(request).store, request.state.user, time.time())


def _json_fields(body: bytes) -> dict[str, str]:
    try:
        given = {name: str(value) for name, value in json.loads(body or b"{}").items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        raise HTTPException(400, "the body must be a JSON object") from None
    # JSON can hold half of a character, which cannot be written out again.
    return {name: text.encode(errors="replace").decode() for name, text in given.items()}

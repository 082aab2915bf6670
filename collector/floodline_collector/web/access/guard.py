"""What stands before every request: the host check, sign-in, the CSRF check, size limits and security headers."""

import hashlib
import hmac
import re
import time
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.web.site import Site, site_of

MAX_BODY_BYTES = 256 * 1024
# The router reads an id with `int`, which raises on more than 4,300 digits.
_LONGEST_PATH = 2048
_OPEN_PATHS = ("/login", "/healthz")
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
    response = await _refusal(request) or await call_next(request)
    response.headers.update(_HEADERS)
    return response


def is_for_programs(request: Request) -> bool:
    """Such a request is refused in JSON, and never sent to the sign-in page."""
    has_token = request.headers.get("authorization", "").lower().startswith("bearer")
    return has_token or request.scope["path"].lstrip("/").partition("/")[0] in ("api", "metrics", "healthz")


def own_path(wanted: str) -> str:
    """Where to send a browser, which is never to another site."""
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"


def cookie_name(request: Request) -> str:
    """Browsers share cookies across a host's ports, and a demo must not sign anybody out of the real page."""
    return f"floodline-{request.url.port or 'session'}"


def csrf_token(request: Request) -> str:
    return hmac.new(request.cookies.get(cookie_name(request), "").encode(), b"csrf", hashlib.sha256).hexdigest()


def check_csrf(request: Request, given: object) -> None:
    """A browser adds the cookie to any site's request; it never adds a bearer token."""
    if not request.state.by_token and not hmac.compare_digest(str(given).encode(), csrf_token(request).encode()):
        raise HTTPException(403, "This form did not come from Floodline's own page. Reload the page and try again.")


async def _refusal(request: Request) -> Response | None:
    site, path = site_of(request), request.scope["path"]
    if not _is_our_host(request.headers.get("host", ""), site):
        return _refuse(request, "This host name is not in web.hosts in the collector's config.", 421)
    if len(path) > _LONGEST_PATH:
        return _refuse(request, f"A path has at most {_LONGEST_PATH:,} characters.", 414)
    if request.method not in ("GET", "HEAD"):
        if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return _refuse(request, "Requests from other sites are refused.", 403)
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _refuse(request, f"A request states its length, which is at most {MAX_BODY_BYTES:,} bytes.", 413)
    if path in _OPEN_PATHS or path.startswith("/static/"):
        return None
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    request.state.by_token = scheme.lower() == "bearer"
    secret = token.strip() if request.state.by_token else request.cookies.get(cookie_name(request), "")
    try:
        grant = await run_in_threadpool(site.store.access.find, secret, time.time())
    except StoreUnavailable:
        return _refuse(request, "The database is away. Agents keep their reports until it is back.", 503)
    if grant and grant.kind in (("token", "read-only token") if request.state.by_token else ("session",)):
        if grant.kind == "read-only token" and request.method not in ("GET", "HEAD"):
            return _refuse(request, "This token is read-only.", 403)
        request.state.user = grant.name
        return None
    if is_for_programs(request):
        advice = "send Authorization: Bearer TOKEN; `floodline access token NAME` makes one"
        return JSONResponse({"error": advice}, 401, {"WWW-Authenticate": "Bearer"})
    wanted = f"{path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)


def _refuse(request: Request, reason: str, status: int) -> Response:
    return JSONResponse({"error": reason}, status) if is_for_programs(request) else PlainTextResponse(reason, status)


def _is_our_host(header: str, site: Site) -> bool:
    """DNS rebinding needs a name, so any address is safe."""
    with suppress(ValueError):
        address = urlsplit(f"//{header}")
        name, _ = address.hostname or "", address.port
        return name in ("localhost", *(host.lower() for host in site.settings.web.hosts)) or bool(ip_address(name))
    return False

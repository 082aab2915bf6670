"""Signing in with a link or a token, and out again."""

import time
from urllib.parse import parse_qs, quote, unquote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.web.access.guard import check_csrf, cookie_name, own_path
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of
from floodline_common.times import HOUR


async def login(request: Request) -> Response:
    fields = await request.form() if request.method == "POST" else request.query_params
    given = str(fields.get("token", "")).strip()
    # People paste the whole link.
    secret = parse_qs(given.partition("?")[2]).get("token", [given])[0]
    wanted = str(fields.get("next") or unquote(request.cookies.get(_next_cookie(request), "/")))
    return await run_in_threadpool(_sign_in, request, secret, own_path(wanted))


def _sign_in(request: Request, secret: str, wanted: str) -> Response:
    site, now = site_of(request), time.time()
    access, response = site.store.access, RedirectResponse(wanted, 303)
    response.delete_cookie(_next_cookie(request))
    grant, current = access.find(secret, now), access.find(request.cookies.get(cookie_name(request), ""), now)
    if grant and grant.kind not in ("token", "link"):
        grant = None
    if current and current.kind == "session" and (not grant or grant.name == current.name):
        return response
    if not grant:
        return _ask(request, wanted, refused=bool(secret))
    if request.method != "POST":
        # Chat programs and mail scanners open every link that they see, and press no button.
        return page(request, "pages/login.html", refused=False, wanted=wanted, name=grant.name, secret=secret)
    if grant.kind == "link" and not access.withdraw(secret):
        return _ask(request, wanted, refused=True)
    lifetime = site.settings.web.session_lifetime
    lifetime = min(lifetime, grant.expires - now) if grant.kind == "token" else lifetime
    session = access.grant("session", grant.name, now, lifetime)
    # Lax, so that a link in a chat alert opens signed in.
    response.set_cookie(
        cookie_name(request), session, int(lifetime), httponly=True, samesite="lax", secure=site.settings.web.secure
    )
    return response


def _ask(request: Request, wanted: str, *, refused: bool) -> Response:
    response = page(
        request, "pages/login.html", status=401 if refused else 200, refused=refused, wanted=wanted, name=None
    )
    # Whoever followed an alert's link now fetches a sign-in link, which opens in another tab and knows nothing of it.
    # The browser's own requests, such as for an icon, come here too.
    if wanted != "/" and request.headers.get("sec-fetch-dest", "document") == "document":
        response.set_cookie(_next_cookie(request), quote(wanted, safe=""), HOUR, httponly=True, samesite="lax")
    return response


def _next_cookie(request: Request) -> str:
    return f"{cookie_name(request)}-next"


async def logout(request: Request) -> Response:
    check_csrf(request, (await request.form()).get("csrf"))
    await run_in_threadpool(site_of(request).store.access.withdraw, request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookie_name(request))
    return response


ROUTES = [Route("/login", login, methods=["GET", "POST"]), Route("/logout", logout, methods=["POST"])]

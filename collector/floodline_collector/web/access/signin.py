"""Signing in with a link or a token, and out again."""

import re
import time

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.web.access.guard import check_csrf, cookie_name
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


async def login(request: Request) -> Response:
    fields = await request.form() if request.method == "POST" else request.query_params
    wanted = str(fields.get("next", "/"))
    # People paste the whole link.
    secret = str(fields.get("token", "")).strip().rpartition("token=")[2].partition("&")[0]
    return await run_in_threadpool(_sign_in, request, secret, wanted if _OWN_PATH.fullmatch(wanted) else "/")


def _sign_in(request: Request, secret: str, wanted: str) -> Response:
    site, now = site_of(request), time.time()
    access, response = site.store.access, RedirectResponse(wanted, 303)
    if access.find(request.cookies.get(cookie_name(request), ""), now):
        return response
    grant = access.find(secret, now) if request.method != "HEAD" else None
    # A link works once, so signing in uses it up.
    if not grant or grant.kind not in ("token", "link") or (grant.kind == "link" and not access.withdraw(secret)):
        return page(request, "login.html", status=401 if secret else 200, refused=bool(secret), wanted=wanted)
    lifetime = site.settings.web.session_lifetime
    lifetime = min(lifetime, grant.expires - now) if grant.kind == "token" else lifetime
    session = access.grant("session", grant.name, now, lifetime)
    # Lax, so that a link in a chat alert opens signed in.
    response.set_cookie(
        cookie_name(request), session, int(lifetime), httponly=True, samesite="lax", secure=site.settings.web.secure
    )
    return response


async def logout(request: Request) -> Response:
    check_csrf(request, (await request.form()).get("csrf"))
    await run_in_threadpool(site_of(request).store.access.withdraw, request.cookies.get(cookie_name(request), ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(cookie_name(request))
    return response


ROUTES = [Route("/login", login, methods=["GET", "POST"]), Route("/logout", logout, methods=["POST"])]

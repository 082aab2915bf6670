"""The web application, and serving it."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from floodline_collector.store import Store
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.web import healthz, monitoring
from floodline_collector.web.access import signin
from floodline_collector.web.access.guard import guard, is_for_programs, own_path
from floodline_collector.web.api import routes as api
from floodline_collector.web.pages import routes as pages
from floodline_collector.web.rendering import page
from floodline_collector.web.settings import LINK_LIFETIME
from floodline_collector.web.site import Site
from floodline_common.errors import FloodlineError
from floodline_common.text import printable
from floodline_proto.addresses import split_address


def application(site: Site) -> Starlette:
    static = Mount("/static", StaticFiles(packages=[("floodline_collector.web", "static")]))
    app = Starlette(
        routes=[*pages.ROUTES, *signin.ROUTES, *api.ROUTES, *monitoring.ROUTES, *healthz.ROUTES, static],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
        exception_handlers={HTTPException: _explain_error, FloodlineError: _explain_error, Exception: _explain_error},
    )
    app.router.redirect_slashes = False
    app.state.site = site
    return app


@asynccontextmanager
async def serving(site: Site) -> AsyncIterator[str]:
    """Serve the page while the block lasts. Gives its URL."""
    settings = site.settings.web
    config = uvicorn.Config(
        application(site),
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        lifespan="off",
        ws="none",
        log_config=None,
        # A sign-in link would be in it.
        access_log=False,
        server_header=False,
        limit_concurrency=500,
        timeout_graceful_shutdown=2,
    )
    host, port = split_address(settings.listen)
    try:
        config.load()
    except OSError as error:
        raise FloodlineError(
            f"{settings.tls_certificate} and {settings.tls_key} (web.tls_*): {error.strerror}"
        ) from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise FloodlineError(f"cannot serve the page on {settings.listen} (web.listen): {cause}") from None
    # Connections inherit it. Without it a response's body waits 40 ms for the acknowledgement of its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = _Server(config)
    with listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield settings.url(listener.getsockname()[1])
        finally:
            server.should_exit = True
            await running


def sign_in_link(store: Store, url: str, name: str = "admin", then: str = "") -> str:
    """Good once, for a day."""
    token = store.access.grant("link", name, time.time(), LINK_LIFETIME)
    return f"{url}/login?{urlencode({'token': token} | ({'next': then} if then else {}), safe='/')}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The collector decides when to stop."""
        yield


def _explain_error(request: Request, error: Exception) -> Response:
    path, headers = request.scope["path"], None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
        if message == "Not Found":
            if path.endswith("/") and not is_for_programs(request):
                return RedirectResponse(own_path(path.rstrip("/")), 303)
            message = f"There is nothing at {path}."
        elif status == 405:
            message = f"{path} does not take {request.method}."
    elif isinstance(error, FloodlineError):
        status, message = 503 if isinstance(error, StoreUnavailable) else 400, str(error)
    else:
        status, message = 500, "This is a fault in Floodline. The collector's log has the cause."
    if is_for_programs(request):
        return JSONResponse({"error": printable(message)}, status, headers)
    return page(request, "pages/error.html", status=status, message=message)

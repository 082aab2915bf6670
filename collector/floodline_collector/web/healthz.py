"""`/healthz`."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.web.site import site_of


async def health(request: Request) -> Response:
    """Ask whether the collector is healthy: 200 with `ok`, or 503 with `not storing` or `failing`.

    It needs no sign-in, so it says nothing of the cause. It takes no thread, so it answers while the store hangs.
    """
    site = site_of(request)
    status = "not storing" if site.problem() else "failing" if site.faults() else "ok"
    return JSONResponse({"status": status}, 200 if status == "ok" else 503)


ROUTES = [Route("/healthz", health)]

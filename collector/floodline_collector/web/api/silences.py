"""Silences."""

import time

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from floodline_collector.incidents import actions
from floodline_collector.web.api.acting import Fields, action
from floodline_collector.web.queries import service_of
from floodline_collector.web.site import site_of
from floodline_common.times import format_time


def silence_service(request: Request, fields: Fields) -> Response:
    service = service_of(request)
    until = actions.silence(site_of(request).store, service, fields, time.time())
    return JSONResponse({"service": service, "silenced_until": format_time(until)})


ROUTES = [
    action("/api/v1/services/{service}/silence", silence_service),
]

"""Finding incidents, and one incident."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.incidents.detail import gather
from floodline_collector.web.exports.incident_page import detail_values
from floodline_collector.web.exports.incidents import MEDIA_TYPES, export_incident
from floodline_collector.web.queries import incident_of, zone_of
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of


def incident(request: Request) -> Response:
    store, found = site_of(request).store, incident_of(request)
    if found.id != request.path_params["id"]:
        return RedirectResponse(f"/incidents/{found.id}", 303)
    now = time.time()
    return page(
        request,
        "incident.html",
        silenced_until=store.silences.of_services(now).get(found.finding.service),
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


ROUTES = [
    Route("/incidents/{id:int}", incident),
    Route("/incidents/{id:int}/export.{form}", download),
]

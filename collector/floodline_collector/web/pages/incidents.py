"""Finding incidents, and one incident."""

import time
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from floodline_collector.incidents import actions
from floodline_collector.incidents.describe import vector_name
from floodline_collector.incidents.detail import gather
from floodline_collector.mitigation.by_hand import suggested_rules
from floodline_collector.model.search import Search
from floodline_collector.model.silence import is_silenced
from floodline_collector.status.services import service_names
from floodline_collector.web.exports.incident_page import detail_values
from floodline_collector.web.exports.incidents import MEDIA_TYPES, as_csv_text, export_incident
from floodline_collector.web.exports.report import report_html
from floodline_collector.web.pages.paging import PAGE_SIZE, Pager
from floodline_collector.web.pages.traffic import sources_card
from floodline_collector.web.queries import incident_of, search_of, zone_of
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of

_FILTERS = ("address", "vector", "level", "kind", "service", "state", "from", "to")


def incidents(request: Request) -> Response:
    site, refusal = site_of(request), None
    stored = site.store.incidents
    try:
        search = search_of(request)
    except HTTPException as error:
        # The form stays, with what was typed.
        search, refusal = Search(), error.detail
    pager = Pager(request, stored.count(search))
    asked = {name: request.query_params.get(name, "") for name in _FILTERS}
    return page(
        request,
        "pages/incidents.html",
        status=400 if refusal else 200,
        refusal=refusal,
        search=search,
        asked=asked,
        query=urlencode({name: value for name, value in asked.items() if value}),
        vectors=[(name, vector_name(name)) for name in sorted({*stored.vectors(), *filter(None, [search.vector])})],
        services=[(name, name) for name in service_names(site.settings, site.store)],
        found=stored.search(search, PAGE_SIZE, pager.skip),
        pager=pager,
    )


def incident(request: Request) -> Response:
    site, found, now = site_of(request), incident_of(request), time.time()
    if found.id != request.path_params["id"]:
        return RedirectResponse(f"/incidents/{found.id}", 303)
    values = detail_values(site.store, gather(site.store, found), zone_of(request), now, internal=True)
    applied = [ban.rule for ban in values["bans"] if ban.rule and ban.ended is None]
    suggested = suggested_rules(found, site.settings) if found.is_open and site.settings.bans.armed else []
    return page(
        request,
        "pages/incident.html",
        sources=sources_card(site_of(request), found.finding),
        silences=[silence for silence in site.store.silences.not_over(now) if is_silenced(found.finding, [silence])],
        rules=[rule for rule in suggested if not any(other.covers(rule) for other in applied)],
        deeds=actions,
        **values,
    )


def download_list(request: Request) -> Response:
    """Get a list of incidents as CSV."""
    found = site_of(request).store.incidents.each(search_of(request))
    return _attachment(as_csv_text(found, time.time()), "incidents", "csv")


def download_report(request: Request) -> Response:
    """Get a period's incidents as one HTML file, as `floodline report` writes it."""
    site, search = site_of(request), search_of(request)
    services = service_names(site.settings, site.store, search.service)
    return _attachment(report_html(site.store, search, services, time.time(), zone_of(request)), "report", "html")


def download(request: Request) -> Response:
    """Export an incident. The form is `html`, `json`, `csv` or `pcap`."""
    found, form = incident_of(request), request.path_params["form"]
    if form not in MEDIA_TYPES:
        raise HTTPException(404, f"An incident is exported as one of: {', '.join(MEDIA_TYPES)}.")
    return _attachment(export_incident(site_of(request).store, found, form, time.time()), f"incident-{found.id}", form)


def _attachment(content: str | bytes, name: str, form: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{form}"'}
    return Response(content, media_type=MEDIA_TYPES[form], headers=headers)


ROUTES = [
    Route("/incidents", incidents),
    Route("/incidents.csv", download_list),
    Route("/report.html", download_report),
    Route("/incidents/{id:int}", incident),
    Route("/incidents/{id:int}/export.{form}", download),
]

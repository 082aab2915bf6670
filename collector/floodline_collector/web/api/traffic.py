"""Traffic history, and the sources of an attack."""

import time

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.traffic.history import History
from floodline_collector.traffic.owners import owners_in
from floodline_collector.traffic.report import (
    MOST_TOP,
    RANKINGS,
    TOP,
    Ranking,
    TrafficReport,
    UnknownLink,
    find_subject,
    traffic_report,
)
from floodline_collector.traffic.sources import NO_LIST, AttackSources, attack_sources
from floodline_collector.web.queries import Range, count_parameter, incident_of, parameter, range_of
from floodline_collector.web.site import site_of
from floodline_proto.traffic import MOST_SOURCES


def traffic_range(request: Request) -> Range:
    if any(request.query_params.get(name) for name in ("last", "from", "to")):
        return range_of(request, "")
    start, end = History(site_of(request).store).default_range(now := time.time())
    return Range(start, end, live=end == now)


def ranking_of(request: Request) -> Ranking:
    wanted = parameter(request, "by", str.lower, "bits")
    if (ranking := next((one for one in RANKINGS if one == wanted), None)) is None:
        raise HTTPException(400, f"by: it is one of {', '.join(RANKINGS)}")
    return ranking


def report_of(request: Request, span: Range) -> TrafficReport:
    store, asked = site_of(request).store, request.query_params
    try:
        subject = find_subject(store, asked.get("address"), asked.get("link"))
    except UnknownLink as error:
        raise HTTPException(404, str(error)) from None
    limit = count_parameter(request, "limit", TOP, most=MOST_TOP)
    return traffic_report(store, subject, span.start, span.end, ranking_of(request), limit)


def traffic(request: Request) -> Response:
    """Get traffic history and top talkers, as `floodline traffic --json` does.

    - address: One address or prefix.
    - link: Or one link, by name.
    - by: What ranks the lists: bits, in, out, packets or peak.
    - limit: How many to list: 20 unless given, and at most 1,000.
    """
    return JSONResponse(report_of(request, traffic_range(request)).document())


def _sources_of(request: Request) -> AttackSources:
    if (found := attack_sources(site_of(request).store, incident_of(request).finding)) is None:
        raise HTTPException(404, NO_LIST)
    return found


def sources(request: Request) -> Response:
    """List who sent an attack.

    - limit: How many: 100 unless given.
    """
    found, limit = _sources_of(request), count_parameter(request, "limit", 100, most=MOST_SOURCES)
    with owners_in(site_of(request).settings.traffic.mmdb) as owners:
        return JSONResponse(found.document(owners, limit))


def abuse_report(request: Request) -> Response:
    """Get all of an attack's sources as CSV, for an abuse report."""
    found, name = _sources_of(request), f"incident-{incident_of(request).id}-sources.csv"
    with owners_in(site_of(request).settings.traffic.mmdb) as owners:
        text = found.as_csv(owners)
    return Response(text, media_type="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})


ROUTES = [
    Route("/api/v1/traffic", traffic),
    Route("/api/v1/incidents/{id:int}/sources", sources),
    Route("/api/v1/incidents/{id:int}/sources.csv", abuse_report),
]

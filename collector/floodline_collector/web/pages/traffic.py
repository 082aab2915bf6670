"""Traffic history: of everything, or of one address, prefix or link."""

import time
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.model.finding import Finding
from floodline_collector.model.search import Search
from floodline_collector.store.traffic import Link
from floodline_collector.traffic import wording
from floodline_collector.traffic.history import History
from floodline_collector.traffic.owners import Owners, owners_in
from floodline_collector.traffic.report import MOST_TOP, TOP, subject_name
from floodline_collector.traffic.sources import attack_sources
from floodline_collector.web.api.traffic import ranking_of, report_of, traffic_range
from floodline_collector.web.charts.traffic import draw_traffic
from floodline_collector.web.queries import Range, count_parameter, zone_of
from floodline_collector.web.rendering import page
from floodline_collector.web.site import Site, site_of
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, HOUR

LISTED_INCIDENTS, LISTED_SOURCES = 10, 10
PRESETS = {
    "1 hour": HOUR,
    "1 day": DAY,
    "1 week": 7 * DAY,
    "1 month": 30 * DAY,
    "1 year": 365 * DAY,
}
RANKINGS = {"bits": "In and out", "in": "In", "out": "Out", "packets": "Packets", "peak": "Peak"}


def traffic(request: Request) -> Response:
    site, span, by = site_of(request), traffic_range(request), ranking_of(request)
    report, limit = report_of(request, span), count_parameter(request, "limit", TOP, most=MOST_TOP)
    name, is_link = subject_name(report.subject), isinstance(report.subject, Link)
    here = {"link" if is_link else "address": name, "by": None if by == "bits" else by}

    def href(when: Range | None = span, **changes: object) -> str:
        asked = {key: value for key, value in (here | changes).items() if value}
        return "/traffic?" + urlencode(asked | (when.parameters() if when else {}), safe=":/")

    extent = History(site.store).extent
    end = extent[1] if extent and not site.is_live else time.time()
    search = Search(target=name) if name and not is_link else None
    return page(
        request,
        "pages/traffic.html",
        name=name,
        is_link=is_link,
        is_address=bool(name) and not is_link and "/" not in str(name),
        has_history=bool(extent),
        span=span,
        presets={label: Range(max(0, end - seconds), end, site.is_live) for label, seconds in PRESETS.items()},
        rankings=RANKINGS,
        by=by,
        more=min(5 * limit, MOST_TOP) if limit < MOST_TOP else None,
        href=href,
        report=report,
        chart=draw_traffic(report, span, zone_of(request)) if report.summary else None,
        incidents=site.store.incidents.search(search, LISTED_INCIDENTS) if search else None,
        incident_count=site.store.incidents.count(search) if search else 0,
        words=wording,
    )


def sources_card(site: Site, finding: Finding) -> dict[str, Any] | None:
    """For an incident's page, which must open even if an MMDB file does not."""
    if (found := attack_sources(site.store, finding)) is None:
        return None
    try:
        with owners_in(site.settings.traffic.mmdb) as owners:
            return found.document(owners, LISTED_SOURCES) | {"has_owners": bool(owners), "problem": ""}
    except FloodlineError as error:
        return found.document(Owners(), LISTED_SOURCES) | {"has_owners": False, "problem": str(error)}


ROUTES = [Route("/traffic", traffic)]

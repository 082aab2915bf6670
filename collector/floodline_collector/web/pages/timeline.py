"""A service's timeline."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.forecast import history
from floodline_collector.forecast.wording import describe_outlook
from floodline_collector.model.search import Search
from floodline_collector.status.services import service_names
from floodline_collector.web.charts import chart
from floodline_collector.web.charts.outlooks import outcome, outlook_row
from floodline_collector.web.queries import Range, default_range, range_of, service_of, zone_of
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of
from floodline_common.times import DAY, HOUR, MINUTE

LISTED_INCIDENTS, LISTED_OUTLOOKS = 20, 14
PRESETS = {
    "5 min": 5 * MINUTE,
    "1 hour": HOUR,
    "1 day": DAY,
    "1 week": 7 * DAY,
    "1 month": 30 * DAY,
    "1 year": 365 * DAY,
}


def timeline(request: Request) -> Response:
    site, service = site_of(request), service_of(request)
    span, now = range_of(request, service), time.time()
    days = history.outlook_days(site.store, service, span.start, span.end + DAY * span.live)
    listed = [day for day in reversed(days) if day.outlook and day.outlook.trend.posts][:LISTED_OUTLOOKS]
    end = now if site.is_live else default_range(site, service).end
    in_range = Search(span.start, span.end, service)
    return page(
        request,
        "pages/timeline.html",
        service=service,
        services=service_names(site.settings, site.store),
        span=span,
        href=lambda when: f"?{when.query(service)}",
        presets={label: Range(max(0, end - seconds), end, site.is_live) for label, seconds in PRESETS.items()},
        chart=chart.draw(site.store, service, span, zone_of(request)),
        listed=site.store.incidents.search(in_range, LISTED_INCIDENTS),
        total=site.store.incidents.count(in_range),
        fixed=Range(span.start, span.end),
        outlook_row=outlook_row(days, span),
        outlook_days=[(day, outcome(site.store, service, day, now)) for day in listed],
        describe_outlook=describe_outlook,
    )


ROUTES = [
    Route("/timeline", timeline),
]

"""Destinations, what has and has not reached them, and silences."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.status.destinations import destination_statuses
from floodline_collector.status.services import service_names
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of

LISTED_MESSAGES = 20


def alerts(request: Request) -> Response:
    site, now = site_of(request), time.time()
    store = site.store
    agents = [agent.name for agent in store.agents.all(now) if not agent.revoked]
    return page(
        request,
        "pages/alerts.html",
        destinations=destination_statuses(site.settings.alerts, store),
        undelivered=store.alerts.undelivered(LISTED_MESSAGES),
        latest=store.alerts.latest(LISTED_MESSAGES)[::-1],
        most=LISTED_MESSAGES,
        silences=store.silences.not_over(now),
        names=[*service_names(site.settings, store), *agents],
    )


ROUTES = [Route("/alerts", alerts)]

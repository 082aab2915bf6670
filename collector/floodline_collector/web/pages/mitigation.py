"""Bans, rules and exceptions."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.web.pages.paging import PAGE_SIZE, Pager
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of


def mitigation(request: Request) -> Response:
    site = site_of(request)
    bans = site.store.bans
    pager = Pager(request, bans.count_past())
    return page(
        request,
        "pages/mitigation.html",
        settings=site.settings.bans,
        live=sorted(bans.live(), key=lambda ban: not (ban.problem or ban.fault)),
        past=bans.past(PAGE_SIZE, pager.skip),
        pager=pager,
        exceptions=site.store.exceptions.active(time.time()),
    )


ROUTES = [Route("/mitigation", mitigation)]

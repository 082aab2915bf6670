"""The first page: what needs an admin now."""

import os
import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works
from floodline_collector.model.search import Search
from floodline_collector.status.agents import standing_of
from floodline_collector.status.destinations import destination_statuses
from floodline_collector.status.services import service_statuses
from floodline_collector.web.charts import chart
from floodline_collector.web.queries import Range, default_range
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of
from floodline_common.times import HOUR

OPEN_INCIDENTS, RECENT_INCIDENTS, RECENT_ACTIONS = 20, 10, 8


def overview(request: Request) -> Response:
    site, now = site_of(request), time.time()
    store, statuses = site.store, service_statuses(site.settings, site.store, now)
    open_ones = sorted((one for s in statuses for one in s.open_incidents), key=lambda one: -one.finding.severity)
    recent = store.incidents.search(Search(), RECENT_INCIDENTS + min(len(open_ones), OPEN_INCIDENTS))
    agents = [agent for agent in store.agents.all(now) if not agent.revoked]
    standings = [(agent.name, standing_of(agent, site.settings.alerts, now)) for agent in agents]
    spans = {s.name: Range(now - HOUR, now, True) if site.is_live else default_range(site, s.name) for s in statuses}
    has_data = bool(store.timeline.services())
    return page(
        request,
        "pages/overview.html",
        statuses=statuses if agents or has_data else [],
        spans=spans,
        plots={name: chart.severity_alone(store, name, span) for name, span in spans.items()},
        open_incidents=open_ones[:OPEN_INCIDENTS],
        open_count=len(open_ones),
        ended=[incident for incident in recent if not incident.is_open][:RECENT_INCIDENTS],
        total=store.incidents.count(Search()),
        # Posts alone give a timeline too, and the steps still apply then.
        first_run=site.is_live and not any(agent.last_heard for agent in agents) and bool(agents or not recent),
        invited=bool(agents) or store.agents.has_invitation(now),
        enrolled=[agent.name for agent in agents],
        is_service="STATE_DIRECTORY" in os.environ,
        unwell=[(name, standing) for name, standing in standings if standing.state != "working"],
        dead_feeds=[feed for feed in store.posts.feed_health() if not feed_works(feed, now)],
        failing=[one for one in destination_statuses(site.settings.alerts, store) if one.problem],
        has_destination=bool(site.settings.alerts.destination),
        bans=sorted(store.bans.live(), key=lambda ban: not (ban.problem or ban.fault)),
        exceptions=store.exceptions.active(now),
        actions=store.logbook.latest_actions(RECENT_ACTIONS),
        silences=store.silences.not_over(now),
    )


ROUTES = [Route("/", overview)]

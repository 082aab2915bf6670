"""Agents and social feeds."""

import time

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works
from floodline_collector.status.agents import agent_summary
from floodline_collector.web.site import site_of
from floodline_common.times import format_time


def agents(request: Request) -> Response:
    """List each agent's state, clock offset, health and sources, as `floodline agents list --json` does."""
    now = time.time()
    return JSONResponse({"agents": [agent_summary(agent, now) for agent in site_of(request).store.agents.all(now)]})


def feeds(request: Request) -> Response:
    """List the social feeds. One is not `alive` from its first failed request."""
    found = [
        {
            "feed": feed.feed,
            "service": feed.service,
            "alive": feed_works(feed, time.time()),
            "last_heard": feed.last_heard and format_time(feed.last_heard),
            "problem": feed.problem,
        }
        for feed in site_of(request).store.posts.feed_health()
    ]
    return JSONResponse({"feeds": found})


ROUTES = [
    Route("/api/v1/agents", agents),
    Route("/api/v1/feeds", feeds),
]

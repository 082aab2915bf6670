"""Agents and social feeds."""

import time

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works, is_silent
from floodline_collector.status.agents import source_state
from floodline_collector.store.agents import Agent
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of

LISTED_AGENTS = 200


def agents(request: Request) -> Response:
    store, now = site_of(request).store, time.time()
    wanted = request.query_params.get("name", "").strip()
    matching = [agent for agent in store.agents.all(now) if wanted.lower() in agent.name.lower()]
    matching.sort(key=lambda agent: (agent.revoked, not is_silent(agent, now), not _has_problem(agent)))
    listed = [(agent, is_silent(agent, now)) for agent in matching[:LISTED_AGENTS]]
    return page(
        request,
        "agents.html",
        agents=listed,
        total=len(matching),
        wanted=wanted,
        feeds=store.posts.feed_health(),
        source_state=source_state,
        feed_works=feed_works,
    )


def _has_problem(agent: Agent) -> bool:
    return agent.duplicate or any(source.problem for source in agent.health.sources)


ROUTES = [
    Route("/agents", agents),
]

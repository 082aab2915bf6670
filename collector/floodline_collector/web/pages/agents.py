"""Agents and social feeds."""

import re
import time
from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from floodline_collector.alerts.blind_spots import feed_works
from floodline_collector.status.agents import STANDINGS, source_state, standing_of
from floodline_collector.web.pages.paging import PAGE_SIZE, Pager
from floodline_collector.web.rendering import page
from floodline_collector.web.site import site_of


def agents(request: Request) -> Response:
    site, now = site_of(request), time.time()
    name, state = request.query_params.get("name", "").strip(), request.query_params.get("state", "")
    everyone = [(agent, standing_of(agent, site.settings.alerts, now)) for agent in site.store.agents.all(now)]
    named = [(agent, standing) for agent, standing in everyone if name.lower() in agent.name.lower()]
    matching = [(agent, standing) for agent, standing in named if state in ("", standing.state)]
    matching.sort(key=lambda pair: (pair[1].rank, _counting_order(pair[0].name)))
    counts, pager = Counter(standing.state for _, standing in named), Pager(request, len(matching))
    return page(
        request,
        "pages/agents.html",
        agents=matching[pager.skip : pager.skip + PAGE_SIZE],
        pager=pager,
        enrolled=len(everyone),
        counts=[(one, level, counts[one]) for one, level in STANDINGS.items() if counts[one] or one == state],
        name=name,
        state=state,
        feeds=site.store.posts.feed_health(),
        feed_works=feed_works,
    )


def agent(request: Request) -> Response:
    site, now = site_of(request), time.time()
    if (found := site.store.agents.get(request.path_params["name"], now)) is None:
        raise HTTPException(404, f"There is no agent {request.path_params['name']}.")
    return page(
        request,
        "pages/agent.html",
        agent=found,
        standing=standing_of(found, site.settings.alerts, now),
        silences=[silence for silence in site.store.silences.not_over(now) if silence.covers_agent(found.name)],
        source_state=source_state,
    )


def _counting_order(name: str) -> str:
    """web2 comes before web10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


ROUTES = [Route("/agents", agents), Route("/agents/{name}", agent)]

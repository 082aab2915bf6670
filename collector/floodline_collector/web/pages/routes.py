"""Every page."""

from floodline_collector.web.pages import agents, alerts, incidents, mitigation, overview, timeline, traffic

ROUTES = [
    route
    for subject in (overview, incidents, timeline, traffic, mitigation, alerts, agents)
    for route in subject.ROUTES
]

"""Every page."""

from floodline_collector.web.pages import agents, incidents, overview, timeline

ROUTES = [route for subject in (overview, incidents, timeline, agents) for route in subject.ROUTES]

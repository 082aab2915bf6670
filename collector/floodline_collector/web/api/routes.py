"""Every route of the API."""

from floodline_collector.web.api import bans, incidents, posts, services, silences, sources, targets, traffic

# A narrower route, such as one more action on an incident, stands before `incidents`.
ROUTES = [
    route
    for subject in (services, posts, silences, sources, targets, bans, traffic, incidents)
    for route in subject.ROUTES
]

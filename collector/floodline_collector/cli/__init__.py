"""The `floodline` program.

A command's module is loaded only when it runs. An import stands inside a function where the module's other commands
would wait 20 ms or more for it, as for rich, asyncio, gRPC or the web server.
"""

import os

from floodline_common.commands import Program

# Or numpy and scipy would each start a thread for every core, for matrices too small to share out.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

main = Program(
    "floodline",
    __name__,
    "Is this an attack, what kind, and is anybody hurt?",
    {
        "running.demo": "Run the whole system on a simulated hour.",
        "files.analyze": "Judge captures, flow exports, logs and posts from files.",
        "running.serve": "Run the collector and its web page.",
        "running.check": "Test the config, the store, the destinations and the ban hook.",
        "views.timeline": "Draw a service's severity over time.",
        "response.incidents": "List, show, export and act on incidents.",
        "response.report": "Write a period's incidents as one HTML file, for a customer or a manager.",
        "response.exceptions": "List and remove the exceptions that false alarms made.",
        "views.top": "Show the busiest targets now.",
        "views.traffic": "Show traffic history, top talkers and link use.",
        "views.explain": "Show the rates and votes kept for an address at a time.",
        "running.agents": "Invite, list and revoke agents.",
        "running.access": "Let people into the page, and programs into the API.",
        "response.alerts": "Test alert destinations, and set silences.",
        "response.bans": "List, add and remove bans and filter rules.",
        "running.import-fastnetmon": "Turn FastNetMon's config into both of Floodline's.",
        "files.posts": "Import posts, or rank a day's topics and posts.",
        "views.forecast": "Show tomorrow's outlook for each service.",
        "running.db": "Back up or copy the store.",
    },
    extra="collector",
)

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
        "demo": "Run the whole system on a simulated hour.",
        "analyze": "Judge captures, flow exports, logs and posts from files.",
        "serve": "Run the collector and its web page.",
        "check": "Test the config, the store, the destinations and the ban hook.",
        "timeline": "Draw a service's severity over time.",
        "incidents": "List, show, export and act on incidents.",
        "report": "Write a period's incidents as one HTML file, for a customer or a manager.",
        "exceptions": "List and remove the exceptions that false alarms made.",
        "top": "Show the busiest targets now.",
        "traffic": "Show traffic history, top talkers and link use.",
        "explain": "Show the rates and votes kept for an address at a time.",
        "agents": "Invite, list and revoke agents.",
        "access": "Let people into the page, and programs into the API.",
        "alerts": "Test alert destinations, and set silences.",
        "bans": "List, add and remove bans and filter rules.",
        "import-fastnetmon": "Turn FastNetMon's config into both of Floodline's.",
        "posts": "Import posts, or rank a day's topics and posts.",
        "forecast": "Show tomorrow's outlook for each service.",
        "db": "Back up or copy the store.",
    },
    extra="collector",
)

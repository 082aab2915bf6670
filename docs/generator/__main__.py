"""python -m docs.generator FOLDER"""

import json
import sys
from pathlib import Path

from floodline_agent.settings import AgentSettings
from floodline_collector.settings import CollectorSettings

from . import api, commands, config, metrics

files = {
    "agent-config.md": config.page("agent", AgentSettings),
    "collector-config.md": config.page("collector", CollectorSettings),
    "commands.md": commands.page(),
    "routes.md": api.page(),
    "openapi.json": json.dumps(api.openapi(), indent=2) + "\n",
    "metrics.md": metrics.page(),
}
for name, text in files.items():
    Path(sys.argv[1], name).write_text(text, encoding="utf-8")

"""A new series is one entry in model/series.py and one line that feeds it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import floodline_collector

ENTRY = """\
    queue_length: float | None = Series("Queue", "waiting", "peak {:g} waiting".format, "{:g} long".format).as_field()
"""
FEED_AND_SHOW = """
import json, sys, time
from floodline_collector.fusion.series import Timeline
from floodline_collector.store import open_store
from floodline_collector.terminal.overview import overview
from floodline_collector.terminal.style import console
from support.web import served, signed_in

now, store = int(time.time()), open_store(sys.argv[1])
timeline = Timeline(range(now - 60, now))
for host, length in [("web1", 30), ("web1", 10), ("web2", 12)]:
    timeline.feed("queue_length", ("default", now - 5, 1), length, host)
store.timeline.raise_to("default", timeline.points()["default"])

out = console()
with out.capture() as terminal:
    out.print(overview(store, ["default"], now - 60, now, out.width))
with served(store) as url, signed_in(store, url) as client:
    shown = {path: client.get(path).text for path in ("/timeline", "/api/v1/timeline", "/metrics")}
print(json.dumps(shown | {"terminal": terminal.get()}))
"""


def test_a_made_up_series_reaches_the_store_both_charts_the_api_and_the_metrics(tmp_path):
    package = shutil.copytree(Path(floodline_collector.__file__).parent, tmp_path / "floodline_collector")
    declarations, severity = package / "model" / "series.py", "    severity: int | None = None\n"
    declarations.write_text(declarations.read_text().replace(severity, severity + ENTRY))
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[1]), *sys.path])

    command = [sys.executable, "-c", FEED_AND_SHOW, tmp_path / "floodline.db"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    shown = json.loads(done.stdout)
    assert {point["queue_length"] for point in json.loads(shown["/api/v1/timeline"])["points"]} == {None, 42}
    assert 'aria-label="Queue: peak 42 waiting"' in shown["/timeline"]
    assert 'data-unit="waiting"' in shown["/timeline"]
    assert 'floodline_queue_length{service="default"} 42.0' in shown["/metrics"]
    assert "peak 42 long" in shown["terminal"]

"""The share of clients served, and their latency, wherever they are shown."""

import re
import time

from floodline_collector.terminal.chart import chart
from floodline_collector.terminal.style import console
from support.evidence import Feeder, clients
from support.web import signed_in


def test_the_page_the_terminal_the_api_and_the_metrics_agree(store, url):
    now = int(time.time())
    failing = clients(now - 30, [75] * 30, tried=100, latency=0.8, cause="<b>burns</b>")
    [incident] = Feeder(store).feed(*failing, now=now)
    with signed_in(store, url) as client:
        timeline, page, metrics = (client.get(path).text for path in ("/timeline", "/incidents/1", "/metrics"))
        points = client.get("/api/v1/timeline").json()["points"]
    assert 'aria-label="Served: 25% of clients at worst"' in timeline
    assert 'aria-label="Latency: peak 800 ms"' in timeline
    assert "3 in 4 visitors fail" in page
    assert "degraded for 30 s" in page
    assert "750 of 1,000 failed: it &lt;b&gt;burns" in page
    assert 'floodline_clients_served_ratio{service="default"} 0.25' in metrics
    assert 'floodline_client_latency_seconds{service="default"} 0.8' in metrics
    assert {point["failing_percent"] for point in points} == {None, 75}
    out = console()
    with out.capture() as terminal:
        out.print(chart("default", store.timeline.read("default", incident.finding.start - 30, now, 20)))
    assert re.search("^served +·+▂+·*  least 25%$", terminal.get(), re.MULTILINE)

"""An incident as a page, and as one HTML file that needs nothing else."""

import base64
import hashlib
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import lru_cache
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from floodline_collector.incidents.detail import Detail
from floodline_collector.status.story import bans_during, steps
from floodline_collector.store import Store
from floodline_collector.web.charts import chart
from floodline_collector.web.queries import Range
from floodline_collector.web.rendering import render

DISSECTED_PACKETS = 12
SIMULATED = "Simulated: these packets, log lines and posts were made up for the demo."


def detail_values(store: Store, detail: Detail, zone: tzinfo, now: float, *, internal: bool) -> dict[str, Any]:
    finding = detail.incident.finding
    margin = max(20, (finding.end - finding.start) / 3)
    end = max(finding.end, finding.public.time if finding.public else 0) + margin
    span = Range(int(finding.start - margin), int(max(min(end, now), finding.end) + 1))
    bans = bans_during(store, detail.incident)
    drawn = chart.draw(store, finding.service, span, zone, of=finding)
    if not internal:
        # The service's other incidents may be other customers'.
        own = [mark for mark in drawn.marks if mark.incident.id == detail.incident.id]
        detail, drawn = replace(detail, linked=[]), replace(drawn, marks=own, marks_cut=False)
    return {
        "detail": detail,
        "incident": detail.incident,
        "finding": finding,
        "chart": drawn,
        "bans": bans,
        "steps": steps(detail, bans, now, internal=internal),
        "packets": _dissected(finding.capture),
    }


def standalone_html(store: Store, detail: Detail, now: float, *, internal: bool = False) -> str:
    capture = base64.b64encode(detail.incident.finding.capture).decode()
    values = detail_values(store, detail, UTC, now, internal=internal)
    return one_file(store, "files/incident.html", UTC, now, capture=capture, **values)


def one_file(store: Store, template: str, zone: tzinfo, now: float, **values: Any) -> str:
    """With the style sheet inside it."""
    style = files("floodline_collector.web").joinpath("static", "style.css").read_text(encoding="utf-8")
    return render(
        template,
        zone,
        now,
        notice=SIMULATED if any(agent.health.simulated for agent in store.agents.all(now)) else "",
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        **values,
    )


@lru_cache(maxsize=32)
def _dissected(capture: bytes) -> list[str]:
    if not capture:
        return []
    # scapy takes half a second to import.
    from floodline_collector.incidents.dissect import dissect

    return dissect(capture)[:DISSECTED_PACKETS]

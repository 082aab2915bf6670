"""Templates. Every value that reaches one is escaped and stripped of control characters."""

import time
from datetime import datetime, tzinfo
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from floodline_collector.incidents import describe, harm_words, reasons
from floodline_collector.model.finding import level_of
from floodline_collector.status.story import who_was_hurt
from floodline_collector.web.access.guard import csrf_token
from floodline_collector.web.queries import zone_of
from floodline_collector.web.site import site_of
from floodline_common.text import count_of, format_bit_rate, printable
from floodline_common.times import format_duration, format_time

_templates = Environment(
    loader=PackageLoader("floodline_collector.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str and not value.isprintable() else value,
)
_templates.filters.update(
    bit_rate=format_bit_rate,
    count_of=count_of,
    duration=format_duration,
    exception_scope=describe.exception_scope,
    headline=describe.headline,
    level=level_of,
    harm_and_time=harm_words.harm_and_time,
    reading_rows=harm_words.reading_rows,
    log_vote=reasons.log_vote,
    name_of=describe.title,
    number=lambda value: f"{value:,.0f}",
    percent=lambda share: f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}",
    rfc3339=format_time,
    severity_reasons=reasons.severity_reasons,
    traffic_rows=describe.traffic_rows,
    vector_name=describe.vector_name,
    who_was_hurt=who_was_hurt,
)


def render(template: str, zone: tzinfo, now: float, **values: Any) -> str:
    def clock(moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, zone):%Y-%m-%d %H:%M:%S %Z}"

    def ago(moment: float) -> str:
        return f"{format_duration(now - moment)} ago" if now - moment >= 1 else "just now"

    def typed(moment: float) -> str:
        return f"{datetime.fromtimestamp(moment, zone):%Y-%m-%dT%H:%M:%S}"

    return _templates.get_template(template).render(now=now, zone=zone, clock=clock, ago=ago, typed=typed, **values)


def page(request: Request, template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    site, theme = site_of(request), request.cookies.get("floodline-theme")
    text = render(
        template,
        zone_of(request),
        time.time(),
        path=request.scope["path"],
        csrf=csrf_token(request),
        theme=theme if theme in ("light", "dark") else "auto",
        in_utc=request.cookies.get("floodline-clock") == "utc",
        user=getattr(request.state, "user", None),
        is_live=site.is_live,
        notice=site.notice,
        problem=site.problem(),
        faults=site.faults(),
        **values,
    )
    return HTMLResponse(text, status)

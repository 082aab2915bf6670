"""`floodline timeline`."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click
from rich.console import Group
from rich.live import Live

from floodline_collector.cli.options import with_store
from floodline_collector.incidents.describe import incident_summary, point_summary
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store
from floodline_collector.terminal.overview import overview
from floodline_collector.terminal.style import console
from floodline_common.commands import TIME, json_option, print_json
from floodline_common.times import HOUR, format_time

JSON_POINTS = 600
FOLLOW_PERIOD = 1.0


@dataclass(frozen=True)
class _View:
    store: Store
    services: list[str]
    start: float
    end: float

    def document(self) -> dict[str, Any]:
        def of_service(name: str) -> dict[str, Any]:
            points = self.store.timeline.read(name, self.start, self.end, JSON_POINTS)
            incidents = self.store.incidents.between(self.start, self.end, name)
            return {
                "service": name,
                "points": [point_summary(point) for point in points],
                "incidents": [incident_summary(incident, time.time()) for incident in incidents],
            }

        return {
            "start": format_time(self.start),
            "end": format_time(self.end),
            "services": [of_service(name) for name in self.services],
        }

    def drawing(self, width: int) -> Group:
        return overview(self.store, self.services, self.start, self.end, width)


@click.command()
@click.option("--since", type=TIME, help="A time, or an age such as 2h.  [default: 1h, or all of an older store]")
@click.option("--until", type=TIME, help="A time or an age.  [default: now]")
@click.option("--service", help="Only this service.")
@click.option("--follow", is_flag=True, help="Keep it up to date; with --json, print one line for each change.")
@json_option
@with_store
def timeline(
    settings: CollectorSettings,
    store: Store,
    since: float | None,
    until: float | None,
    service: str | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Draw severity over time, with a row each for packets, logs and posts."""
    if follow and until is not None:
        raise click.UsageError("--follow runs up to the present, so it takes no --until")
    names, end = service_names(settings, store, service), time.time() if until is None else until
    if since is None and until is None and not follow:
        since, end = store.timeline.default_range(names, end)
    view = _View(store, names, end - HOUR if since is None else since, end)
    if view.start >= view.end:
        raise click.UsageError(f"--since must come before {format_time(view.end)}")
    if follow:
        with suppress(KeyboardInterrupt):
            _follow(settings, store, service, view.end - view.start, as_json)
    elif as_json:
        print_json(view.document())
    else:
        out = console()
        out.print(view.drawing(out.width))


def _follow(settings: CollectorSettings, store: Store, service: str | None, span: float, as_json: bool) -> None:
    def present() -> _View:
        return _View(store, service_names(settings, store, service), time.time() - span, time.time())

    out = console()
    if out.is_terminal and not as_json:
        with Live(console=out, auto_refresh=False) as live:
            while True:
                live.update(present().drawing(out.width), refresh=True)
                time.sleep(FOLLOW_PERIOD)
    shown = None
    while True:
        view = present()
        if (document := view.document())["services"] != shown:
            shown = document["services"]
            if as_json:
                click.echo(json.dumps(document))
            else:
                out.print(view.drawing(out.width))
        time.sleep(FOLLOW_PERIOD)

"""`floodline incidents`."""

import math
import sys
import time

import click

from floodline_collector.cli.options import with_store
from floodline_collector.incidents.actions import add_note, find, mark_false_alarm, mark_real
from floodline_collector.incidents.describe import exception_ended, exception_scope, incident_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.model.incident import Incident
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store
from floodline_collector.terminal.incidents import incident_table, show_detail
from floodline_collector.terminal.style import console, plain
from floodline_collector.web.exports.incidents import as_csv_text, export_incident
from floodline_common.commands import DURATION, TIME, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.times import format_time

id_argument = click.argument("incident_id", metavar="ID", type=int)


@click.group()
def incidents() -> None:
    """List, show, export and act on incidents."""


@incidents.command("list")
@click.option("--since", type=TIME, help="A time, or an age such as 7d.")
@click.option("--service", help="Only this service's.")
@click.option("--open", "only_open", is_flag=True, help="Only those that are still open.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@with_store
def list_incidents(
    settings: CollectorSettings,
    store: Store,
    since: float | None,
    service: str | None,
    only_open: bool,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List incidents, oldest first."""
    service_names(settings, store, service)
    now = time.time()
    found = store.incidents.between(since or 0, math.inf, service)
    if only_open:
        found = [incident for incident in found if incident.is_open and incident.part_of is None]
    if as_json:
        print_json({"incidents": [incident_summary(incident, now) for incident in found]})
    elif as_csv:
        click.echo(as_csv_text(found, now), nl=False)
    elif found:
        console().print(incident_table(found, now))
    else:
        say("No incidents.")


@incidents.command()
@id_argument
@click.option("--packets", is_flag=True, help="Also dissect the headers that were kept as evidence.")
@json_option
@with_store
def show(settings: CollectorSettings, store: Store, incident_id: int, packets: bool, as_json: bool) -> None:
    """Show an incident with its severity's parts, votes, fingerprint, filters, log lines and posts."""
    detail, dissected = gather(store, _find(store, incident_id)), []
    if packets and detail.incident.finding.capture:
        from floodline_collector.incidents.dissect import dissect

        dissected = dissect(detail.incident.finding.capture)
    if as_json:
        print_json(detail.document(time.time()) | ({"packets": dissected} if packets else {}))
        return
    out = console()
    show_detail(out, detail, time.time())
    for line in dissected:
        out.print(plain(f"  {line}"), soft_wrap=True)


@incidents.command()
@id_argument
@click.option(
    "--format", "form", type=click.Choice(["json", "csv", "html", "pcap"], case_sensitive=False), default="json"
)
@with_store
def export(settings: CollectorSettings, store: Store, incident_id: int, form: str) -> None:
    """Print an incident as JSON, CSV or a one-file HTML report, or its evidence capture as pcap."""
    if form == "pcap" and sys.stdout.isatty():
        raise FloodlineError("a capture is not for a terminal: send it to a file with > evidence.pcap")
    click.echo(export_incident(store, _find(store, incident_id), form, time.time()), nl=False)


@incidents.command()
@id_argument
@with_store
def ack(settings: CollectorSettings, store: Store, incident_id: int) -> None:
    """Acknowledge an incident."""
    incident = _find(store, incident_id)
    store.incidents.acknowledge(incident.id, time.time())
    say(f"Incident {incident.id} is acknowledged.")


@incidents.command()
@id_argument
@click.argument("text")
@with_store
def note(settings: CollectorSettings, store: Store, incident_id: int, text: str) -> None:
    """Add a note to an incident."""
    incident = _find(store, incident_id)
    add_note(store, incident, text, time.time())
    say(f"Noted on incident {incident.id}.")


@incidents.command()
@id_argument
@with_store
def real(settings: CollectorSettings, store: Store, incident_id: int) -> None:
    """Mark an incident as real, so that the forecaster may learn from it. Its exceptions end."""
    incident = _find(store, incident_id)
    ended = mark_real(store, incident)
    say(f"Incident {incident.id} is marked as real.")
    for exception in ended:
        say(exception_ended(exception))


@incidents.command("false-alarm")
@id_argument
@click.option(
    "--except-for",
    type=DURATION,
    help="Have the agents ignore this vector on this target for so long, up to a little over this rate.",
)
@with_store
def false_alarm(settings: CollectorSettings, store: Store, incident_id: int, except_for: float | None) -> None:
    """Close an incident as a false alarm, lift its ban, and keep its features for retraining."""
    now = time.time()
    incident = _find(store, incident_id)
    mark_false_alarm(store, incident, now, except_for)
    say(f"Incident {incident.id} is closed as a false alarm.")
    exceptions = store.exceptions.of_incident(incident.id, now)
    for exception in exceptions:
        until = format_time(int(exception.expires))
        say(f"Exception {exception.id}: the agents ignore {exception_scope(exception)} until {until}.")
    if incident.finding.vectors and not exceptions:
        what = f"{', '.join(incident.finding.vectors)} on {incident.finding.target}"
        say(f"To have the agents ignore {what} for a week, run this again with --except-for 7d.")


def _find(store: Store, incident_id: int) -> Incident:
    incident = find(store, incident_id)
    if incident.id != incident_id:
        say(f"Incident {incident_id} was merged into incident {incident.id}.")
    return incident

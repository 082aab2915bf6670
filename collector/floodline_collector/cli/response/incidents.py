"""`floodline incidents`."""

import sys
import time

import click

from floodline_collector.cli.options import internal_option, user_name, with_search, with_store
from floodline_collector.incidents.actions import Admin, find
from floodline_collector.incidents.describe import exception_ended, exception_scope, incident_summary
from floodline_collector.incidents.detail import gather
from floodline_collector.model.incident import Incident
from floodline_collector.model.search import Search
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_collector.store.backends.database import LARGEST_ID
from floodline_collector.terminal.incidents import incident_table, show_detail
from floodline_collector.terminal.style import console, plain
from floodline_collector.web.exports.incidents import as_csv_text, export_incident
from floodline_common.commands import DURATION, json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.times import format_time

id_argument = click.argument("incident_id", metavar="ID", type=int)


@click.group()
def incidents() -> None:
    """List, show, export and act on incidents."""


@incidents.command("list")
@click.option("--limit", type=click.IntRange(1, LARGEST_ID), metavar="N", help="Only the newest N.")
@click.option("--skip", type=click.IntRange(0, LARGEST_ID), default=0, metavar="N", help="Leave out the newest N.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@with_store
@with_search
def list_incidents(
    settings: CollectorSettings, store: Store, search: Search, limit: int | None, skip: int, as_csv: bool, as_json: bool
) -> None:
    """List incidents, oldest first."""
    now = time.time()
    found = store.incidents.search(search, limit or LARGEST_ID, skip)[::-1]
    if (limit or skip) and len(found) < (total := store.incidents.count(search)):
        say(f"These are {len(found):,} of {total:,}.")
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
@internal_option
@with_store
def export(settings: CollectorSettings, store: Store, incident_id: int, form: str, internal: bool) -> None:
    """Print an incident as JSON, CSV or a one-file HTML report, or its evidence capture as pcap."""
    if form == "pcap" and sys.stdout.isatty():
        raise FloodlineError("a capture is not for a terminal: send it to a file with > evidence.pcap")
    click.echo(export_incident(store, _find(store, incident_id), form, time.time(), internal=internal), nl=False)


@incidents.command()
@id_argument
@json_option
@with_store
def sources(settings: CollectorSettings, store: Store, incident_id: int, as_json: bool) -> None:
    """Print who sent an attack, as CSV for an abuse report."""
    from floodline_collector.traffic.owners import owners_in
    from floodline_collector.traffic.sources import NO_LIST, attack_sources

    if (found := attack_sources(store, _find(store, incident_id).finding)) is None:
        raise FloodlineError(NO_LIST)
    with owners_in(settings.traffic.mmdb) as owners:
        if as_json:
            print_json(found.document(owners))
        else:
            click.echo(found.as_csv(owners), nl=False)
            say(found.verdict)


@incidents.command()
@id_argument
@click.option("--undo", is_flag=True, help="Take the acknowledgement back.")
@with_store
def ack(settings: CollectorSettings, store: Store, incident_id: int, undo: bool) -> None:
    """Acknowledge an incident."""
    incident, admin = _find(store, incident_id), _admin(store)
    (admin.unacknowledge if undo else admin.acknowledge)(incident.id)
    say(f"Incident {incident.id} is {'no longer ' * undo}acknowledged.")


@incidents.command()
@id_argument
@click.argument("text")
@with_store
def note(settings: CollectorSettings, store: Store, incident_id: int, text: str) -> None:
    """Add a note to an incident."""
    incident = _find(store, incident_id)
    _admin(store).add_note(incident.id, text)
    say(f"Noted on incident {incident.id}.")


@incidents.command("remove-note")
@id_argument
@click.argument("note_id", metavar="NOTE", type=int)
@with_store
def remove_note(settings: CollectorSettings, store: Store, incident_id: int, note_id: int) -> None:
    """Remove a note. `floodline incidents show` has its id."""
    incident = _find(store, incident_id)
    _admin(store).remove_note(incident.id, note_id)
    say(f"Note {note_id} is removed from incident {incident.id}.")


@incidents.command()
@id_argument
@with_store
def real(settings: CollectorSettings, store: Store, incident_id: int) -> None:
    """Mark an incident as real, so that the forecaster may learn from it. Its exceptions end."""
    incident = _find(store, incident_id)
    ended = _admin(store).mark_real(incident.id)
    say(f"Incident {incident.id} is marked as real.")
    for exception in ended:
        say(exception_ended(exception))


@incidents.command("undo-ruling")
@id_argument
@with_store
def undo_ruling(settings: CollectorSettings, store: Store, incident_id: int) -> None:
    """Take back `real` or `false-alarm`. Its exceptions end, and it opens again if its flood goes on."""
    incident = _find(store, incident_id)
    ended = _admin(store).withdraw_ruling(incident.id)
    say(f"Incident {incident.id} has no ruling, and is {find(store, incident.id).state(time.time())}.")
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
    _admin(store).mark_false_alarm(incident.id, except_for)
    say(f"Incident {incident.id} is closed as a false alarm.")
    exceptions = store.exceptions.of_incident(incident.id, now)
    for exception in exceptions:
        until = format_time(int(exception.expires))
        say(f"Exception {exception.id}: the agents ignore {exception_scope(exception)} until {until}.")
    if incident.finding.traffic and incident.finding.vectors and not exceptions:
        what = f"{', '.join(incident.finding.vectors)} on {incident.finding.target}"
        say(f"To have the agents ignore {what} for a week, run this again with --except-for 7d.")


def _admin(store: Store) -> Admin:
    return Admin(store, user_name(), time.time())


def _find(store: Store, incident_id: int) -> Incident:
    incident = find(store, incident_id)
    if incident.id != incident_id:
        say(f"Incident {incident_id} was merged into incident {incident.id}.")
    return incident

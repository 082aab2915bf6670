"""What an admin can do about an incident, from the page or the command line."""

from collections.abc import Mapping

from floodline_collector.incidents import lifecycle
from floodline_collector.model.incident import Incident, Note
from floodline_collector.store import Store
from floodline_collector.store.exceptions import VectorException
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, parse_duration

MAX_NOTE_LENGTH = 10_000
LONGEST_EXCEPTION = LONGEST_SILENCE = 365 * DAY


def find(store: Store, incident_id: int) -> Incident:
    """The incident that an id stands for now. One that another only explains stands for itself."""
    if (incident := store.incidents.resolve(incident_id)) is None:
        raise FloodlineError(f"there is no incident {incident_id}")
    return incident


def add_note(store: Store, incident: Incident, text: str, now: float) -> None:
    if not 0 < len(text.strip()) <= MAX_NOTE_LENGTH:
        raise FloodlineError(f"a note has from 1 to {MAX_NOTE_LENGTH:,} characters")
    store.incidents.add_note(incident.id, Note(now, text.strip()))


def mark_false_alarm(store: Store, incident: Incident, now: float, except_for: float | None = None) -> None:
    """Close the incident, and have the agents ignore its vectors on its target for `except_for` seconds.

    They ignore little more than the attack's own rate. The collector lifts the ban when it sees the ruling.
    The features stay in the finding, for retraining.
    """
    finding, traffic = incident.finding, incident.finding.traffic
    if except_for is not None and (finding.kind != "attack" or not finding.vectors):
        raise FloodlineError("only an attack with a named vector can have an exception")
    if except_for is not None and not 0 < except_for <= LONGEST_EXCEPTION:
        raise FloodlineError("an exception lasts from a second to a year")
    with store.database.transaction():
        lifecycle.dismiss(store, incident, now)
        if except_for and traffic:
            rates = traffic.packets_per_second, traffic.bits_per_second
            for vector in finding.vectors:
                store.exceptions.grant(incident.id, finding.target, vector, now + except_for, *rates, finding.outbound)


def mark_real(store: Store, incident: Incident) -> list[VectorException]:
    """Returns the exceptions that this ends."""
    with store.database.transaction():
        store.incidents.set_ruling(incident.id, "real")
        return store.exceptions.end_for_incident(incident.id)


def remove_exception(store: Store, exception_id: int) -> VectorException:
    if (removed := store.exceptions.remove(exception_id)) is None:
        raise FloodlineError(f"there is no exception {exception_id}")
    return removed


def perform(store: Store, incident: Incident, action: str, fields: Mapping[str, str], now: float) -> None:
    """An action by its name, as a form or the API gives it."""
    match action:
        case "acknowledge":
            store.incidents.acknowledge(incident.id, now)
        case "note":
            add_note(store, incident, fields.get("text", ""), now)
        case "real":
            mark_real(store, incident)
        case "false-alarm":
            mark_false_alarm(
                store, incident, now, _duration(fields, "except_for") if fields.get("except_for") else None
            )
        case _:
            raise FloodlineError("the actions are acknowledge, note, real and false-alarm")


def silence(store: Store, service: str, fields: Mapping[str, str], now: float) -> float:
    """Hold back a service's alerts, or with a duration of 0 let them through again. Returns until when."""
    if (seconds := _duration(fields, "duration")) > LONGEST_SILENCE:
        raise FloodlineError("duration: a silence lasts at most a year")
    store.alerts.silence(service, now + seconds)
    return now + seconds


def _duration(fields: Mapping[str, str], name: str) -> float:
    try:
        return parse_duration(fields.get(name, ""))
    except ValueError as error:
        raise FloodlineError(f"{name}: {error}") from None

"""What an admin can do about an incident, from the page or the command line.

Each action goes into the logbook with its author's name, and has another that takes it back. Doing one twice changes
nothing more, since people double-click and programs retry.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from floodline_collector.incidents import lifecycle
from floodline_collector.incidents.describe import exception_scope
from floodline_collector.model.incident import Action, Incident, Note
from floodline_collector.store import Store
from floodline_collector.store.exceptions import VectorException
from floodline_collector.store.incidents.table import LOCK
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, format_duration, parse_duration

MAX_NOTE_LENGTH = 10_000
LONGEST_EXCEPTION = 365 * DAY
ACKNOWLEDGED = "acknowledged it"
RULED = {"real": "marked it as real", "false alarm": "closed it as a false alarm"}
# The same note from the same author within this many seconds is the same note.
_REPEAT = 10


def find(store: Store, incident_id: int) -> Incident:
    """The incident that an id stands for now. One that another only explains stands for itself."""
    if (incident := store.incidents.resolve(incident_id)) is None:
        raise FloodlineError(f"there is no incident {incident_id}")
    return incident


class Admin:
    """Somebody who acts, at one moment."""

    def __init__(self, store: Store, name: str, now: float) -> None:
        self._store, self._name, self._now = store, name, now

    def acknowledge(self, incident_id: int) -> None:
        with self._holding(incident_id) as incident:
            if not incident.acknowledged:
                self._store.incidents.acknowledge(incident.id, self._now)
                self._record(ACKNOWLEDGED, incident.id)

    def unacknowledge(self, incident_id: int) -> None:
        with self._holding(incident_id) as incident:
            if incident.acknowledged:
                self._store.incidents.acknowledge(incident.id, None)
                self._record("took back the acknowledgement", incident.id)

    def add_note(self, incident_id: int, text: str) -> None:
        if not 0 < len(text := text.strip()) <= MAX_NOTE_LENGTH:
            raise FloodlineError(f"a note has from 1 to {MAX_NOTE_LENGTH:,} characters")
        with self._holding(incident_id) as incident:
            recent = (note for note in self._store.logbook.notes(incident.id) if abs(self._now - note.time) < _REPEAT)
            if (text, self._name) not in {(note.text, note.author) for note in recent}:
                self._store.logbook.add_note(incident.id, Note(self._now, text, self._name))

    def remove_note(self, incident_id: int, note_id: int) -> None:
        """Its text goes for good: it may be a secret that was pasted by mistake."""
        with self._holding(incident_id) as incident:
            if not self._store.logbook.remove_note(incident.id, note_id):
                raise FloodlineError(f"incident {incident.id} has no note {note_id}")
            self._record("removed a note", incident.id)

    def mark_false_alarm(self, incident_id: int, except_for: float | None = None) -> None:
        """Close the incident, and have the agents ignore its vectors on its target for `except_for` seconds.

        They ignore little more than the attack's own rate. The collector lifts the ban when it sees the ruling.
        The features stay in the finding, for retraining.
        """
        with self._holding(incident_id) as incident:
            finding, traffic = incident.finding, incident.finding.traffic
            if except_for is not None and (finding.kind != "attack" or not finding.vectors):
                raise FloodlineError("only an attack with a named vector can have an exception")
            if except_for is not None and not traffic:
                raise FloodlineError("exceptions are for packets: list an honest client in allow_clients under [logs]")
            if except_for is not None and not 0 < except_for <= LONGEST_EXCEPTION:
                raise FloodlineError("an exception lasts from a second to a year")
            lifecycle.dismiss(self._store, incident, self._now)
            if incident.ruling != "false alarm":
                self._record(RULED["false alarm"], incident.id)
            if except_for and traffic:
                rates, expires = (traffic.packets_per_second, traffic.bits_per_second), self._now + except_for
                for vector in finding.vectors:
                    self._store.exceptions.grant(
                        incident.id, finding.target, vector, expires, *rates, finding.outbound, self._name
                    )
                for made in self._store.exceptions.of_incident(incident.id, self._now):
                    deed = f"had the agents ignore {exception_scope(made)} for {format_duration(except_for)}"
                    self._record(deed, incident.id)

    def mark_real(self, incident_id: int) -> list[VectorException]:
        """Returns the exceptions that this ends."""
        with self._holding(incident_id) as incident:
            lifecycle.reinstate(self._store, incident, "real", self._now)
            if incident.ruling != "real":
                self._record(RULED["real"], incident.id)
            return self._end_exceptions(incident)

    def withdraw_ruling(self, incident_id: int) -> list[VectorException]:
        """A false alarm whose flood goes on opens again. Returns the exceptions that this ends."""
        with self._holding(incident_id) as incident:
            if incident.ruling:
                lifecycle.reinstate(self._store, incident, None, self._now)
                was = "real" if incident.ruling == "real" else "a false alarm"
                self._record(f"took back the ruling that it was {was}", incident.id)
            return self._end_exceptions(incident)

    def remove_exception(self, exception_id: int) -> VectorException | None:
        with self._store.database.transaction(lock=LOCK):
            if removed := self._store.exceptions.remove(exception_id):
                self._record_end(removed)
        return removed

    def perform(self, incident_id: int, action: str, fields: Mapping[str, str]) -> None:
        """An action by its name, as a form or the API gives it."""
        match action:
            case "acknowledge":
                self.acknowledge(incident_id)
            case "unacknowledge":
                self.unacknowledge(incident_id)
            case "note":
                self.add_note(incident_id, fields.get("text", ""))
            case "real":
                self.mark_real(incident_id)
            case "false-alarm":
                self.mark_false_alarm(incident_id, _except_for(fields))
            case "undo-ruling":
                self.withdraw_ruling(incident_id)
            case _:
                raise FloodlineError(
                    "the actions are acknowledge, unacknowledge, note, real, false-alarm and undo-ruling"
                )

    @contextmanager
    def _holding(self, incident_id: int) -> Iterator[Incident]:
        """The incident as it is now, which neither fusion nor another admin can change meanwhile."""
        with self._store.database.transaction(lock=LOCK):
            yield find(self._store, incident_id)

    def _end_exceptions(self, incident: Incident) -> list[VectorException]:
        for exception in (ended := self._store.exceptions.end_for_incident(incident.id)):
            self._record_end(exception)
        return ended

    def _record_end(self, exception: VectorException) -> None:
        incident = self._store.incidents.resolve(exception.incident)
        self._record(f"ended the exception for {exception_scope(exception)}", incident.id if incident else None)

    def _record(self, deed: str, incident_id: int | None) -> None:
        self._store.logbook.record(Action(self._now, self._name, deed, incident_id))


def _except_for(fields: Mapping[str, str]) -> float | None:
    try:
        return parse_duration(fields["except_for"]) if fields.get("except_for") else None
    except ValueError as error:
        raise FloodlineError(f"except_for: {error}") from None

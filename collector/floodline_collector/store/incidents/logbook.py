"""What admins wrote and did, each with its name. It is kept for ever, as incidents are."""

from floodline_collector.model.incident import Action, Note
from floodline_collector.store.backends.database import LARGEST_ID, Area, Table

TABLES = (
    Table(
        "notes",
        {"id": int, "incident": int, "written": float, "body": str, "author": str},
        key=("id",),
        indexes=(("incident",),),
        serial=True,
    ),
    Table(
        "actions",
        {"id": int, "incident": int, "taken": float, "author": str, "deed": str},
        key=("id",),
        indexes=(("incident",), ("taken",)),
        serial=True,
    ),
)
_WITH_PARTS = "incident IN (SELECT id FROM incidents WHERE id = ? OR explained_by = ?)"


class Logbook(Area):
    def add_note(self, incident_id: int, note: Note) -> None:
        self._insert("notes", incident=incident_id, written=note.time, body=note.text, author=note.author)

    def notes(self, incident_id: int) -> list[Note]:
        """Its own, and those on the incidents that it explains."""
        sql = f"SELECT written, body, coalesce(author, ''), id FROM notes WHERE {_WITH_PARTS} ORDER BY written, id"
        return [Note(*row) for row in self._database.query(sql, (incident_id, incident_id))]

    def remove_note(self, incident_id: int, note_id: int) -> bool:
        sql = f"DELETE FROM notes WHERE id = ? AND {_WITH_PARTS}"
        return 0 < note_id <= LARGEST_ID and self._database.execute(sql, (note_id, incident_id, incident_id)) > 0

    def record(self, action: Action) -> None:
        self._insert("actions", incident=action.incident, taken=action.time, author=action.author, deed=action.deed)

    def actions_on(self, incident_id: int) -> list[Action]:
        return self._actions("incident = ? ORDER BY taken, id", incident_id)

    def latest_actions(self, limit: int) -> list[Action]:
        """The newest first."""
        return self._actions("1 = 1 ORDER BY taken DESC, id DESC LIMIT ?", limit)

    def _actions(self, condition: str, *values: object) -> list[Action]:
        rows = self._database.query(f"SELECT taken, author, deed, incident FROM actions WHERE {condition}", values)
        return [Action(*row) for row in rows]

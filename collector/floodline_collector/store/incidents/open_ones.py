"""A job's own copy of the open incidents, kept up to date by reading only those that changed."""

from floodline_collector.model.incident import Incident
from floodline_collector.store.incidents.table import Incidents


class OpenIncidents:
    def __init__(self, incidents: Incidents, most_of_crowd: int = 10**9) -> None:
        """A refresh takes every other change, and `most_of_crowd` of the crowd's, in turn."""
        # Parts too.
        self.by_id: dict[int, Incident] = {}
        self.crowd: set[int] = set()
        self._incidents, self._most_of_crowd = incidents, most_of_crowd
        self._seen: int | None = None
        # A round goes through the crowd by id, so one that keeps changing cannot hold back the rest.
        self._round_since = self._round_began = self._round_at = 0

    @property
    def is_behind(self) -> bool:
        return self._round_at > 0

    def refresh(self) -> list[Incident]:
        """Returns those that changed, open or not. At first these are all the open ones."""
        incidents, revision = self._incidents, self._incidents.revision()
        # It goes back only if the store has come from a backup.
        if self._seen is None or revision < self._seen:
            self.by_id = {incident.id: incident for incident in incidents.open_ones(with_parts=True)}
            self.crowd = incidents.open_in_crowd()
            self._seen, self._round_since, self._round_at = revision, revision, 0
            return list(self.by_id.values())
        others = incidents.changed(self._seen, in_crowd=False)
        crowd = self._next_of_crowd(revision)
        self._seen = revision
        self.crowd.difference_update(incident.id for incident in others)
        self.crowd.update(incident.id for incident in crowd)
        for incident in (changed := others + crowd):
            if incident.is_open:
                self.by_id[incident.id] = incident
            else:
                self.by_id.pop(incident.id, None)
                self.crowd.discard(incident.id)
        return changed

    def _next_of_crowd(self, revision: int) -> list[Incident]:
        most = self._most_of_crowd
        crowd = self._incidents.changed(self._round_since, in_crowd=True, after_id=self._round_at, limit=most)
        if not self._round_at:
            self._round_began = revision
        if len(crowd) == most:
            self._round_at = crowd[-1].id
        else:
            self._round_since, self._round_at = self._round_began, 0
        return crowd

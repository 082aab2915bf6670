"""The marks on time that fusion has yet to revise. A mark stays until every collector's share of it is done."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from floodline_collector.model.share import WHOLE, Share
from floodline_collector.store.backends.database import Area, Table, in_batches
from floodline_collector.store.timeline import coalesce

TABLES = (
    Table(
        "stale_spans",
        {
            "id": int,
            "start_time": float,
            "end_time": float,
            "urgent": int,
            # Of an urgent one: whose report made it.
            "agent": str,
            # Both are NULL until a share of it is done.
            "lots_done": int,
            "terms": int,
        },
        key=("id",),
        serial=True,
    ),
)
_INSERT = "INSERT INTO stale_spans (start_time, end_time, urgent, agent) VALUES (?, ?, ?, ?)"

Span = tuple[float, float]


class Mark(NamedTuple):
    id: int
    start: float
    end: float
    agent: str | None
    # Those on which a share of it was done, if one was.
    terms: int | None


class Marks(Area):
    def add(self, spans: Iterable[Span]) -> None:
        """Call this in the transaction that stores the evidence, so that no crash can part the two."""
        self._database.execute_many(_INSERT, [(start, end, False, None) for start, end in coalesce(spans)])

    def add_urgent(self, spans: Iterable[tuple[str, Span]]) -> None:
        """The same for notable reports, each with its agent."""
        by_agent = defaultdict(list)
        for agent, span in spans:
            by_agent[agent].append(span)
        rows = [(start, end, True, agent) for agent, own in by_agent.items() for start, end in coalesce(own)]
        self._database.execute_many(_INSERT, rows)

    def waiting(self, *, urgent: bool, share: Share = WHOLE, limit: int = 20_000) -> list[Mark]:
        """The newest first."""
        rows = self._database.query(
            "SELECT id, start_time, end_time, agent, terms FROM stale_spans"
            " WHERE urgent = ? AND ((coalesce(lots_done, 0) & ?) <> ? OR terms <> ?) ORDER BY id DESC LIMIT ?",
            (urgent, share.own_lots, share.own_lots, share.terms, limit),
        )
        return [Mark(*row) for row in rows]

    def is_empty(self) -> bool:
        return not self._database.query("SELECT 1 FROM stale_spans LIMIT 1")

    def oldest_urgent(self) -> int | None:
        oldest: int | None = self._database.query("SELECT min(id) FROM stale_spans WHERE urgent = 1")[0][0]
        return oldest

    def finish(self, marks: Sequence[Mark], share: Share = WHOLE) -> list[Mark]:
        """Note that a share of them is done. Returns those of which nothing is left, and which are now gone."""
        if not marks:
            return []
        with self._database.transaction(lock="marks"):
            finished = list(marks) if share.is_whole else self._note(marks, share)
            for places, ids in in_batches([mark.id for mark in finished]):
                self._database.execute(f"DELETE FROM stale_spans WHERE id IN ({places})", ids)
        return finished

    def _note(self, marks: Sequence[Mark], share: Share) -> list[Mark]:
        finished = []
        for places, ids in in_batches([mark.id for mark in marks]):
            these = f"id IN ({places}) AND coalesce(terms, ?) = ?"
            values = (*ids, share.terms, share.terms)
            self._database.execute(
                f"UPDATE stale_spans SET lots_done = coalesce(lots_done, 0) | ?, terms = ? WHERE {these}",
                (share.own_lots, share.terms, *values),
            )
            sql = f"SELECT id, start_time, end_time, agent, terms FROM stale_spans WHERE {these} AND lots_done = ?"
            finished += [Mark(*row) for row in self._database.query(sql, (*values, share.all_lots))]
        return finished

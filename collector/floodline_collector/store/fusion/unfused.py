"""The quiet periods with evidence that fusion failed on. Each is tried again, ever more rarely, and then given up."""

from collections.abc import Iterable
from typing import NamedTuple

from floodline_collector.store.backends.database import Area, Table, insert_statement
from floodline_common.times import DAY, HOUR

TRIED_FOR = HOUR
_KEPT = 90 * DAY

TABLES = (
    Table("unfused", {"start_time": int, "first_failed": float, "next_try": float, "problem": str}, ("start_time",)),
)


class UnfusedPeriod(NamedTuple):
    start: int
    first_failed: float
    # None once it is given up.
    next_try: float | None
    problem: str


class Unfused(Area):
    def between(self, start: float = -(2**62), end: float = 2**62) -> list[UnfusedPeriod]:
        """Those that start in the range, less its end."""
        return self._select("start_time >= ? AND start_time < ?", int(start), int(end))

    def due(self, now: float) -> list[UnfusedPeriod]:
        # A failure that seems yet to come means that the clock has stepped back.
        return self._select("next_try <= ? OR (first_failed > ? AND next_try IS NOT NULL)", now, now)

    def replace(self, span: range, failed: Iterable[int], problem: str, now: float) -> list[UnfusedPeriod]:
        """Record which periods of a span have just failed. Returns those that are news: first failed, or given up."""
        before = {period.start: period for period in self.between(span.start, span.stop)}
        periods = []
        for start in sorted(failed):
            first = min(before[start].first_failed, now) if start in before else now
            periods.append(UnfusedPeriod(start, first, 2 * now - first if now - first < TRIED_FOR else None, problem))
        if before or periods:
            with self._database.transaction():
                self._database.execute(
                    "DELETE FROM unfused WHERE start_time >= ? AND start_time < ?", (span.start, span.stop)
                )
                self._database.execute_many(insert_statement(TABLES[0]), periods)
        return [period for period in periods if period.start not in before or period.next_try is None]

    def try_all_again(self) -> None:
        self._database.execute("UPDATE unfused SET next_try = 0")

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM unfused WHERE first_failed < ?", (now - _KEPT,))

    def _select(self, condition: str, *values: object) -> list[UnfusedPeriod]:
        sql = f"SELECT start_time, first_failed, next_try, problem FROM unfused WHERE {condition} ORDER BY start_time"
        return [UnfusedPeriod(*row) for row in self._database.query(sql, values)]

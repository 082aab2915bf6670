"""Public signals. A service's signals never overlap: each ends, at the latest, where the next begins."""

import json
import time
from collections.abc import Iterable, Sequence

from floodline_collector.model.post import DEFAULT_KEEP
from floodline_collector.model.signal import PUBLIC_LAG, PublicSignal, without_overlap
from floodline_collector.store.backends.database import Database, Table, in_batches
from floodline_collector.store.fusion.marks import Marks
from floodline_common.times import DAY, HOUR

TABLES: tuple[Table, ...] = (
    Table(
        "signals",
        # `topic` repeats the leading topic's words, so that a long range can show them without reading every body.
        {"service": str, "judged": float, "holds_until": float, "body": str, "expires": float, "topic": str},
        key=("service", "judged"),
        indexes=(("expires",),),
    ),
)

# No signal holds for longer, which lets a search for those that overlap a time use the key.
_LONGEST = HOUR
_WORDS_SHOWN = 4


class Signals:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._marks = Marks(database)

    def add(self, service: str, signals: Iterable[PublicSignal], keep: float = DEFAULT_KEEP) -> None:
        """Store signals in place of any from the first of them to the last."""
        ordered = sorted(signals, key=lambda signal: signal.time)
        if ordered:
            self.replace(service, ordered[0].time, ordered[-1].until, ordered, keep)

    def replace(self, service: str, start: float, end: float, signals: list[PublicSignal], keep: float) -> None:
        """Make `signals`, which are in order, the only ones from `start` to `end`.

        They quote posts, and so are kept only as long: `keep` seconds from now.
        """
        expires = time.time() + keep
        rows = [(service, s.time, s.until, _body(s), expires, _topic(s)) for s in without_overlap(signals, end)]
        with self._database.transaction():
            changed = self._database.execute(
                "DELETE FROM signals WHERE service = ? AND judged >= ? AND judged < ?", (service, start, end)
            )
            changed += self._database.execute(
                "UPDATE signals SET holds_until = ?"
                " WHERE service = ? AND judged >= ? AND judged < ? AND holds_until > ?",
                (start, service, start - _LONGEST, start, start),
            )
            self._database.execute_many(
                "INSERT INTO signals (service, judged, holds_until, body, expires, topic) VALUES (?, ?, ?, ?, ?, ?)",
                rows,
            )
            if changed or rows:
                # An alarm also counts for what came before it.
                before = [(signal.time - PUBLIC_LAG - 1, signal.time) for signal in signals if signal.noticed]
                self._marks.add([(start, end), *before])

    def between(self, service: str, start: float, end: float) -> list[PublicSignal]:
        """The signals that overlap the range, oldest first."""
        return self.of_each([service], start, end)[service]

    def of_each(self, services: Sequence[str], start: float, end: float) -> dict[str, list[PublicSignal]]:
        signals: dict[str, list[PublicSignal]] = {service: [] for service in services}
        for places, some in in_batches(services):
            for service, body, until in self._database.query(
                "SELECT service, body, holds_until FROM signals"
                f" WHERE service IN ({places}) AND judged >= ? AND judged <= ? AND holds_until > ? ORDER BY judged",
                (*some, start - _LONGEST, end, start),
            ):
                signals[service].append(PublicSignal.model_validate(json.loads(body) | {"until": until}))
        return signals

    def leading_topics(self, service: str, start: float, end: float) -> list[tuple[float, float, str]]:
        """From when to when each topic led, and its words, oldest first."""
        rows = self._database.query(
            "SELECT min(judged), max(holds_until), topic FROM signals"
            " WHERE service = ? AND judged >= ? AND judged <= ? AND topic IS NOT NULL GROUP BY topic ORDER BY 1",
            (service, start - _LONGEST, end),
        )
        return [(first, last, words) for first, last, words in rows if last > start]

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM signals WHERE expires <= ?", (now,))

    def last_time(self, service: str) -> float | None:
        last: float | None = self._database.query("SELECT max(judged) FROM signals WHERE service = ?", (service,))[0][0]
        return last

    def unquote(self, service: str, posted: float, post_id: str) -> None:
        """Take a deleted post out of the signals that quote it."""
        with self._database.transaction():
            for signal in self.between(service, posted, posted + DAY):
                kept = tuple(quote for quote in signal.examples if quote.id != post_id)
                if kept != signal.examples:
                    self._database.execute(
                        "UPDATE signals SET body = ? WHERE service = ? AND judged = ?",
                        (
                            _body(signal.model_copy(update={"examples": kept})),
                            service,
                            signal.time,
                        ),
                    )


def _topic(signal: PublicSignal) -> str | None:
    return ", ".join(signal.topics[0].words[:_WORDS_SHOWN]) if signal.topics else None


def _body(signal: PublicSignal) -> str:
    return signal.model_dump_json(exclude={"until"})

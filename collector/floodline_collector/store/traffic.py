"""Traffic history: counts that wait to be filed, frames at several resolutions, and each link's five-minute means.

A frame holds all that was counted in one step of time, as packed rows. A row in SQL for each address and minute would
be 40 million a week. A frame is cut into shards, so that one address can be read without the rest.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from floodline_collector.store.backends.database import Area, Table, in_batches, placeholders
from floodline_common.times import DAY, HOUR, MINUTE
from floodline_proto.v1.traffic_pb2 import TrafficCount

TABLES = (
    Table("traffic_inbox", {"id": int, "agent": str, "minute": int, "body": bytes}, ("id",), serial=True),
    Table(
        "traffic",
        {"step": int, "shard": int, "start_time": int, "seconds": float, "body": bytes},
        key=("step", "shard", "start_time"),
    ),
    Table("traffic_horizons", {"step": int, "expired_before": int}, key=("step",)),
    Table("links", {"id": int, "name": str, "bits_per_second": float, "last_minute": int}, key=("id",)),
    Table("link_days", {"link": int, "day": int, "body": bytes}, key=("link", "day")),
)

_YEARS = 1830 * DAY
KEPT = {
    MINUTE: 7 * DAY,
    5 * MINUTE: 14 * DAY,
    HOUR: 90 * DAY,
    6 * HOUR: 400 * DAY,
    DAY: _YEARS,
    8 * DAY: _YEARS,
    64 * DAY: _YEARS,
}
"""Each resolution's step, which divides the next, and how long it is kept."""
STEPS = tuple(KEPT)
LINK_DAYS_KEPT = 800 * DAY

ADDRESS_SHARDS = range(32)
# The first holds the total too. The last is all of a frame that is too small to cut.
LINK_SHARD, PREFIX_SHARD, WHOLE_FRAME = 32, 33, 34
ALL_SHARDS = range(35)
_ONE_FOR_EACH_FRAME = (LINK_SHARD, WHOLE_FRAME)


class Waiting(NamedTuple):
    id: int
    agent: str
    minute: int
    body: bytes


class Shard(NamedTuple):
    start: int
    # How much of the step was watched.
    seconds: float
    body: bytes


class Link(NamedTuple):
    id: int
    name: str
    # Its capacity; 0 where that is not known.
    bits_per_second: float
    last_minute: int


class Traffic(Area):
    def receive(self, counts: Iterable[tuple[str, float, TrafficCount]]) -> None:
        """Each with its agent and clock offset."""
        self._database.execute_many(
            "INSERT INTO traffic_inbox (agent, minute, body) VALUES (?, ?, ?)",
            [
                (agent, int(((count.start + count.end) / 2 + offset) // MINUTE) * MINUTE, count.SerializeToString())
                for agent, offset, count in counts
            ],
        )

    def waiting(self, limit: int, after_id: int = 0) -> list[Waiting]:
        sql = "SELECT id, agent, minute, body FROM traffic_inbox WHERE id > ? ORDER BY id LIMIT ?"
        return [Waiting(*row) for row in self._database.query(sql, (after_id, limit))]

    def filed(self, ids: Sequence[int]) -> None:
        for places, some in in_batches(ids):
            self._database.execute(f"DELETE FROM traffic_inbox WHERE id IN ({places})", some)

    def shards(self, step: int, shards: Collection[int], start: int, end: int) -> list[Shard]:
        """Of the frames that begin in the range, in no order. A frame that is not cut comes whole."""
        shards = sorted({*shards, WHOLE_FRAME})
        rows = self._database.query(
            "SELECT start_time, seconds, body FROM traffic"
            f" WHERE step = ? AND shard IN ({placeholders(shards)}) AND start_time >= ? AND start_time < ?",
            (step, *shards, start, end),
        )
        return [Shard(*row) for row in rows]

    def watched(self, step: int, start: int, end: int) -> dict[int, float]:
        """For each frame that begins in the range, how many of its seconds were watched."""
        frames = "step = ? AND shard IN (?, ?) AND start_time >= ? AND start_time < ?"
        sql = f"SELECT start_time, seconds FROM traffic WHERE {frames}"
        return dict(self._database.query(sql, (step, *_ONE_FOR_EACH_FRAME, start, end)))

    def replace_frames(self, step: int, frames: Mapping[int, tuple[float, Mapping[int, bytes]]]) -> None:
        """For each start, the seconds that were watched and the body of each shard."""
        with self._database.transaction():
            self._database.execute_many(
                f"DELETE FROM traffic WHERE step = ? AND shard IN ({placeholders(ALL_SHARDS)}) AND start_time = ?",
                [(step, *ALL_SHARDS, start) for start in frames],
            )
            self._database.execute_many(
                "INSERT INTO traffic (step, shard, start_time, seconds, body) VALUES (?, ?, ?, ?, ?)",
                [
                    (step, shard, start, seconds, body)
                    for start, (seconds, bodies) in frames.items()
                    for shard, body in bodies.items()
                ],
            )

    def horizons(self) -> dict[int, float]:
        """For each step, the time before which its frames are gone."""
        stored: dict[int, float] = dict(self._database.query("SELECT step, expired_before FROM traffic_horizons"))
        return {step: stored.get(step, -math.inf) for step in STEPS}

    def extent(self) -> tuple[int, int] | None:
        """From the first frame to the end of the last, as finely as is still known."""
        sql = "SELECT start_time FROM traffic WHERE step = ? AND shard = ? ORDER BY start_time {} LIMIT 1"
        horizons, first, last = self.horizons(), None, None
        for step in reversed(STEPS):
            queries = [(sql.format(order), (step, shard)) for order in ("ASC", "DESC") for shard in _ONE_FOR_EACH_FRAME]
            if starts := [start for query in queries for (start,) in self._database.query(*query)]:
                first, last = min(starts) if first is None or horizons[step] <= first else first, max(starts) + step
        return None if first is None or last is None else (first, last)

    def links(self) -> list[Link]:
        sql = "SELECT id, name, bits_per_second, last_minute FROM links ORDER BY name"
        return [Link(*row) for row in self._database.query(sql)]

    def note_links(self, links: Iterable[Link]) -> None:
        self._database.execute_many(
            "INSERT INTO links (id, name, bits_per_second, last_minute) VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
            " SET bits_per_second = excluded.bits_per_second, last_minute = excluded.last_minute"
            " WHERE excluded.last_minute >= links.last_minute",
            list(links),
        )

    def link_days(self, links: Sequence[int], first: int, last: int) -> list[tuple[int, int, bytes]]:
        """Link, day and body. Days count from the epoch, and both ends are included."""
        sql = f"SELECT link, day, body FROM link_days WHERE link IN ({placeholders(links)}) AND day >= ? AND day <= ?"
        return self._database.query(sql, (*links, first, last)) if links else []

    def replace_link_days(self, rows: Iterable[tuple[int, int, bytes]]) -> None:
        self._database.execute_many(
            "INSERT INTO link_days (link, day, body) VALUES (?, ?, ?)"
            " ON CONFLICT (link, day) DO UPDATE SET body = excluded.body",
            rows,
        )

    def expire(self, now: float) -> None:
        for step, coarser in zip(STEPS, (*STEPS[1:], STEPS[-1]), strict=True):
            # A frame is made anew from its parts, so they go all together.
            before = int(now - KEPT[step]) // coarser * coarser
            self._upsert("traffic_horizons", {"step": step}, expired_before=before)
            for shard in ALL_SHARDS:
                sql = "DELETE FROM traffic WHERE step = ? AND shard = ? AND start_time < ?"
                self._database.execute(sql, (step, shard, before))
        self._database.execute("DELETE FROM link_days WHERE day < ?", (int((now - LINK_DAYS_KEPT) // DAY),))
        self._database.execute("DELETE FROM links WHERE last_minute < ?", (int(now - _YEARS),))

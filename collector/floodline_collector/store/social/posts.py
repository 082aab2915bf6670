"""Posts, and where each feed has got to."""

import hmac
import json
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from floodline_collector.model.post import DEFAULT_KEEP, Post, in_order
from floodline_collector.store.backends.database import Area, Row, Table, in_batches
from floodline_common.inputs import Progress, no_progress

TABLES: tuple[Table, ...] = (
    # Two exports may both number their rows from 1, so the id alone is no key.
    Table(
        "posts",
        {
            "service": str,
            "posted": float,
            "id": str,
            "body": str,
            "author": str,
            "by_company": int,
            "repost": int,
            "expires": float,
            # The feed that fetched it. Null for an imported post.
            "feed": str,
            "stars": int,
        },
        key=("service", "posted", "id"),
        indexes=(("id",), ("author",), ("expires",)),
    ),
    Table("post_changes", {"id": int, "service": str, "earliest": float, "latest": float}, key=("id",), serial=True),
    Table("author_keys", {"id": int, "secret": str}, key=("id",)),
    Table(
        "feeds",
        {"feed": str, "service": str, "alive_since": float, "alive_until": float, "heard": float, "problem": str},
        ("feed", "service"),
    ),
    Table("feed_positions", {"name": str, "state": str}, key=("name",)),
)

_BATCH = 500
_UNHEARD_FEED = (
    "INSERT INTO feeds (feed, service, alive_since, alive_until, heard, problem) VALUES (?, ?, 0, 0, 0, ?)"
    " ON CONFLICT (feed, service)"
)


@dataclass(frozen=True)
class FeedHealth:
    feed: str
    service: str
    # When the feed last answered, with posts or without; None if it never has.
    last_heard: float | None
    # The feed's latest unbroken run. Outside it, its silence means "no data".
    alive_since: float
    alive_until: float
    # Why the last attempt failed; empty if it worked.
    problem: str

    def alive(self, now: float) -> bool:
        return now < self.alive_until


@dataclass(frozen=True)
class PostChange:
    """Posts from `earliest` to `latest` came or went, and the signals have yet to follow."""

    id: int
    earliest: float
    latest: float


class Posts(Area):
    def add(
        self,
        service: str,
        posts: Sequence[Post],
        keep: float = DEFAULT_KEEP,
        progress: Progress = no_progress,
        feed: str | None = None,
    ) -> int:
        """Store the posts that are new, for `keep` seconds from now, and return how many they were."""
        added, expires = 0, time.time() + keep
        for start in range(0, len(posts), _BATCH):
            batch = posts[start : start + _BATCH]
            with self._database.transaction():
                if new := self._unknown(service, batch):
                    self._add_new(service, new, expires, feed)
                    self.note_change(service, min(post.time for post in new), max(post.time for post in new))
            added += len(new)
            progress((start + len(batch)) / len(posts))
        return added

    def _unknown(self, service: str, posts: Sequence[Post]) -> list[Post]:
        known: set[Row] = set()
        for places, ids in in_batches([post.id for post in posts]):
            known.update(self._database.query(f"SELECT service, posted, id FROM posts WHERE id IN ({places})", ids))
        return [post for post in in_order(posts) if (service, post.time, post.id) not in known]

    def _add_new(self, service: str, posts: Sequence[Post], expires: float, feed: str | None) -> None:
        key, rows = self._author_key(), []
        for post in posts:
            author = post.author and _hashed(post.author, key)
            flags = int(post.by_company), int(post.repost)
            rows.append((service, post.time, post.id, post.text, author, *flags, post.stars, expires, feed))
        self._database.execute_many(
            "INSERT INTO posts (service, posted, id, body, author, by_company, repost, stars, expires, feed)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            rows,
        )

    def _author_key(self) -> bytes:
        self._database.execute(
            "INSERT INTO author_keys (id, secret) VALUES (1, ?) ON CONFLICT DO NOTHING", (secrets.token_hex(32),)
        )
        return bytes.fromhex(self._database.query("SELECT secret FROM author_keys")[0][0])

    def between(self, service: str, start: float, end: float) -> list[Post]:
        """The posts from `start` up to, but without, `end`, oldest first."""
        rows = self._database.query(
            "SELECT id, posted, body, author, by_company, repost, stars FROM posts"
            " WHERE service = ? AND posted >= ? AND posted < ? ORDER BY posted",
            (service, start, end),
        )
        return [Post(row[0], row[1], row[2], row[3], bool(row[4]), bool(row[5]), row[6]) for row in rows]

    def fetched_by(self, feed: str) -> set[str]:
        """The ids of that feed's posts."""
        return {row[0] for row in self._database.query("SELECT id FROM posts WHERE feed = ?", (feed,))}

    def ids_from(self, feed: str, service: str, ids: Sequence[str]) -> set[str]:
        """Those of the ids that the feed has stored for the service."""
        found: set[str] = set()
        for places, batch in in_batches(ids):
            rows = self._database.query(f"SELECT id, feed, service FROM posts WHERE id IN ({places})", batch)
            found.update(row[0] for row in rows if (row[1], row[2]) == (feed, service))
        return found

    def first_time(self, service: str, start: float = 0) -> float | None:
        """The time of the oldest post from `start` on."""
        rows = self._database.query("SELECT min(posted) FROM posts WHERE service = ? AND posted >= ?", (service, start))
        first: float | None = rows[0][0]
        return first

    def last_time(self, service: str, end: float) -> float | None:
        """The time of the newest post before `end`."""
        rows = self._database.query("SELECT max(posted) FROM posts WHERE service = ? AND posted < ?", (service, end))
        last: float | None = rows[0][0]
        return last

    def delete(self, ids: Sequence[str], authors: Sequence[str] = ()) -> list[tuple[str, float, str]]:
        """Remove posts by id, and all by authors who have left. Returns each one's service, time and id."""
        hashed = [_hashed(author, self._author_key()) for author in authors]
        gone: list[tuple[str, float, str]] = []
        for column, values in (("id", ids), ("author", hashed)):
            for places, batch in in_batches(values):
                these = f"FROM posts WHERE {column} IN ({places})"
                if found := self._database.query(f"SELECT service, posted, id {these}", batch):
                    self._database.execute(f"DELETE {these}", batch)
                    gone += found
        return gone

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM posts WHERE expires <= ?", (now,))

    def note_change(self, service: str, earliest: float, latest: float) -> None:
        self._insert("post_changes", service=service, earliest=earliest, latest=latest)

    def changes(self, service: str) -> list[PostChange]:
        rows = self._database.query(
            "SELECT id, earliest, latest FROM post_changes WHERE service = ? ORDER BY earliest", (service,)
        )
        return [PostChange(*row) for row in rows]

    def settle(self, changes: Iterable[PostChange]) -> None:
        self._database.execute_many("DELETE FROM post_changes WHERE id = ?", [(change.id,) for change in changes])

    def feed_heard(self, feed: str, service: str, now: float, alive_until: float) -> None:
        self._database.execute(
            "INSERT INTO feeds (feed, service, alive_since, alive_until, heard, problem) VALUES (?, ?, ?, ?, ?, '')"
            " ON CONFLICT (feed, service) DO UPDATE"
            " SET alive_since = CASE WHEN feeds.alive_until < excluded.heard THEN excluded.heard"
            " ELSE feeds.alive_since END, alive_until = excluded.alive_until, heard = excluded.heard, problem = ''",
            (feed, service, now, alive_until, now),
        )

    def feed_failed(self, feed: str, service: str, problem: str) -> None:
        self._database.execute(f"{_UNHEARD_FEED} DO UPDATE SET problem = excluded.problem", (feed, service, problem))

    def set_feeds(self, configured: Sequence[tuple[str, str]]) -> None:
        """Show the health of these (feed, service) pairs, and of no others."""
        known = {(health.feed, health.service) for health in self.feed_health()}
        self._database.execute_many("DELETE FROM feeds WHERE feed = ? AND service = ?", known.difference(configured))
        self._database.execute_many(f"{_UNHEARD_FEED} DO NOTHING", [(*pair, "") for pair in configured])

    def feed_health(self) -> list[FeedHealth]:
        rows = self._database.query(
            "SELECT feed, service, heard, alive_since, alive_until, problem FROM feeds ORDER BY feed, service"
        )
        return [FeedHealth(feed, service, heard or None, *rest) for feed, service, heard, *rest in rows]

    def position(self, name: str) -> dict[str, Any]:
        """What a feed saved in order to resume; empty at first."""
        rows = self._database.query("SELECT state FROM feed_positions WHERE name = ?", (name,))
        return dict(json.loads(rows[0][0])) if rows else {}

    def save_position(self, name: str, state: dict[str, Any]) -> None:
        self._upsert("feed_positions", {"name": name}, state=json.dumps(state))


def _hashed(author: str, key: bytes) -> str:
    return hmac.digest(key, author.encode(errors="replace"), "sha256")[:12].hex()

"""Posts that a help desk or a chat bot sends, for a service that nobody posts about in public."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC

from floodline_collector.model.post import Post, mark_company
from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import MAX_POSTS_AN_HOUR
from floodline_collector.social.imports.dates import depends_on_zone, parse_stamp
from floodline_collector.social.imports.records import to_record, unwrap
from floodline_collector.store import Store
from floodline_common.times import HOUR, MINUTE

_FEED = "api"
# A sender's clock may be this far ahead. Such a post is of now.
_CLOCK_AHEAD = 5 * MINUTE


class TooManyPosts(Exception):
    pass


@dataclass(frozen=True)
class Receipt:
    stored: int
    # They had been stored before.
    known: int
    # By cause.
    skipped: dict[str, int]


def take_posts(store: Store, service: Service, document: object, keep: float) -> Receipt:
    """`document` is one post or a list of them, with the fields that a file has. A post without a time is of now."""
    now, posts, skipped = time.time(), [], Counter[str]()
    # In a file, an object with no time only wraps the posts in its lists.
    is_one = isinstance(document, dict) and "text" in document
    for row in [document] if is_one else unwrap(document):
        if isinstance(post := _post(row, now), Post):
            posts.append(post)
        else:
            skipped[post] += 1
    with store.database.transaction(lock="pushed posts"):
        count = store.posts.position(f"{_FEED} {service.name}")
        taken = count["posts"] if count.get("hour") == now // HOUR else 0
        if taken + len(posts) > MAX_POSTS_AN_HOUR:
            raise TooManyPosts(f"A service takes at most {MAX_POSTS_AN_HOUR:,} posts an hour.")
        # A sender that tries again gives the same id, but no time or another.
        known = store.posts.ids_from(_FEED, service.name, [post.id for post in posts])
        new = list({post.id: post for post in posts if post.id not in known}.values())
        stored = store.posts.add(service.name, mark_company(new, service), keep, feed=_FEED)
        store.posts.save_position(f"{_FEED} {service.name}", {"hour": now // HOUR, "posts": taken + stored})
    return Receipt(stored, len(posts) - stored, dict(skipped))


def _post(row: object, now: float) -> Post | str:
    """Or why it is none."""
    if not isinstance(row, dict) or not (record := to_record(row)).text:
        return "no text"
    # One post cannot show the order of day and month, so a date must read the same in both.
    times = {parse_stamp(record.stamp, UTC, day_first) for day_first in (True, False)} if record.stamp else {now}
    if len(times) > 1:
        return "a date that reads in two ways"
    if (posted := times.pop()) is None:
        return "a time that cannot be read"
    if not record.in_utc and depends_on_zone(record.stamp):
        return "a time with no zone"
    return "a time in the future" if posted > now + _CLOCK_AHEAD else record.at(min(posted, now))

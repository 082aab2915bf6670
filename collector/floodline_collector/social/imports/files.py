"""Reads a file of posts."""

import math
from datetime import UTC, tzinfo
from typing import Any

from floodline_collector.model.post import Post
from floodline_collector.social.imports.dates import depends_on_zone, is_day_first, parse_stamp
from floodline_collector.social.imports.fields import Columns, unfit
from floodline_collector.social.imports.records import Record, to_record
from floodline_collector.social.imports.rows import read_rows
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_common.times import DAY

MAX_POSTS = 5_000_000
# A file with this many rows and no post among them is of another kind.
_PATIENCE = 10_000


def read_posts(
    tally: InputTally, zone: tzinfo | None = None, day_first: bool | None = None, columns: Columns | None = None
) -> list[Post]:
    """The posts in `tally.path`, oldest first. `zone`, or else UTC, is for times that name none."""
    records = _read_records(tally, columns or Columns())
    if day_first is None:
        try:
            day_first = is_day_first(record.stamp for record in records)
        except ValueError as error:
            raise FloodlineError(f"{tally.path}: {error}; give --day-first or --month-first") from None
    posts = []
    for record, stars in zip(records, _stars(records), strict=True):
        if (time := parse_stamp(record.stamp, zone if zone and not record.in_utc else UTC, day_first)) is None:
            tally.skipped["a time that cannot be read"] += 1
        else:
            posts.append(record.at(time, stars))
    if records and not posts:
        raise FloodlineError(
            f"{tally.path}: its rows have a time that cannot be read, such as {records[0].stamp[:40]!r};"
            " name another column with --time-column"
        )
    # An export spells all of its times alike, so its ends are enough to tell.
    if zone is None and any(not end.in_utc and depends_on_zone(end.stamp) for end in records[:1] + records[-1:]):
        tally.notes.append("times have no zone: took UTC (--timezone overrides)")
    posts.sort(key=lambda post: post.time)
    _describe(tally, posts)
    return posts


def _read_records(tally: InputTally, columns: Columns) -> list[Record]:
    records: list[Record] = []
    names: list[str] = []
    for row in read_rows(tally, columns.fit, columns):
        tally.records += 1
        names = names or _names(row or {})
        if row is None:
            tally.skipped["broken syntax"] += 1
        elif not (record := to_record(row, columns)).text:
            tally.skipped["no text"] += 1
        elif not record.stamp:
            tally.skipped["no time"] += 1
        else:
            records.append(record)
        if tally.records > MAX_POSTS:
            raise FloodlineError(f"{tally.path}: more than {MAX_POSTS:,} posts; split the file")
        if tally.records == _PATIENCE and not records:
            break
    if tally.records and not records:
        cause = unfit(names) if names else "its rows have broken syntax"
        raise FloodlineError(f"{tally.path}: no post with a time and a text: {cause}")
    return records


def _names(row: dict[str, Any]) -> list[str]:
    """Those of the first of its lists of objects, which most likely holds the posts, and else its own."""
    inner = (value[0] for value in row.values() if isinstance(value, list) and value and isinstance(value[0], dict))
    return list(next(inner, row))


def _stars(records: list[Record]) -> list[int | None]:
    """Ratings from 1 to 5, where the file has any, or out of 10."""
    ratings = [record.rating for record in records]
    scores = {record.score for record in records if record.score is not None}
    if not any(ratings) and len(scores) > 1 and scores <= {1, 2, 3, 4, 5}:
        ratings = [record.score for record in records]
    stated = [rating for rating in ratings if rating]
    # A few slipped cells do not change the scale.
    step = next((step for step in (1, 2) if sum(rating > 5 * step for rating in stated) <= len(stated) // 50), 0)
    return [math.ceil(rating / step) if rating and 0 < rating <= 5 * step else None for rating in ratings]


def _describe(tally: InputTally, posts: list[Post]) -> None:
    if not posts:
        return
    tally.saw_times(posts[0].time, posts[-1].time)
    if damaged := sum("\ufffd" in post.text for post in posts):
        tally.notes.append(f"characters that are not UTF-8 were lost from {count_of(damaged, 'post')}")
    authors = {post.author for post in posts}
    if authors == {""}:
        tally.notes.append("the posts name no authors, so each counts as another person's")
    elif len(authors) == 1 and len(posts) > 10:
        tally.notes.append("all posts have one author, so no outage can be found: name the authors' column `author`")
    if len(posts) > 10 and len({post.time % DAY for post in posts}) <= 2 < len({post.time for post in posts}):
        tally.notes.append("the posts have dates but no time of day, so an outage cannot be timed")

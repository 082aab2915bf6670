"""Reads a file of posts."""

from datetime import UTC, tzinfo

from floodline_collector.model.post import Post
from floodline_collector.social.imports.dates import depends_on_zone, is_day_first, parse_stamp
from floodline_collector.social.imports.records import TEXT_FIELDS, TIME_FIELDS, Record, to_record
from floodline_collector.social.imports.rows import read_rows
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_common.times import DAY

MAX_POSTS = 5_000_000
# A file with this many rows and no post among them is of another kind.
_PATIENCE = 10_000


def read_posts(tally: InputTally, zone: tzinfo | None = None, day_first: bool | None = None) -> list[Post]:
    """The posts in `tally.path`, oldest first. `zone`, or else UTC, is for times that name none."""
    records = _read_records(tally)
    if day_first is None:
        try:
            day_first = is_day_first(record.stamp for record in records)
        except ValueError as error:
            raise FloodlineError(
                f"{tally.path}: {error}; write dates as YYYY-MM-DD,"
                " or give `floodline posts` --day-first or --month-first"
            ) from None
    posts = []
    for record in records:
        if (time := parse_stamp(record.stamp, zone if zone and not record.in_utc else UTC, day_first)) is None:
            tally.skipped["a time that cannot be read"] += 1
        else:
            posts.append(record.at(time))
    if tally.records and not posts:
        example = f", such as {records[0].stamp[:40]!r}" if records else ""
        cause = "a time that cannot be read" if records else tally.skipped.most_common(1)[0][0]
        raise FloodlineError(f"{tally.path}: no post with created_at and text; its rows have {cause}{example}")
    # An export spells all of its times alike, so its ends are enough to tell.
    if zone is None and any(not end.in_utc and depends_on_zone(end.stamp) for end in records[:1] + records[-1:]):
        tally.notes.append("times have no zone: took UTC (--timezone overrides)")
    posts.sort(key=lambda post: post.time)
    _describe(tally, posts)
    return posts


def _read_records(tally: InputTally) -> list[Record]:
    records: list[Record] = []
    for row in read_rows(tally, (TIME_FIELDS, TEXT_FIELDS), "created_at and text"):
        tally.records += 1
        if row is None:
            tally.skipped["broken syntax"] += 1
        elif not (record := to_record(row)).text:
            tally.skipped["no text"] += 1
        elif not record.stamp:
            tally.skipped["no time"] += 1
        else:
            records.append(record)
        if tally.records > MAX_POSTS:
            raise FloodlineError(f"{tally.path}: more than {MAX_POSTS:,} posts; split the file")
        if tally.records == _PATIENCE and not records:
            break
    return records


def _describe(tally: InputTally, posts: list[Post]) -> None:
    if not posts:
        return
    tally.saw_times(posts[0].time, posts[-1].time)
    if damaged := sum("\ufffd" in post.text for post in posts):
        tally.notes.append(f"characters that are not UTF-8 were lost from {count_of(damaged, 'post')}")
    if not any(post.author for post in posts):
        tally.notes.append("the posts name no authors, so each counts as another person's")
    if len(posts) > 10 and len({post.time % DAY for post in posts}) <= 2 < len({post.time for post in posts}):
        tally.notes.append("the posts have dates but no time of day, so an outage cannot be timed")

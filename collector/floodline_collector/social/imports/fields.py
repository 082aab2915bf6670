"""What exports call the fields of a post. Names are without case or punctuation, the likeliest first."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from floodline_common.tables import field_name

_TIME = (
    *("createdat", "tweetcreated", "tweetcreatedat", "dateunixtime", "datetime", "timestamp", "timestamputc"),
    *("createdutc", "created", "createdtime", "postedat", "publishedat", "published", "posted", "reviewdate"),
    *("postdate", "date", "at", "time", "ts", "originserverts"),
)
TEXT = (
    *("fulltext", "text", "rawcontent", "content", "tweettext", "tweet", "posttext", "reviewtext", "body", "selftext"),
    *("message", "review", "comment", "post", "cooked"),
)
TITLE = ("title", "reviewtitle", "posttitle", "topictitle", "threadtitle", "subject", "headline", "reviewheadline")
ID = ("idstr", "id", "tweetid", "postid", "statusid", "reviewid")
AUTHOR = (
    *("acct", "screenname", "userscreenname", "handle", "authorhandle", "authorusername", "username", "author"),
    *("user", "account", "authorid", "userid", "did", "authorname", "authordisplayname", "reviewer", "reviewername"),
    *("reviewernickname", "nickname", "fromid", "from", "sender", "sendername", "by", "name"),
)
COMPANY = ("bycompany", "iscompany")
REPOST = ("repost", "isrepost", "isretweet", "retweet")
STARS = ("stars", "starrating", "rating", "reviewrating", "reviewstars", "ratingvalue", "imrating", "overall", "star")
# A forum's score counts votes. One beside these fields, or in a file whose scores are all alike, is no rating.
SCORE = ("score", "reviewscore")
FORUM = frozenset(
    {"subreddit", "numcomments", "commsnum", "selftext", "upvoteratio", "ups", "permalink", "descendants"}
)

# For a file that has none of the names above, such as 'Review Submit Date and Time'.
_LIKE_TIME = re.compile(
    r"(?<!up)(?<!up[a-z])date(?!d)|time(?!zone|s$)|created|posted|published|submitted|^sent(?:at|on)?$"
)
_LIKE_CHANGE = re.compile(r"updated|modified")
_LIKE_TEXT = re.compile(r"(?:(?<!con)text|body|contents?|message|comments|feedback|description)$|^text(?:orig|displ)")
_LIKE_AUTHOR = re.compile(r"(?:author|user|creator|requester|sender|reviewer|customer|steam)(?:name|id|nickname)?$")
_NOT_THE_POSTS = "repl(?:y|ied)|respon|export|edit|update|parent|quoted"
_STAFF = re.compile(rf"{_NOT_THE_POSTS}|assign|company|business|^is|verified")
_ANOTHERS = re.compile(rf"{_NOT_THE_POSTS}|^(?:user|author|account|num)")


@dataclass(frozen=True)
class Columns:
    """Those that the user has named."""

    time: str | None = None
    text: str | None = None

    def among(self, names: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Which of a row's fields may hold its time, and which its text."""
        return _among(self, tuple(map(field_name, names)))

    def fit(self, names: Iterable[str]) -> bool:
        times, texts = self.among(names := list(names))
        return bool(times and (texts or (not self.text and set(TITLE).intersection(map(field_name, names)))))


@lru_cache(maxsize=256)
def _among(columns: Columns, names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    def pick(named: str | None, known: tuple[str, ...], like: re.Pattern[str]) -> tuple[str, ...]:
        exact = tuple(name for name in ([field_name(named)] if named else known) if name in names)
        return exact if exact or named else tuple(n for n in names if like.search(n) and not _ANOTHERS.search(n))

    times = pick(columns.time, _TIME, _LIKE_TIME)
    if not times and not columns.time:
        times = tuple(filter(_LIKE_CHANGE.search, names))
    return times, pick(columns.text, TEXT, _LIKE_TEXT)


@lru_cache(maxsize=256)
def author_fields(names: tuple[str, ...]) -> tuple[str, ...]:
    """Without one, a person who complains thirty times is an outage."""
    known = tuple(name for name in AUTHOR if name in names)
    return known or tuple(name for name in names if _LIKE_AUTHOR.search(name) and not _STAFF.search(name))


def unfit(names: Iterable[str]) -> str:
    """Why a file with these fields gave no posts."""
    found = [name.strip()[:40] for name in names if name.strip()]
    listed = ", ".join(found[:30]) + ", ..." * (len(found) > 30)
    return f"its columns are {listed}; name those of a post's time and text with --time-column and --text-column"

"""Finds a post's fields in an export's row, or in an object of X, Mastodon or Bluesky."""

import hashlib
import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from floodline_collector.model.post import MAX_TEXT, Post, account_name

# Names without case or punctuation, the likeliest first.
TIME_FIELDS = (
    *("createdat", "tweetcreated", "tweetcreatedat", "datetime", "timestamp", "timestamputc", "createdutc", "created"),
    *("createdtime", "postedat", "publishedat", "published", "posted", "reviewdate", "postdate", "date", "at", "time"),
)
TEXT_FIELDS = (
    *("fulltext", "text", "rawcontent", "content", "tweettext", "tweet", "posttext", "reviewtext", "body", "message"),
    *("review", "comment", "post"),
)
_ID_FIELDS = ("idstr", "id", "tweetid", "postid", "statusid", "reviewid")
_AUTHOR_FIELDS = (
    *("acct", "screenname", "userscreenname", "handle", "authorhandle", "authorusername", "username", "author"),
    *("user", "account", "authorid", "userid", "did", "authorname", "name"),
)
_COMPANY_FIELDS = ("bycompany", "iscompany")
_REPOST_FIELDS = ("repost", "isrepost", "isretweet", "retweet")
# What app stores and forums write where the author is unknown.
_NOBODY = frozenset({"a google user", "anonymous", "[deleted]", "unknown", "null", "none", "nan", "n/a", "na", "-"})
_YES = frozenset({"true", "1", "1.0", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"})
_BREAK = re.compile(r"<(?:br|/p)\b[^<>]*>")
_TAG = re.compile(r"<[^<>]*>")
# No character has such a number, and `html.unescape` raises on one of thousands of digits.
_ENDLESS_REFERENCE = re.compile(r"&(?=#[0-9]{10})")
# A spreadsheet saves a long id as 1.23457E+18, which many posts then share.
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d+")
_MIDNIGHT = re.compile(r"[ T]00:00(?::00)?$")


@dataclass(frozen=True, slots=True)
class Record:
    """A post whose time is still as it was written."""

    id: str
    stamp: str
    # The time's field has UTC in its name.
    in_utc: bool
    text: str
    author: str
    by_company: bool
    repost: bool

    def at(self, time: float) -> Post:
        post_id = self.id or digest(f"{time}\n{self.author}\n{self.text}")
        return Post(post_id, time, self.text, self.author, self.by_company, self.repost)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """'Created At (UTC)' is 'createdat'."""
    return re.sub(r"\([^()]*\)|[\W_]", "", name[:100]).lower()


def is_yes(value: object) -> bool:
    return str(value).strip().lower() in _YES


def unwrap(document: object) -> Iterator[object]:
    """The posts in a JSON value, which may be one post, a list of them, or a whole reply of an API."""
    if isinstance(document, list):
        yield from document
    elif not isinstance(document, dict):
        yield document
    elif isinstance(page := document.get("data"), list | dict) and "text" not in document:
        users = _object(document.get("includes")).get("users")
        names = {str(_object(user).get("id")): user for user in users} if isinstance(users, list) else {}
        for item in page if isinstance(page, list) else [page]:
            yield {"user": names.get(str(_object(item).get("author_id"))), **_object(item)}
    else:
        lists = (document.get(key) for key in ("statuses", "posts", "tweets", "results"))
        yield from next((found for found in lists if isinstance(found, list)), [document])


def to_record(row: Mapping[str, Any]) -> Record:
    row = _object(row.get("tweet")) or row
    fields = {field_name(name): value for name, value in row.items()}
    # Bluesky keeps the text in `record`, and X a long post's in a note.
    for holder in ("record", "extendedtweet", "notetweet", "notepost"):
        fields |= {field_name(name): value for name, value in _object(fields.get(holder)).items()}
    is_mastodon = "content" in fields and isinstance(fields.get("account"), dict)
    text = (_first(_object(fields.get("reblog")), ("content",)) or _first(fields, TEXT_FIELDS))[: 4 * MAX_TEXT]
    if is_mastodon or text.startswith("<p>"):
        text = _TAG.sub("", _BREAK.sub("\n", text))
    text = html.unescape(_ENDLESS_REFERENCE.sub("&amp;", text)).strip()
    return Record(
        id=_id(fields),
        stamp=_stamp(fields),
        in_utc=_is_in_utc(row, fields),
        text=text[:MAX_TEXT],
        author=_author(fields),
        by_company=is_yes(_first(fields, _COMPANY_FIELDS)),
        repost=_is_repost(fields) or text.startswith("RT @"),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    for name in names:
        value = fields.get(name)
        if isinstance(value, str | int | float) and (text := str(value).strip()):
            # No database takes half a surrogate pair, and PostgreSQL takes no NUL.
            return text.replace("\0", "").encode(errors="replace").decode()
    return ""


def _id(fields: Mapping[str, Any]) -> str:
    # A Bluesky post's address names its author.
    if (uri := _first(fields, ("uri",))).startswith("at://"):
        return digest(uri)
    written = _first(fields, _ID_FIELDS)[:200]
    return "" if _ROUNDED_ID.fullmatch(written) else written


def _stamp(fields: Mapping[str, Any]) -> str:
    stamp, clock = _first(fields, TIME_FIELDS), _first(fields, ("time",))
    if ":" not in clock or clock == stamp:
        return stamp
    day = _MIDNIGHT.sub("", stamp)
    is_day = len(day) == 8 if day.isdigit() else ":" not in day
    return f"{day} {clock}" if is_day else stamp


def _is_in_utc(row: Mapping[str, Any], fields: Mapping[str, Any]) -> bool:
    in_utc = tuple(field_name(name) for name in row if "utc" in name.lower())
    return bool(in_utc) and _first(fields, in_utc) == _first(fields, TIME_FIELDS)


def _author(fields: Mapping[str, Any]) -> str:
    for holder in ("account", "user", "author"):
        inner = {field_name(name): value for name, value in _object(fields.get(holder)).items()}
        if name := _first(inner, ("did", *_AUTHOR_FIELDS, "id")):
            return account_name(name)[:200]
    name = account_name(_first(fields, _AUTHOR_FIELDS))[:200]
    return "" if name in _NOBODY else name


def _is_repost(fields: Mapping[str, Any]) -> bool:
    references = fields.get("referencedtweets") or fields.get("referencedposts")
    if isinstance(references, list) and any(_object(r).get("type") in ("retweeted", "reposted") for r in references):
        return True
    return bool(_object(fields.get("reblog") or fields.get("retweetedstatus"))) or is_yes(
        _first(fields, _REPOST_FIELDS)
    )

"""Finds a post's fields in an export's row, or in an object of X, Mastodon or Bluesky."""

import hashlib
import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from floodline_collector.model.post import MAX_TEXT, Post, account_name
from floodline_collector.social.imports.fields import (
    COMPANY,
    FORUM,
    ID,
    REPOST,
    SCORE,
    STARS,
    TITLE,
    Columns,
    author_fields,
)
from floodline_common.tables import field_name

# Objects that hold a post's own fields: Bluesky's, X's for a long post, Reddit's, the App Store's, YouTube's.
_HOLDERS = ("record", "extendedtweet", "notetweet", "notepost", "data", "attributes", "snippet", "toplevelcomment")
# Where a field's text is when it comes with its type: in Apple's feeds, WordPress, Teams and Matrix.
_WRAPPED = ("label", "rendered", "content", "body", "text", "value")
_DEEPEST_LIST = 4
_NO_COLUMNS = Columns()
_GONE = ("[deleted]", "[removed]")
# What app stores and forums write where the author is unknown.
_NOBODY = frozenset({"a google user", "anonymous", "[deleted]", "unknown", "null", "none", "nan", "n/a", "na", "-"})
_YES = frozenset({"true", "1", "1.0", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"})
_BREAK = re.compile(r"<(?:br|/p)\b[^<>]*>")
_TAG = re.compile(r"<[^<>]*>")
# No character has such a number, and `html.unescape` raises on one of thousands of digits.
_ENDLESS_REFERENCE = re.compile(r"&(?=#[0-9]{10})")
# A spreadsheet saves a long id as 1.23457E+18, which many posts then share.
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d+")
_RATING = re.compile(r"-?\d{1,9}(?:[.,]\d+)?")
_IN_WORDS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5}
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
    # As written, on whatever scale. A score may count votes.
    rating: float | None = None
    score: float | None = None

    def at(self, time: float, stars: int | None = None) -> Post:
        post_id = self.id or digest(f"{time}\n{self.author}\n{self.text}")
        return Post(post_id, time, self.text, self.author, self.by_company, self.repost, stars)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:20]


def is_yes(value: object) -> bool:
    return str(value).strip().lower() in _YES


def unwrap(document: object, columns: Columns = _NO_COLUMNS) -> Iterator[object]:
    """The posts in a JSON value, which may be one post, a list of them, or a whole reply of an API."""
    if isinstance(document, list):
        yield from document
    elif not isinstance(document, dict) or {list, dict}.isdisjoint(map(type, document.values())):
        yield document
    elif isinstance(page := document.get("data"), list | dict) and "text" not in document and "children" not in page:
        users = _object(document.get("includes")).get("users")
        names = {str(_object(user).get("id")): user for user in users} if isinstance(users, list) else {}
        for item in page if isinstance(page, list) else [page]:
            yield {"user": names.get(str(_object(item).get("author_id"))), **_object(item)}
    else:
        fields = _fields(document)
        is_post = all(_first(fields, names) for names in columns.among(fields))
        yield from [document] if is_post else max(_lists(document, columns, _DEEPEST_LIST), key=len, default=[document])


def _lists(holder: dict[str, Any], columns: Columns, depth: int) -> Iterator[list[object]]:
    """The lists of posts under its keys. An API's reply may have an empty one."""
    for key, value in holder.items():
        if isinstance(value, dict) and depth:
            yield from _lists(value, columns, depth - 1)
        elif isinstance(value, list) and (
            key in ("statuses", "posts", "tweets", "results")
            or any(columns.fit(_fields(_object(v))) for v in value[:20])
        ):
            yield value


def _fields(row: Mapping[str, Any]) -> dict[str, Any]:
    fields = {field_name(name): value for name, value in (_object(row.get("tweet")) or row).items()}
    # YouTube has a snippet inside a comment inside a snippet.
    for holder in filter(fields.__contains__, (*_HOLDERS, "snippet")):
        if isinstance(inner := fields[holder], dict):
            fields |= {field_name(name): value for name, value in inner.items()}
    return fields


def to_record(row: Mapping[str, Any], columns: Columns = _NO_COLUMNS) -> Record:
    fields = _fields(row)
    times, texts = columns.among(fields)
    is_mastodon = "content" in fields and isinstance(fields.get("account"), dict)
    text = (_first(_object(fields.get("reblog")), ("content",)) or _first(fields, texts))[: 4 * MAX_TEXT]
    if is_mastodon or text.startswith(("<p>", "<div>")):
        text = _TAG.sub("", _BREAK.sub("\n", text))
    text = _under_title(_first(fields, TITLE)[:MAX_TEXT], text)
    text = html.unescape(_ENDLESS_REFERENCE.sub("&amp;", text)).strip()
    return Record(
        id=_id(fields),
        stamp=_stamp(fields, times),
        in_utc=_is_in_utc(row, fields, times),
        text=text[:MAX_TEXT],
        author=_author(fields),
        by_company=is_yes(_first(fields, COMPANY)),
        repost=_is_repost(fields) or text.startswith("RT @"),
        rating=_number(_first(fields, STARS)),
        score=_number(_first(fields, SCORE)) if FORUM.isdisjoint(fields) else None,
    )


def _under_title(title: str, body: str) -> str:
    """A review site makes a missing title from the first words of the body."""
    if not title or body.startswith(title.rstrip(".…")):
        return body
    return title if body in _GONE else f"{title}\n{body}"


def _number(text: str) -> float | None:
    """From '4', '4,0', '4/5', '4 stars' or '★★★★☆'."""
    if match := _RATING.match(text):
        return float(match[0].replace(",", "."))
    return text.count("★") + text.count("⭐") or _IN_WORDS.get(text.lower())


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    for name in filter(fields.__contains__, names):
        value = fields[name]
        if isinstance(value, list):  # Telegram's text, in pieces.
            value = "".join(
                str(_object(piece).get("text", "") if isinstance(piece, dict) else piece) for piece in value
            )
        elif isinstance(value, dict):
            value = next((value[key] for key in _WRAPPED if key in value), None)
        if isinstance(value, str | int | float) and (text := str(value).strip()):
            # No database takes half a surrogate pair, and PostgreSQL takes no NUL.
            return text.replace("\0", "").encode(errors="replace").decode()
    return ""


def _id(fields: Mapping[str, Any]) -> str:
    # A Bluesky post's address names its author.
    if (uri := _first(fields, ("uri",))).startswith("at://"):
        return digest(uri)
    written = _first(fields, ID)[:200]
    return "" if _ROUNDED_ID.fullmatch(written) else written


def _stamp(fields: Mapping[str, Any], times: tuple[str, ...]) -> str:
    stamp, clock = _first(fields, times), _first(fields, ("time",))
    if ":" not in clock or clock == stamp:
        return stamp
    day = _MIDNIGHT.sub("", stamp)
    is_day = len(day) == 8 if day.isdigit() else ":" not in day
    return f"{day} {clock}" if is_day else stamp


def _is_in_utc(row: Mapping[str, Any], fields: Mapping[str, Any], times: tuple[str, ...]) -> bool:
    in_utc = tuple(field_name(name) for name in row if "utc" in name.lower())
    return bool(in_utc) and _first(fields, in_utc) == _first(fields, times)


def _author(fields: Mapping[str, Any], depth: int = 0) -> str:
    """A name or an id, which may be in an object of its own, or in one inside that."""
    names = author_fields(tuple(fields))
    for holder in (fields[name] for name in names if isinstance(fields[name], dict) and depth < 2):
        if name := _author({field_name(key): value for key, value in holder.items()}, depth + 1):
            return name
    name = account_name(_first(fields, ("did", *names, "id") if depth else names))[:200]
    return "" if name in _NOBODY else name


def _is_repost(fields: Mapping[str, Any]) -> bool:
    references = fields.get("referencedtweets") or fields.get("referencedposts")
    if isinstance(references, list) and any(_object(r).get("type") in ("retweeted", "reposted") for r in references):
        return True
    return bool(_object(fields.get("reblog") or fields.get("retweetedstatus"))) or is_yes(_first(fields, REPOST))

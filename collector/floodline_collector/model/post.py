"""A post, from whichever file or feed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from floodline_collector.model.service import Service
from floodline_common.times import DAY

DEFAULT_KEEP = 40.0 * DAY

# Longer than any network's ordinary post. The rest is cut off.
MAX_TEXT = 5000

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Post:
    id: str
    time: float
    text: str
    # Any name that is the same for all of one person's posts; empty if unknown. The store keeps only a keyed hash.
    author: str = ""
    by_company: bool = False
    repost: bool = False
    # A review's rating, from 1 to 5.
    stars: int | None = None


def account_name(name: str) -> str:
    return name.strip().removeprefix("@").casefold()


def mark_company(posts: Iterable[Post], service: Service) -> list[Post]:
    """Mark the posts of the service's accounts, and of the handles among its keywords."""
    handles = (keyword for keyword in service.keywords if keyword.startswith("@"))
    own = {account_name(name) for name in (*service.accounts, *handles)} - {""}
    return [replace(post, by_company=True) if account_name(post.author) in own else post for post in posts]


def in_order(posts: Iterable[Post]) -> list[Post]:
    """Oldest first and without repeats, in whatever order they came."""
    unique: dict[tuple[float, str], Post] = {}
    for post in posts:
        unique.setdefault((post.time, post.id), post)
    return [unique[key] for key in sorted(unique)]


def even_sample(posts: Sequence[Item], most: int) -> list[Item]:
    """At most so many of the posts, or of their texts, at even steps."""
    return list(posts) if len(posts) <= most else [posts[index * len(posts) // most] for index in range(most)]

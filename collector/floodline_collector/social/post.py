"""A post, from whichever file or feed."""

from dataclasses import dataclass

# Longer than any network's ordinary post. The rest is cut off.
MAX_TEXT = 5000


@dataclass(frozen=True, slots=True)
class Post:
    id: str
    time: float
    text: str
    # Any name that is the same for all of one person's posts; empty if unknown. The store keeps only a keyed hash.
    author: str = ""
    by_company: bool = False
    repost: bool = False

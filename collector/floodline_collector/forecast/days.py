"""A day of posts, boiled down to what the forecaster reads. Days are UTC, and numbered from the epoch."""

import re
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any

from floodline_collector.model.outlook import Day, Words
from floodline_collector.model.post import even_sample
from floodline_common.times import DAY

HISTORY_DAYS = 30
# A forecast for tomorrow is made from whole days, of which the last is yesterday.
LEAD_DAYS = 2
MAX_SAMPLED_POSTS = 32
MAX_WORDS = 32
MAX_RATED_POSTS = 2000
MAX_CHARACTERS = 500
# The bound that VADER's authors give for a negative text.
_NEGATIVE = -0.05

_LINK_OR_HANDLE = re.compile(r"(?:https?://|pic\.twitter\.com/|@)\S+")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?")

NO_POSTS = Day()
History = tuple[Day, ...]


def day_text(day: int) -> str:
    return datetime.fromtimestamp(day * DAY, UTC).date().isoformat()


def word_code(word: str) -> int:
    return zlib.crc32(word.encode())


def words_of(text: str) -> Words:
    plain = _LINK_OR_HANDLE.sub(" ", text[:MAX_CHARACTERS].lower().replace("’", "'"))
    return tuple(word_code(word) for word in _WORD.findall(plain)[:MAX_WORDS])


def digest(texts: Sequence[str]) -> Day:
    """One day's posts, oldest first. On a very busy day the negative ones are estimated from a sample."""
    if not texts:
        return NO_POSTS
    rated = even_sample(texts, MAX_RATED_POSTS)
    negative = sum(vader().polarity_scores(text[:MAX_CHARACTERS])["compound"] <= _NEGATIVE for text in rated)
    sample = tuple(words_of(text) for text in even_sample(texts, MAX_SAMPLED_POSTS))
    return Day(len(texts), round(negative * len(texts) / len(rated)), sample)


def history_before(days: dict[int, Day], day: int, lead: int = LEAD_DAYS) -> History:
    """What a forecast for `day` may read, oldest first."""
    last = day - lead
    return tuple(days.get(number, NO_POSTS) for number in range(last - HISTORY_DAYS + 1, last + 1))


def lack_of_posts(history: History) -> str | None:
    """Why this history cannot carry a forecast, if so. Training leaves out the same histories."""
    if not any(day.posts for day in history[-7:]):
        return "no posts in the last 7 days"
    if not any(day.posts for day in history[:7]):
        return "posts do not reach back 4 weeks"
    return None


@cache
def vader() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()

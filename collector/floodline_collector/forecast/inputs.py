"""Histories as the arrays that the network takes. Training and the collector share this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_collector.forecast.days import MAX_SAMPLED_POSTS, MAX_WORDS, History

Indexes = NDArray[np.int64]

# Rows of the embedding table; 0 is padding.
UNKNOWN_WORD = 1
FIRST_WORD = 2


class Inputs(NamedTuple):
    """Each table points into the one before it, so a day that many histories share is computed once.

    Row 0 of `posts` and of `days` is empty, and serves as padding.
    """

    posts: Indexes
    days: Indexes
    histories: Indexes

    def take(self, rows: Indexes) -> "Inputs":
        """Some histories, with only the days and posts that they need."""
        day_rows, histories = _renumber(self.histories[rows])
        post_rows, days = _renumber(_trim(self.days[day_rows]))
        return Inputs(_trim(self.posts[post_rows]), days, histories)


def encode(histories: Sequence[History], vocabulary: Sequence[int]) -> Inputs:
    word_rows = {code: row for row, code in enumerate(vocabulary, FIRST_WORD)}
    distinct = {id(day): day for history in histories for day in history if day.sample}
    day_rows = {key: row for row, key in enumerate(distinct, 1)}
    posts = np.zeros((1 + sum(len(day.sample) for day in distinct.values()), MAX_WORDS), np.int64)
    days = np.zeros((1 + len(distinct), MAX_SAMPLED_POSTS), np.int64)
    post_row = 0
    for day_row, day in enumerate(distinct.values(), 1):
        for place, words in enumerate(day.sample):
            post_row += 1
            days[day_row, place] = post_row
            posts[post_row, : len(words)] = [word_rows.get(code, UNKNOWN_WORD) for code in words]
    table = np.array([[day_rows.get(id(day), 0) for day in history] for history in histories], np.int64)
    return Inputs(_trim(posts), _trim(days), table)


def _renumber(pointers: Indexes) -> tuple[Indexes, Indexes]:
    used = np.union1d([0], pointers)
    return used, np.searchsorted(used, pointers)


def _trim(table: Indexes) -> Indexes:
    return np.ascontiguousarray(table[:, : max(1, int(table.any(axis=0).sum()))])

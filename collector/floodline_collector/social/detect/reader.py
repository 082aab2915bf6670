"""The reader: a small sentence encoder that tells whether a post is unhappy about using the service, in any words.

It costs far more a post than the filter, and so reads only the posts of a burst and a sample of the usual ones.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers.implementations import BertWordPieceTokenizer

from floodline_collector.model.post import Post
from floodline_collector.social.detect.classifier import FEATURES
from floodline_collector.social.detect.phrasing import plain_wording
from floodline_models.loader import load_model

MODEL_NAME = "post_reader"
VOCABULARY_FILE = "vocabulary.txt"
MOST_PIECES = 48
_REMEMBERED = 5000
# What a review's stars add to the log odds. Many who are cut off still give five, so that they are read.
_BY_STARS = {1: 0.5, 2: 0.5, 4: -1.5, 5: -1.5}
_SURE_BELOW = -1.5
_WHOLE_WORDS = 0.75


def make_tokenizer(vocabulary: Path) -> BertWordPieceTokenizer:
    tokenizer = BertWordPieceTokenizer(str(vocabulary))
    tokenizer.enable_truncation(MOST_PIECES)
    return tokenizer


class Reader:
    def __init__(self, models: Path | None = None) -> None:
        self._models = models
        self.log_odds = lru_cache(_REMEMBERED)(self._read)

    @cached_property
    def _loaded(self) -> tuple[Any, BertWordPieceTokenizer, float]:
        """Not before it is asked, since many files have no burst."""
        model = load_model(MODEL_NAME, FEATURES, self._models)
        threshold = model.manifest.threshold
        return model.session(), make_tokenizer(model.folder / VOCABULARY_FILE), math.log(threshold / (1 - threshold))

    def _read(self, text: str) -> float:
        """Above zero for a post that is let down. Each is read alone, so that its neighbours change nothing."""
        session, tokenizer, threshold = self._loaded
        pieces = np.array([tokenizer.encode(plain_wording(text)).ids])
        return float(session.run(None, {"pieces": pieces})[0][0]) - threshold

    def let_down(self, posts: Sequence[Post]) -> list[Post]:
        """The posts whose authors used the service and were failed by it."""
        return [post for post in posts if self._rated(post) > 0]

    def otherwise(self, posts: Sequence[Post]) -> list[Post]:
        """The posts that are surely about something else."""
        return [post for post in posts if self._rated(post) < _SURE_BELOW]

    def disputes(self, reports: Sequence[Post]) -> bool:
        """Whether most of them only have the words of a report, as "the offline maps are great" has."""
        return 2 * sum(self.log_odds(post.text) <= 0 and self._is_english(post.text) for post in reports) > len(reports)

    def _rated(self, post: Post) -> float:
        return self.log_odds(post.text) + _BY_STARS.get(post.stars or 0, 0)

    def _is_english(self, text: str) -> bool:
        """The vocabulary has English words whole, and spells others in pieces."""
        tokens = self._loaded[1].encode(plain_wording(text), add_special_tokens=False).tokens
        words = [token for token in tokens if token.isalpha() or token.startswith(("##", "[UNK]"))]
        return sum(word.isalpha() and word.isascii() for word in words) > _WHOLE_WORDS * len(words)


@cache
def shared_reader(models: Path | None) -> Reader:
    """One serves every service."""
    return Reader(models)

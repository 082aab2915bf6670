"""The words by which the filter knows trouble, and posts without them."""

import re
from collections import Counter
from collections.abc import Sequence

from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.phrasing import plain_wording

_WORD = re.compile(r"\w+")
_MOST_POSTS = 1500
# A word is one for trouble if a report is no longer one without it, in this share of the reports that have it.
_DECIDES = 0.25


def trouble_words(texts: Sequence[str], complaints: ComplaintFilter) -> frozenset[str]:
    scores = complaints.scores(texts)[:, 0]
    threshold = complaints.manifest.threshold
    reports = [text for text, score in zip(texts, scores, strict=True) if score >= threshold]
    reports = reports[:: len(reports) // _MOST_POSTS + 1]
    trials = [(word, masked(text, {word})) for text in reports for word in set(_WORD.findall(plain_wording(text)))]
    without = complaints.scores([text for _, text in trials])[:, 0]
    uses = Counter(word for word, _ in trials)
    decided = Counter(word for (word, _), score in zip(trials, without, strict=True) if score < threshold)
    return frozenset(word for word, count in decided.items() if count >= _DECIDES * uses[word])


def masked(text: str, words: frozenset[str] | set[str]) -> str:
    return _WORD.sub(lambda word: "" if word[0] in words else word[0], plain_wording(text))

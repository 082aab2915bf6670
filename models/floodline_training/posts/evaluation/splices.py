"""Simulated bursts in real streams: reports from another service's outage, and written talk that is no outage."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from floodline_collector.model.post import Post, in_order
from floodline_collector.social.detect.detector import PublicWitness
from floodline_collector.social.detect.history import Kind
from floodline_common.times import DAY, HOUR, MINUTE
from floodline_training.posts.catalogue import expand, read_sections
from floodline_training.posts.evaluation.known import outages_of
from floodline_training.posts.labels import stream_labels

WRITTEN = ("praise", "prices", "scandal")
_TRIALS = 20
_DOZEN = 12


@dataclass(frozen=True)
class Splice:
    start: float
    # An alarm by this time counts.
    end: float
    posts: list[Post]


def outage_reports(posts: Sequence[Post], donor: str) -> list[Post]:
    """Without the service's name, which would be a new word anywhere else."""
    labels, (began, ended) = stream_labels(donor), outages_of(donor)[0]
    return [
        replace(post, text=re.sub(rf"\b{donor}\b", "", post.text, flags=re.IGNORECASE))
        for post in posts
        if began <= post.time < ended and labels.get(post.id, Kind.OTHER) >= Kind.TROUBLE
    ]


def dozens(reports: Sequence[Post], posts: Sequence[Post], host: str, chance: random.Random) -> Iterator[Splice]:
    """A dozen reports in half an hour."""
    for start in _calm_times(posts, host, _TRIALS, chance):
        burst = _scatter([post.text for post in chance.sample(reports, _DOZEN)], start, 30 * MINUTE, chance)
        yield Splice(start, start + 35 * MINUTE, burst)


def written(kind: str, part: slice, posts: Sequence[Post], host: str, chance: random.Random) -> Iterator[Splice]:
    """For each subject in that part of the list, from 30 to 120 posts in two hours."""
    sections = read_sections([Path(__file__).parent / "bursts.txt"])
    subjects = sections[kind][part]
    for subject, start in zip(subjects, _calm_times(posts, host, len(subjects), chance), strict=True):
        slots = sections | {"<subject>": [subject]}
        texts = [expand(f"<{kind}>", slots, chance) for _ in range(chance.randint(30, 120))]
        yield Splice(start, start + 2 * HOUR, _scatter(texts, start, 2 * HOUR, chance))


def alarmed(witness: PublicWitness, posts: Sequence[Post], splices: Sequence[Splice]) -> list[Splice]:
    """The witness hears the stream up to each burst, then the burst with it, and is taken back to before it."""

    def hear(extra: Sequence[Post], end: float) -> bool:
        witness.feed(in_order([*(post for post in posts if witness.judged <= post.time < end), *extra]))
        signals = list(witness.advance(end, topics=False))
        return any(signal.alarm for signal in signals)

    found = []
    for splice in sorted(splices, key=lambda splice: splice.start):
        hear([], splice.start)
        if hear(splice.posts, splice.end):
            found.append(splice)
        witness.rewind(splice.start)
    return found


def _calm_times(posts: Sequence[Post], host: str, number: int, chance: random.Random) -> list[float]:
    calm = [post for post in posts if not any(a - DAY < post.time < b + DAY for a, b in outages_of(host))]
    return [post.time // MINUTE * MINUTE for post in chance.sample(calm, number)]


def _scatter(texts: Sequence[str], start: float, seconds: float, chance: random.Random) -> list[Post]:
    return [
        Post(f"spliced {n}", start + chance.uniform(0, seconds), text, f"spliced {n}") for n, text in enumerate(texts)
    ]

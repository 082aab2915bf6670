"""The two ways to an alarm, each alone and both together."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from floodline_collector.model.post import Post
from floodline_collector.model.service import Service
from floodline_collector.social.detect.detector import Classifier, PublicWitness
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.detect.reader import Reader
from floodline_collector.social.settings import SocialSettings
from floodline_common.commands import say
from floodline_common.times import MINUTE, format_time
from floodline_training.posts.evaluation import splices
from floodline_training.posts.evaluation.known import KNOWN, openings_among, score
from floodline_training.posts.evaluation.report import KEYWORDS, Filters
from floodline_training.posts.labels import read_stream
from floodline_training.posts.masking import masked, trouble_words
from floodline_training.tables import table

WAYS = ("the filter alone", "topics alone", "both")
_DONORS = {"m1": 'a dozen reports that say "down"', "telegram": "a dozen reports of symptoms"}
# The rules were set on the bursts of seed 0.
_SEED = 1
_HOSTS = ("m1", "telegram", "apple", "united", "spotify")


class _Deaf:
    def kinds(self, texts: Sequence[str]) -> list[Kind]:
        return [Kind.OTHER] * len(texts)


class _Spliced:
    """Judges each post with a filter that was not trained on its service."""

    def __init__(self, host: Classifier, donated: Mapping[str, Kind]) -> None:
        self._host, self._donated = host, donated

    def kinds(self, texts: Sequence[str]) -> list[Kind]:
        return [self._donated.get(text, kind) for text, kind in zip(texts, self._host.kinds(texts), strict=True)]


class Trials:
    def __init__(self, data: Path, filters: Filters) -> None:
        self._filters = filters
        self._streams = {name: read_stream(data, name) for name in KNOWN}
        self._reader = Reader()
        # Every stream is heard several times.
        self._reader.log_odds = cache(self._reader.log_odds)

    def table(self) -> str:
        rows = [self.stream(name) for name in KNOWN] + [self.masked(name) for name in _DONORS] + self.bursts()
        return table(("", *WAYS), rows)

    def stream(self, name: str) -> list[str]:
        return [name, *self._replay(name, self._streams[name])]

    def masked(self, name: str) -> list[str]:
        posts = self._streams[name]
        words = trouble_words([post.text for post in posts], self._filters.new_to(name))
        hidden = [replace(post, text=masked(KEYWORDS.sub("", post.text), words)) for post in posts]
        return [f"{name}, without {len(words)} words for trouble", *self._replay(name, hidden)]

    def bursts(self) -> list[list[str]]:
        chance, tried, found = random.Random(_SEED), Counter[str](), Counter[tuple[str, str]]()
        reports = {donor: splices.outage_reports(self._streams[donor], donor) for donor in _DONORS}
        donated: dict[str, Kind] = {}
        for donor, posts in reports.items():
            texts = [post.text for post in posts]
            donated |= zip(texts, self._filters.new_to(donor).kinds(texts), strict=True)
        for number, host in enumerate(_HOSTS):
            say(f"putting bursts into {host}")
            posts, part = self._streams[host], slice(number, None, len(_HOSTS))
            made = {
                row: list(splices.dozens(reports[d], posts, host, chance)) for d, row in _DONORS.items() if d != host
            }
            made |= {
                f"written {kind}": list(splices.written(kind, part, posts, host, chance)) for kind in splices.WRITTEN
            }
            tried.update({row: len(own) for row, own in made.items()})
            for way in WAYS:
                witness = self._witness(way, host, _Spliced(self._filters.new_to(host), donated))
                alarmed = splices.alarmed(witness, posts, [splice for own in made.values() for splice in own])
                found.update((row, way) for row, own in made.items() for splice in own if splice in alarmed)
            say(f"alarms so far: {dict(found)}")
        return [[row, *(f"{found[row, way]} of {tried[row]}" for way in WAYS)] for row in sorted(tried)]

    def _replay(self, name: str, posts: Sequence[Post]) -> list[str]:
        cells = []
        for way in WAYS:
            witness = self._witness(way, name, self._filters.new_to(name))
            witness.feed(posts)
            alarms = [one.time for one in witness.advance(posts[-1].time + MINUTE, topics=False) if one.alarm]
            say(f"{name}, {way}: {', '.join(map(format_time, openings_among(alarms))) or 'no alarm'}")
            cells.append(score(name, alarms))
        return cells

    def _witness(self, way: str, name: str, classifier: Classifier) -> PublicWitness:
        settings, heard_by = SocialSettings(novelty=way != WAYS[0]), _Deaf() if way == WAYS[1] else classifier
        return PublicWitness(Service(keywords=(name,)), settings, heard_by, reader=self._reader)

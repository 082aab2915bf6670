"""Whole streams: outages found, how soon, and false ones."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from floodline_collector.model.post import Post, in_order
from floodline_collector.model.service import Service
from floodline_collector.social.detect.detector import Classifier, PublicWitness
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.replay import replay
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.lda import compare, fit_topics
from floodline_collector.social.topics.ranking import day_and_week
from floodline_collector.social.topics.words import own_words, topic_words
from floodline_common.commands import say
from floodline_common.times import DAY, HOUR, MINUTE, format_duration, format_time, parse_time
from floodline_training.posts.evaluation.report import KEYWORDS, Filters
from floodline_training.posts.labels import read_stream, stream_labels
from floodline_training.tables import table

# Free's are clusters of complaints, known from the posts alone, and two of them only by their day.
_KNOWN = {
    "m1": [("2019-05-22T00:20", "2019-05-23T00:00")],
    "telegram": [("2022-01-17T14:15", "2022-01-18T00:00")],
    "free": [("2024-07-19T16:00", "2024-07-20"), ("2024-07-29", "2024-07-30"), ("2024-10-02", "2024-10-03")],
    "apple": [],
    "spotify": [],
    "united": [],
}
_SAME_INCIDENT = 150 * MINUTE
_FEWEST_FOR_TOPICS = 10
_TRIALS = 20


def _outages(stream: str) -> list[tuple[float, float]]:
    return [(parse_time(start, 0), parse_time(end, 0)) for start, end in _KNOWN[stream]]


def _openings(alarms: Iterable[float]) -> list[float]:
    times = sorted(alarms)
    return [time for before, time in zip([-DAY, *times], times, strict=False) if time - before > _SAME_INCIDENT]


def _verdict(stream: str, alarms: Sequence[float]) -> str:
    openings, outages = _openings(alarms), _outages(stream)
    found = [min((time - start for time in openings if start < time <= end), default=None) for start, end in outages]
    false = sum(not any(start < time <= end for start, end in outages) for time in openings)
    delays = ", ".join("missed" if delay is None else format_duration(delay) for delay in found)
    return f"{delays}; {false} false" if delays else f"{false} false"


def _daily_novelty(posts: Sequence[Post], stream: str) -> dict[float, float]:
    """Each day's top SKL, by the time at which the day ends."""
    novelty = {}
    for midnight in sorted({post.time // DAY * DAY for post in posts}):
        day, week = day_and_week(posts, midnight)
        if len(day) >= _FEWEST_FOR_TOPICS and week:
            documents = ([topic_words(post.text, own_words([stream])) for post in part] for part in (day, week))
            models = [fit_topics(part, passes=2, mixtures=False) for part in documents]
            novelty[midnight + DAY] = max((topic.skl for topic in compare(models[0], models[1]).topics), default=0)
    return novelty


def _keyword_alarms(posts: Sequence[Post]) -> list[float]:
    """Five matching posts in an hour, and four times the hourly mean of the week before."""
    times = [post.time for post in posts if not post.by_company and KEYWORDS.search(post.text)]
    alarms = []
    for index, time in enumerate(times):
        hour_ago = bisect_left(times, time - HOUR)
        usual = (hour_ago - bisect_left(times, time - 7 * DAY)) * HOUR / min(7 * DAY, max(HOUR, time - posts[0].time))
        if index + 1 - hour_ago >= max(5, 4 * usual):
            alarms.append(time)
    return alarms


def _default_alarms(posts: Sequence[Post], classifier: Classifier, novelty: bool) -> list[float]:
    signals = replay(posts, Service(), SocialSettings(novelty=novelty), classifier=classifier)
    return [signal.time for signal in signals if signal.alarm]


def compare_detectors(data: Path, filters: Filters) -> str:
    streams = {name: read_stream(data, name) for name in _KNOWN}
    novelty = {}
    for name, posts in streams.items():
        say(f"fitting topics to each day of {name}")
        novelty[name] = _daily_novelty(posts, name)
    # The paper has no rule for an alarm. It gets the highest threshold that finds both of the dated outages.
    threshold = min(novelty[name][_outages(name)[0][1]] for name in ("m1", "telegram"))
    rows, notes = [], []
    for name, posts in streams.items():
        say(f"replaying {name}")
        alarms = (
            [end for end, skl in novelty[name].items() if skl >= threshold],
            _keyword_alarms(posts),
            _default_alarms(posts, filters.new_to(name), novelty=True),
            _default_alarms(posts, filters.new_to(name), novelty=False),
        )
        rows.append([name, len({post.time // DAY for post in posts}), *(_verdict(name, times) for times in alarms)])
        notes += [f"{name} {format_time(time)}" for time in _openings(alarms[2])]
    header = ("stream", "days with posts", "paper's method", "keyword counter", "default", "default, no novelty")
    return f"{table(header, rows)}\n\nThe default's alarms: {', '.join(notes)}."


def spliced_bursts(data: Path, filters: Filters) -> str:
    """Simulated: a dozen real reports from an outage of one service, put into half an hour of another's stream."""
    chance, rows = random.Random(0), []
    for donor, hosts in (
        ("m1", ("telegram", "apple", "united", "spotify")),
        ("telegram", ("m1", "apple", "united", "spotify")),
    ):
        labels, (began, ended) = stream_labels(donor), _outages(donor)[0]
        outage = [post for post in read_stream(data, donor) if began <= post.time < ended]
        reports = [post for post in outage if labels.get(post.id, Kind.OTHER) >= Kind.TROUBLE]
        for host in hosts:
            posts = read_stream(data, host)
            calm = [post for post in posts if not any(a - DAY < post.time < b + DAY for a, b in _outages(host))]
            splice = _Splice(filters.new_to(host), filters.new_to(donor), {post.text for post in reports})
            starts = sorted(post.time for post in chance.sample(calm, _TRIALS))
            found = sum(_is_found(posts, start, chance.sample(reports, 12), splice, chance) for start in starts)
            rows.append([donor, host, f"{found} of {_TRIALS}"])
    return table(("reports from", "put into", "found within 35 minutes"), rows)


class _Splice:
    """Judges each post with a filter that was not trained on its service."""

    def __init__(self, host: Classifier, donor: Classifier, donated: set[str]) -> None:
        self._host, self._donor, self._donated = host, donor, donated

    def kinds(self, texts: Sequence[str]) -> list[Kind]:
        kinds = zip(texts, self._host.kinds(texts), strict=True)
        return [self._donor.kinds([text])[0] if text in self._donated else kind for text, kind in kinds]


def _is_found(
    posts: Sequence[Post], start: float, reports: list[Post], classifier: Classifier, chance: random.Random
) -> bool:
    burst = [
        replace(post, id=f"spliced {n}", author=f"spliced {n}", time=start + chance.uniform(0, 30 * MINUTE))
        for n, post in enumerate(reports)
    ]
    end = start + 35 * MINUTE
    witness = PublicWitness(Service(), SocialSettings(), classifier, posts[0].time)
    witness.feed(in_order([*(post for post in posts if start - 15 * DAY < post.time < end), *burst]))
    return any(signal.alarm and signal.time > start for signal in witness.advance(end, topics=False))

"""Two simpler detectors on whole streams, for comparison: the paper's method, and a keyword counter."""

from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from floodline_collector.model.post import Post
from floodline_collector.social.topics.lda import compare, fit_topics
from floodline_collector.social.topics.ranking import day_and_week
from floodline_collector.social.topics.words import own_words, topic_words
from floodline_common.commands import say
from floodline_common.times import DAY, HOUR
from floodline_training.posts.evaluation.known import KNOWN, outages_of, score
from floodline_training.posts.evaluation.report import KEYWORDS
from floodline_training.posts.labels import read_stream
from floodline_training.tables import table

_FEWEST_FOR_TOPICS = 10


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


def simpler_detectors(data: Path) -> str:
    streams = {name: read_stream(data, name) for name in KNOWN}
    novelty = {}
    for name, posts in streams.items():
        say(f"fitting topics to each day of {name}")
        novelty[name] = _daily_novelty(posts, name)
    # The paper has no rule for an alarm. It gets the highest threshold that finds both of the dated outages.
    threshold = min(novelty[name][outages_of(name)[0][1]] for name in ("m1", "telegram"))
    rows = []
    for name, posts in streams.items():
        alarms = [end for end, skl in novelty[name].items() if skl >= threshold], _keyword_alarms(posts)
        rows.append([name, len({post.time // DAY for post in posts}), *(score(name, times) for times in alarms)])
    return table(("stream", "days with posts", "paper's method", "keyword counter"), rows)

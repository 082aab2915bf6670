"""Steps through recorded posts as the collector would have met them."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from floodline_collector.model.post import Post, in_order
from floodline_collector.model.service import Service
from floodline_collector.model.signal import PublicSignal, without_overlap
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.detector import Classifier, PublicWitness
from floodline_collector.social.settings import SocialSettings
from floodline_common.inputs import Progress, no_progress
from floodline_common.times import DAY, MINUTE


def replay(
    posts: Iterable[Post],
    service: Service,
    settings: SocialSettings,
    progress: Progress = no_progress,
    classifier: Classifier | None = None,
    topics: bool = True,
) -> Iterator[PublicSignal]:
    """The signals from the first post to the last, in order. None overlaps the next, and empty time has none."""
    witness = PublicWitness(service, settings, classifier or ComplaintFilter(settings.models))
    return without_overlap(_signals(in_order(posts), witness, progress, topics))


def _signals(posts: list[Post], witness: PublicWitness, progress: Progress, topics: bool) -> Iterator[PublicSignal]:
    done = 0
    for day, group in groupby(posts, key=lambda post: post.time // DAY):
        batch = list(group)
        witness.feed(batch)
        yield from witness.advance(min((day + 1) * DAY, posts[-1].time + MINUTE), topics=topics)
        done += len(batch)
        progress(done / len(posts))

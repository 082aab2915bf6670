"""The public witness's background work in a running collector."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import cache, partial

from floodline_collector.jobs import Job
from floodline_collector.model.service import Service
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.reader import shared_reader
from floodline_collector.social.feeds.bluesky import BlueskyFeed
from floodline_collector.social.feeds.inbox import Feed, Inbox
from floodline_collector.social.feeds.mastodon import MastodonFeed
from floodline_collector.social.feeds.x import XFeed
from floodline_collector.social.follower import Follower
from floodline_collector.social.settings import SocialSettings
from floodline_collector.social.topics.lda import fit_topics
from floodline_collector.store import Store

log = logging.getLogger(__name__)

FEEDS: list[type[Feed]] = [BlueskyFeed, MastodonFeed, XFeed]
_STEP = 1.0


def social_jobs(store: Store, settings: SocialSettings, services: Sequence[Service]) -> list[Job]:
    """One job for each feed that is configured, and one that turns stored posts into signals."""
    followed = [service for service in services if any(keyword.strip() for keyword in service.keywords)]
    feeds = [
        feed(section, Inbox(store, feed.name, settings.keep), followed)
        for feed in FEEDS
        if (section := getattr(settings, feed.name))
    ]
    if feeds and not followed:
        log.warning("no [[service]] has keywords, so no social feed is read")
        feeds = []
    watched = [(feed.name, service.name) for feed in feeds for service in followed]
    judging = Job("public signal", partial(_judge, store, settings, services, watched))
    return [judging, *(Job(f"{feed.name} feed", feed.run) for feed in feeds)]


async def _judge(
    store: Store, settings: SocialSettings, services: Sequence[Service], watched: list[tuple[str, str]]
) -> None:
    await asyncio.to_thread(store.posts.set_feeds, watched)
    # A collector that has no posts never loads them.
    classifier = cache(partial(_load_models, settings))
    followers = [Follower(store, service, settings, classifier) for service in services]
    try:
        while True:
            for follower in followers:
                await asyncio.to_thread(follower.step, time.time())
            await asyncio.sleep(_STEP)
    finally:
        for follower in followers:
            follower.stopped = True


def _load_models(settings: SocialSettings) -> ComplaintFilter:
    """Those that only a burst needs too: an outage is no time to find one damaged, or to grow by 70 MB."""
    fit_topics([["down"]], passes=1)
    if settings.novelty:
        shared_reader(settings.models).log_odds("down")
    return ComplaintFilter(settings.models)

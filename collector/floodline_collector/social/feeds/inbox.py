"""What a feed offers, and where it leaves what it has heard."""

import logging
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from floodline_collector.model.post import Post, mark_company
from floodline_collector.model.service import Service
from floodline_collector.social.detect.detector import REWIND
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_common.times import HOUR, MINUTE

log = logging.getLogger(__name__)

# For one service from one feed. Past this, more posts would say nothing new, and would only fill the disk.
MAX_POSTS_AN_HOUR = 50_000
_GRACE = 2 * MINUTE


class FeedProblem(FloodlineError):
    """The feed has no data for now. The message never holds a token or a stranger's text."""

    def __init__(self, cause: str, retry_at: float = 0) -> None:
        super().__init__(cause)
        self.retry_at = retry_at


def keyword_pattern(service: Service) -> re.Pattern[str]:
    """Whole words in any case. Scripts that put no space between words match anywhere."""
    choices = (r"\s+".join(map(re.escape, keyword.split())) for keyword in service.keywords if keyword.strip())
    return re.compile(rf"(?<![a-zà-ÿ\d])(?:{'|'.join(choices)})(?:down|outage)?(?![a-zà-ÿ\d])", re.IGNORECASE)


class Inbox:
    def __init__(self, store: Store, feed: str, keep: float) -> None:
        self.feed = feed
        self._store, self._keep = store, keep
        self._hour, self._taken = 0.0, Counter[str]()
        self._problems: dict[str, str] = {}

    def position(self, name: str) -> dict[str, Any]:
        return self._store.posts.position(f"{self.feed} {name}")

    def stored_ids(self) -> set[str]:
        return self._store.posts.fetched_by(self.feed)

    def deliver(
        self,
        posts: Mapping[Service, Sequence[Post]],
        positions: Mapping[str, dict[str, Any]],
        deleted: Sequence[str] = (),
        departed: Sequence[str] = (),
    ) -> None:
        """Store posts, remove deleted ones and those of departed authors, and move the cursors, all or nothing."""
        store, now = self._store, time.time()
        if now // HOUR != self._hour:
            self._hour, self._taken = now // HOUR, Counter()
        with store.database.transaction():
            for service, own in posts.items():
                room = max(0, MAX_POSTS_AN_HOUR - self._taken[service.name])
                self._taken[service.name] += store.posts.add(
                    service.name, mark_company(own[:room], service), self._keep, feed=self.feed
                )
            for name, posted, post_id in store.posts.delete(deleted, departed):
                store.signals.unquote(name, posted, post_id)
                if posted > now - REWIND / 2:
                    store.posts.note_change(name, posted, posted)
            for name, position in positions.items():
                store.posts.save_position(f"{self.feed} {name}", position)

    def heard(self, services: Sequence[Service], next_in: float = 0) -> None:
        now = time.time()
        for service in services:
            self._store.posts.feed_heard(self.feed, service.name, now, now + next_in + _GRACE)
            if self._problems.pop(service.name, ""):
                log.info("%s is heard again for %s", self.feed, service.name)

    def failed(self, services: Sequence[Service], problem: str) -> None:
        for service in services:
            self._store.posts.feed_failed(self.feed, service.name, problem)
            if self._problems.get(service.name) != problem:
                self._problems[service.name] = problem
                log.warning("%s has no data for %s: %s", self.feed, service.name, problem)


class Feed(ABC):
    # Also the name of its section under [social], which it is given as `settings`.
    name: ClassVar[str]

    def __init__(self, settings: Any, inbox: Inbox, services: Sequence[Service]) -> None:
        self._settings, self._inbox, self._services = settings, inbox, services

    @abstractmethod
    async def run(self) -> None:
        """Deliver posts to the inbox for ever, and tell it whether the feed is heard."""

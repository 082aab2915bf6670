"""Bluesky's Jetstream, in both of its wire formats. It sends every post on the network, and the matching is ours."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from floodline_collector.model.post import Post, account_name
from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import Feed, FeedProblem, Inbox, keyword_pattern
from floodline_collector.social.imports.dates import parse_stamp
from floodline_collector.social.imports.records import digest, to_record
from floodline_collector.social.settings import BlueskySettings
from floodline_common.backoff import Backoff
from floodline_common.times import DAY, HOUR, MINUTE

_COLLECTION = "app.bsky.feed.post"
# The first format sends account events unasked.
_FIRST_FORMAT = {"wantedCollections": [_COLLECTION]}
_SECOND_FORMAT = {"kinds": ["commit", "account"], "collections": [_COLLECTION]}
_MAX_FRAME = 4_000_000
_BATCH_SECONDS = 2.0
_BATCH_FRAMES = 5000
# The network is never this quiet, so the connection is dead.
_SILENCE = MINUTE
_RECONNECT = Backoff(1, 2 * MINUTE)
# Hosts differ a little in when they saw an event. What is heard twice is stored once.
_OVERLAP = 5


@dataclass
class Batch:
    posts: dict[Service, list[Post]] = field(default_factory=lambda: defaultdict(list))
    deleted: list[str] = field(default_factory=list)
    departed: list[str] = field(default_factory=list)
    frames: int = 0
    # When the server saw the last event.
    seen: float = 0
    ended: bool = False


class BlueskyFeed(Feed):
    name = "bluesky"

    def __init__(self, settings: BlueskySettings, inbox: Inbox, services: Sequence[Service]) -> None:
        super().__init__(settings, inbox, services)
        self._url = settings.url
        self._keywords = [(service, keyword_pattern(service)) for service in services]

    async def run(self) -> None:
        pause = _RECONNECT.first
        while True:
            began = time.monotonic()
            try:
                async with connect(await self._address(), max_size=_MAX_FRAME, close_timeout=1) as connection:
                    await self._listen(connection)
            except FeedProblem as problem:
                cause = str(problem)
            except InvalidStatus as error:
                cause = f"the request failed (HTTP {error.response.status_code})"
            except (OSError, ValueError, WebSocketException) as error:
                cause = f"{self._url} does not answer ({type(error).__name__})"
            await asyncio.to_thread(self._inbox.failed, self._services, cause)
            pause = _RECONNECT.following(pause, time.monotonic() - began)
            await asyncio.sleep(pause)

    async def _address(self) -> str:
        first_format = self._url.rstrip("/").endswith("/subscribe")
        query = dict(_FIRST_FORMAT if first_format else _SECOND_FORMAT)
        # A time, unlike a sequence number, is a cursor on every host and in both formats, and is never too old.
        if seen := (await asyncio.to_thread(self._inbox.position, "cursor")).get("seen"):
            query["cursor"] = [str(round((seen - _OVERLAP) * 1e6))]
        return f"{self._url}?{urlencode(query, doseq=True)}"

    async def _listen(self, connection: ClientConnection) -> None:
        last_event = time.monotonic()
        while time.monotonic() - last_event < _SILENCE:
            batch = Batch()
            try:
                async with asyncio.timeout(_BATCH_SECONDS):
                    while batch.frames < _BATCH_FRAMES and not batch.ended:
                        self.take(await connection.recv(), batch)
            except TimeoutError:
                pass
            except WebSocketException:
                batch.ended = True
            if batch.seen:
                last_event = time.monotonic()
                await asyncio.to_thread(self._store, batch)
            if batch.ended:
                raise FeedProblem("the server ended the stream")
        raise FeedProblem("the stream fell silent")

    def _store(self, batch: Batch) -> None:
        cursor = {"cursor": {"seen": min(batch.seen, time.time())}}
        self._inbox.deliver(batch.posts, cursor, batch.deleted, batch.departed)
        self._inbox.heard(self._services)

    def take(self, frame: str | bytes, batch: Batch) -> None:
        """Add what one frame says to the batch. A frame of any other shape says nothing."""
        batch.frames += 1
        try:
            event = json.loads(frame)
            batch.ended = event.get("$type") == "error"
            event = event.get("payload", event)
            seen = parse_stamp(str(event.get("time_us") or event["time"]))
            if seen is None:
                return
            batch.seen = max(batch.seen, seen)
            if event.get("account", {}).get("status") == "deleted":
                batch.departed.append(account_name(event["did"]))
            elif (commit := event.get("commit", event)).get("collection") == _COLLECTION:
                self._take_commit(event["did"], commit, seen, batch)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return

    def _take_commit(self, did: str, commit: dict[str, Any], seen: float, batch: Batch) -> None:
        uri = f"at://{did}/{_COLLECTION}/{commit['rkey']}"
        if commit["operation"] == "delete":
            batch.deleted.append(digest(uri))
        elif commit["operation"] == "create":
            text, stamp = commit["record"]["text"], commit["record"]["createdAt"]
            if about := [service for service, keywords in self._keywords if keywords.search(text)]:
                record = to_record({"uri": uri, "did": did, "text": text, "created_at": stamp})
                # The author sets this time. An old one marks a post brought over from another network.
                written = parse_stamp(record.stamp) or seen
                if written <= seen - DAY:
                    return
                for service in about:
                    batch.posts[service].append(record.at(min(max(written, seen - HOUR), seen)))

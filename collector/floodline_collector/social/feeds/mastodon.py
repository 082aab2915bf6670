"""Mastodon: each keyword's hashtag timeline and, with a token, a search of the text."""

import asyncio
import re
import time
from dataclasses import dataclass, replace
from urllib.parse import quote, urlsplit

from floodline_collector.model.post import Post, mark_company
from floodline_collector.model.service import Service
from floodline_collector.social.detect.baseline import MEMORY
from floodline_collector.social.feeds.inbox import FeedProblem, keyword_pattern
from floodline_collector.social.feeds.polling import Api, PolledFeed, id_order
from floodline_collector.social.imports.dates import parse_stamp
from floodline_collector.social.imports.records import to_record
from floodline_collector.social.settings import MastodonSettings

_PAGE = 40
_PAGES_A_POLL = 20
# The first poll reads back this far, so that there is some history to start with.
_PAGES_OF_HISTORY = 5


@dataclass(frozen=True)
class _Listing:
    path: str
    # Empty for a hashtag's timeline.
    search: str = ""


@dataclass(frozen=True)
class _Page:
    # Of every status, used or not, oldest first.
    ids: list[str]
    posts: list[Post]


class MastodonFeed(PolledFeed):
    name = "mastodon"
    _settings: MastodonSettings

    async def poll(self, api: Api, service: Service) -> None:
        tags = dict.fromkeys(re.sub(r"\W", "", keyword).casefold() for keyword in service.keywords)
        listings = [_Listing(f"/api/v1/timelines/tag/{quote(tag)}") for tag in tags if tag]
        if self._settings.token_file:
            listings += [_Listing("/api/v2/search", keyword) for keyword in service.keywords if keyword.strip()]
        for listing in listings:
            await self._follow(api, service, listing)

    async def _follow(self, api: Api, service: Service, listing: _Listing) -> None:
        """The newest page is read whole each time: that shows deletions, and posts that other servers sent late."""
        name = f"{self._settings.url} {service.name} {listing.path} {listing.search}"
        position = await asyncio.to_thread(self._inbox.position, name)
        cursor, known = position.get("cursor"), position.get("known", [])
        newest = await self._page(api, service, listing)
        if not newest.ids:
            return
        oldest = newest.ids[0]
        if cursor is None:
            await self._read_history(api, service, listing, newest)
        for _ in range(_PAGES_A_POLL):
            if cursor is None or id_order(cursor) >= id_order(oldest):
                break
            page = await self._page(api, service, listing, min_id=cursor)
            moved = page.ids and id_order(page.ids[-1]) > id_order(cursor)
            cursor = page.ids[-1] if moved else oldest
            await asyncio.to_thread(
                self._inbox.deliver, {service: page.posts}, {name: {"cursor": cursor, "known": known}}
            )
        else:
            return
        vanished = [one for one in known if one not in newest.ids and id_order(one) > id_order(oldest)]
        await asyncio.to_thread(
            self._inbox.deliver,
            {service: [post for post in newest.posts if post.id not in known]},
            {name: {"cursor": newest.ids[-1], "known": newest.ids}},
            # A search index may lose a post that still exists.
            [] if listing.search else vanished,
        )

    async def _read_history(self, api: Api, service: Service, listing: _Listing, page: _Page) -> None:
        for _ in range(_PAGES_OF_HISTORY):
            if len(page.ids) < _PAGE or not page.posts:
                return
            page = await self._page(api, service, listing, max_id=page.ids[0])
            await asyncio.to_thread(self._inbox.deliver, {service: page.posts}, {})

    async def _page(self, api: Api, service: Service, listing: _Listing, **bounds: str) -> _Page:
        search = {"q": listing.search, "type": "statuses"} if listing.search else {}
        reply = await api.get(listing.path, {"limit": _PAGE, **search, **bounds})
        statuses = reply.get("statuses") if isinstance(reply, dict) else reply
        if not isinstance(statuses, list):
            raise FeedProblem("a reply is no list of statuses")
        ids, posts, now, keywords = [], [], time.time(), keyword_pattern(service)
        for status in statuses[: 10 * _PAGE]:
            if not isinstance(status, dict) or not (record := to_record(status)).id:
                continue
            ids.append(record.id)
            posted = parse_stamp(record.stamp)
            public = status.get("visibility", "public") in ("public", "unlisted")
            wanted = record.text and public and (not listing.search or keywords.search(record.text))
            if wanted and posted is not None and posted > now - MEMORY:
                posts.append(record.at(posted))
        return _Page(sorted(ids, key=id_order), mark_company(posts, self._as_named_here(service)))

    def _as_named_here(self, service: Service) -> Service:
        """A server names its own accounts without their domain."""
        domain = f"@{urlsplit(self._settings.url).hostname}"
        return replace(service, accounts=tuple(name.casefold().removesuffix(domain) for name in service.accounts))

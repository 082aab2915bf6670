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
from floodline_collector.social.feeds.polling import Api, PolledFeed, Refused, id_order
from floodline_collector.social.imports.dates import parse_stamp
from floodline_collector.social.imports.records import to_record
from floodline_collector.social.settings import MastodonSettings

_PAGE = 40
_PAGES_A_POLL = 20
# The first poll reads back this far, so that there is some history to start with.
_PAGES_OF_HISTORY = 5
# Past this, the oldest two become one, and what lies between them is read again.
_MOST_GAPS = 100
# Mastodon answers 422 where it wants a user and was given none.
_NOT_ALLOWED = (401, 403, 422)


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
    _timelines_take_token = True

    async def poll(self, api: Api, service: Service) -> None:
        tags = dict.fromkeys(re.sub(r"\W", "", keyword).casefold() for keyword in service.keywords)
        listings = [_Listing(f"/api/v1/timelines/tag/{quote(tag)}") for tag in tags if tag]
        if self._settings.token_file:
            listings += [_Listing("/api/v2/search", keyword) for keyword in service.keywords if keyword.strip()]
        refusals = []
        for listing in listings:
            try:
                await (self._follow_search if listing.search else self._follow_timeline)(api, service, listing)
            except Refused as refusal:
                if refusal.status not in _NOT_ALLOWED:
                    raise
                scope = "read:search" if listing.search else "read:statuses"
                refusals.append(f"{refusal}: this server wants a token with the scope {scope}")
        if refusals:
            raise FeedProblem(refusals[0])

    def _position_name(self, service: Service, listing: _Listing) -> str:
        return f"{self._settings.url} {service.name} {listing.path} {listing.search}"

    async def _follow_search(self, api: Api, service: Service, listing: _Listing) -> None:
        """Search gives the newest first whatever it is asked, so a burst is read backwards, over several polls if long.

        A gap is the id to read back from, and the id at which to stop.
        """
        name = self._position_name(service, listing)
        position = await asyncio.to_thread(self._inbox.position, name)
        cursor, gaps = position.get("cursor"), position.get("gaps", [])
        page = await self._page(api, service, listing)
        if not page.ids:
            return
        if cursor is None:
            await self._read_history(api, service, listing, page)
        elif id_order(cursor) < id_order(page.ids[0]):
            gaps = [*gaps, (page.ids[0], cursor)]
        if len(gaps) > _MOST_GAPS:
            gaps[:2] = [(gaps[1][0], gaps[0][1])]
        cursor = max(cursor or "", page.ids[-1], key=id_order)
        for pages_left in reversed(range(_PAGES_A_POLL)):
            await asyncio.to_thread(
                self._inbox.deliver, {service: page.posts}, {name: {"cursor": cursor, "gaps": gaps}}
            )
            if not gaps or not pages_left:
                return
            before, after = gaps.pop()
            page = await self._page(api, service, listing, max_id=before)
            if page.ids and id_order(after) < id_order(page.ids[0]) < id_order(before):
                gaps.append((page.ids[0], after))

    async def _follow_timeline(self, api: Api, service: Service, listing: _Listing) -> None:
        """The newest page is read whole each time: that shows deletions, and posts that other servers sent late."""
        name = self._position_name(service, listing)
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
            vanished,
        )

    async def _read_history(self, api: Api, service: Service, listing: _Listing, page: _Page) -> None:
        for _ in range(_PAGES_OF_HISTORY):
            if len(page.ids) < _PAGE or not page.posts:
                return
            page = await self._page(api, service, listing, max_id=page.ids[0])
            await asyncio.to_thread(self._inbox.deliver, {service: page.posts}, {})

    async def _page(self, api: Api, service: Service, listing: _Listing, **bounds: str) -> _Page:
        if listing.search:
            reply = await api.get(listing.path, {"limit": _PAGE, "q": listing.search, "type": "statuses", **bounds})
        else:
            reply = await self._timeline(api, listing.path, {"limit": _PAGE, **bounds})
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

    async def _timeline(self, api: Api, path: str, parameters: dict[str, str | int]) -> object:
        """A public timeline refuses a token that lacks read:statuses, and a closed one refuses to do without."""
        try:
            return await api.get(path, parameters, with_token=self._timelines_take_token)
        except Refused as refusal:
            if refusal.status not in _NOT_ALLOWED or not self._settings.token_file:
                raise
        self._timelines_take_token = not self._timelines_take_token
        return await api.get(path, parameters, with_token=self._timelines_take_token)

    def _as_named_here(self, service: Service) -> Service:
        """A server names its own accounts without their domain."""
        domain = f"@{urlsplit(self._settings.url).hostname}"
        return replace(service, accounts=tuple(name.casefold().removesuffix(domain) for name in service.accounts))

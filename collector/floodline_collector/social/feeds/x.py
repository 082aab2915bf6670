"""X's recent search, within a budget of reads."""

import asyncio
import re
import time
from typing import Any

import httpx

from floodline_collector.model.post import Post, account_name
from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import FeedProblem
from floodline_collector.social.feeds.polling import Api, PolledFeed
from floodline_collector.social.feeds.x_compliance import Compliance
from floodline_collector.social.imports.dates import parse_stamp
from floodline_collector.social.imports.records import to_record, unwrap
from floodline_collector.social.settings import XSettings
from floodline_common.times import DAY, HOUR, MINUTE, format_time

_PATH = "/2/tweets/search/recent"
_LEAST_RESULTS, _MOST_RESULTS = 10, 100
_LONGEST_QUERY = 512
_PAGES_A_POLL = 50
# Older posts are not worth paying for: at the start, or after a stop.
_CATCH_UP = 6 * HOUR
# X refuses a since_id that is a week old.
_ID_LIFE = 6 * DAY
_ID_EPOCH_MS = 1_288_834_974_657
# `post.fields` has no author_id. There the author comes as a user beside the post, which is one more read.
_FIELDS = {
    "tweet.fields": {"tweet.fields": "created_at,author_id,note_tweet"},
    "post.fields": {"post.fields": "created_at,note_post", "expansions": "author_id"},
}


def search_query(service: Service) -> str:
    """Reposts and the company's own posts count for nothing, so they are not paid for."""
    keywords = (keyword.strip().replace('"', " ") for keyword in service.keywords if keyword.strip())
    terms = (keyword if re.fullmatch(r"[@#$]\w+", keyword) else f'"{keyword}"' for keyword in keywords)
    names = map(account_name, (*service.accounts, *(word for word in service.keywords if word.startswith("@"))))
    own = (f" -from:{name}" for name in dict.fromkeys(names) if re.fullmatch(r"\w+", name))
    query = f"({' OR '.join(terms)}) -is:retweet{''.join(own)}"
    if len(query) > _LONGEST_QUERY:
        raise FeedProblem(f"the keywords and accounts make a query of more than {_LONGEST_QUERY} characters")
    return query


class XFeed(PolledFeed):
    name = "x"
    _settings: XSettings

    async def follow_deletions(self, client: httpx.AsyncClient) -> None:
        await Compliance(self._settings, self._inbox, client).step()

    async def poll(self, api: Api, service: Service) -> None:
        """Each page is stored with the token of the next and its cost, so that a restart pays for nothing twice."""
        query, fields = search_query(service), _FIELDS[self._settings.fields_parameter]
        reads_each = 2 if "expansions" in fields else 1
        name = f"{service.name} {query}"
        for _ in range(_PAGES_A_POLL):
            now = time.time()
            position = await asyncio.to_thread(self._inbox.position, name)
            spent = _this_period(await asyncio.to_thread(self._inbox.position, "budget"), now)
            left = min(self._settings.monthly_reads - spent["in_month"], self._settings.daily_reads - spent["in_day"])
            left //= reads_each
            if left < _LEAST_RESULTS:
                # Tomorrow's budget is for tomorrow's posts, not for the backlog.
                await asyncio.to_thread(self._inbox.deliver, {}, {name: {"paused": True}})
                raise FeedProblem("the read budget is spent", (now // DAY + 1) * DAY)
            bounds = _bounds(position, now)
            parameters = {"query": query, "max_results": min(left, _MOST_RESULTS), **fields, **bounds}
            reply = await api.get(_PATH, parameters)
            if not isinstance(reply, dict) or not isinstance(meta := reply.get("meta"), dict):
                raise FeedProblem("a reply is no page of search results")
            items = [item for item in unwrap(reply) if isinstance(item, dict)] if reply.get("data") else []
            reads = len(items) * reads_each
            spent |= {"in_month": spent["in_month"] + reads, "in_day": spent["in_day"] + reads}
            # Pages go from new to old, so the next poll starts at the newest id of the first.
            newest = position.get("newest") if "next_token" in bounds else meta.get("newest_id")
            found = now if newest else position.get("found", 0)
            position = {"polled": now, "found": found, "newest": str(newest or bounds.get("since_id", ""))}
            if (token := meta.get("next_token")) and token != bounds.get("next_token"):
                position["bounds"] = bounds | {"next_token": str(token)}
            posts = [post for item in items if (post := _post(item))]
            edited = [old for item in items for old in _earlier_versions(item)]
            await asyncio.to_thread(self._inbox.deliver, {service: posts}, {name: position, "budget": spent}, edited)
            if "bounds" not in position:
                return


def _this_period(spent: dict[str, Any], now: float) -> dict[str, Any]:
    today, last = format_time(now)[:10], spent.get("day", "")
    return {
        "day": today,
        "in_day": spent["in_day"] if last == today else 0,
        "in_month": spent["in_month"] if last[:7] == today[:7] else 0,
    }


def _bounds(position: dict[str, Any], now: float) -> dict[str, str]:
    polled, newest = position.get("polled", 0), position.get("newest", "")
    if position.get("paused"):
        start = now - 10 * MINUTE
    elif polled < now - _CATCH_UP:
        start = now - _CATCH_UP
    elif "bounds" in position:
        return dict(position["bounds"])
    elif newest and position["found"] > now - _ID_LIFE:
        return {"since_id": newest}
    else:
        # A search ends half a minute before it is made.
        start = polled - MINUTE
    return {"start_time": format_time(int(start))}


def _post(item: dict[str, Any]) -> Post | None:
    record = to_record(item)
    posted = parse_stamp(record.stamp) or _time_of(record.id)
    return record.at(posted) if record.id and record.text and posted else None


def _time_of(post_id: str) -> float:
    """An id holds the millisecond at which it was made."""
    return ((int(post_id) >> 22) + _ID_EPOCH_MS) / 1000 if re.fullmatch(r"[0-9]{1,19}", post_id) else 0


def _earlier_versions(item: dict[str, Any]) -> list[str]:
    history = item.get("edit_history_tweet_ids") or item.get("edit_history_post_ids")
    return [str(old) for old in history[:-1] if old != item.get("id")] if isinstance(history, list) else []

"""X's batch compliance: it is sent the ids of the posts that the feed fetched, and says which of them have gone."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from floodline_collector.social.feeds.inbox import FeedProblem, Inbox
from floodline_collector.social.feeds.polling import Api
from floodline_collector.social.settings import XSettings
from floodline_common.times import HOUR

log = logging.getLogger(__name__)

_JOBS = "/2/compliance/jobs"
_POSITION = "compliance"
# Twice a day, so that a post is gone within a day although a job takes its time.
_PERIOD = 12 * HOUR
_RETRY = HOUR
# No place is stored, so a post that has only lost its place stays.
_ONLY_THE_PLACE = ("scrub_geo", "geo_scrubbed")


class Compliance:
    """One job at a time. Its id is in the store, so that a restart carries on with it."""

    def __init__(self, settings: XSettings, inbox: Inbox, client: httpx.AsyncClient) -> None:
        self._settings, self._inbox = settings, inbox
        # These endpoints have rate limits of their own.
        self._api = Api(client, settings.url, settings.token_file)

    async def step(self) -> None:
        now, position = time.time(), await asyncio.to_thread(self._inbox.position, _POSITION)
        if 0 < position.get("due", 0) - now <= _PERIOD:
            return
        try:
            if "job" in position:
                await self._collect(position["job"], position["began"], now)
            else:
                await self._begin(now)
        except FeedProblem as problem:
            log.warning("x: stored posts could not be checked for deletions: %s", problem)
            await self._save({"due": now + _RETRY})

    async def _begin(self, now: float) -> None:
        if not (ids := await asyncio.to_thread(self._inbox.stored_ids)):
            await self._save({"due": now + _RETRY})
            return
        job = _job(await self._api.post(_JOBS, {"type": "tweets"}))
        await self._transfer("PUT", job.get("upload_url"), "\n".join(sorted(ids)))
        await self._save({"job": str(job["id"]), "began": now})

    async def _collect(self, job_id: str, began: float, now: float) -> None:
        job = _job(await self._api.get(f"{_JOBS}/{job_id}", {}))
        if job.get("status") == "complete":
            gone = set(_gone(await self._transfer("GET", job.get("download_url"))))
            await self._save({"due": began + _PERIOD}, sorted(gone & await asyncio.to_thread(self._inbox.stored_ids)))
        elif job.get("status") not in ("created", "in_progress") or now - began > _PERIOD:
            raise FeedProblem("the compliance job failed or expired")

    async def _transfer(self, method: str, url: object, content: str | None = None) -> bytearray:
        """X names the file's address. It is followed only to where the settings say, and only X gets the token."""
        at_x, in_storage = (
            base and str(url).startswith(f"{base.rstrip('/')}/")
            for base in (self._settings.url, self._settings.storage_url)
        )
        if not at_x and not in_storage:
            raise FeedProblem("the job's file is under neither x.url nor x.storage_url")
        headers = self._api.headers() if at_x else {}
        if content:
            headers["Content-Type"] = "text/plain"
        return await self._api.request(method, str(url), content=content, headers=headers)

    async def _save(self, position: dict[str, Any], deleted: Sequence[str] = ()) -> None:
        await asyncio.to_thread(self._inbox.deliver, {}, {_POSITION: position}, deleted)


def _job(reply: object) -> dict[str, Any]:
    job = reply.get("data") if isinstance(reply, dict) else None
    if not isinstance(job, dict) or not re.fullmatch(r"[0-9]{1,30}", str(job.get("id"))):
        raise FeedProblem("a reply is no compliance job")
    return job


def _gone(results: bytearray) -> Iterator[str]:
    """An edited post's text has gone too. A line of any other shape says nothing."""
    for line in results.splitlines():
        try:
            result = json.loads(line)
            if result["action"] in ("delete", "rehydrate") and result.get("reason") not in _ONLY_THE_PLACE:
                yield str(result["id"])
        except (ValueError, LookupError, TypeError, RecursionError):
            continue

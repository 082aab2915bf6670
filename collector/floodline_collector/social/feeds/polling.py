"""What the feeds that poll over HTTP share: tokens, rate limits, and the loop."""

import asyncio
import json
import re
import time
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import Feed, FeedProblem
from floodline_collector.social.imports.dates import parse_stamp
from floodline_common.backoff import Backoff
from floodline_common.times import HOUR, MINUTE

_MAX_REPLY = 8_000_000
_TIMEOUT = 30
_LONGEST_PAUSE = 15 * MINUTE
_CAUSES = {401: "the token is missing or was refused", 402: "the account has no credit", 403: "access was refused"}


class Refused(FeedProblem):
    def __init__(self, status: int) -> None:
        super().__init__(f"{_CAUSES.get(status, 'the request failed')} (HTTP {status})")
        self.status = status


class Api:
    """Asks one server for JSON, and never while that server has said to wait. Redirects are not followed."""

    def __init__(self, client: httpx.AsyncClient, url: str, token_file: Path | None) -> None:
        self._client, self._url, self._token_file = client, url.rstrip("/"), token_file
        self._not_before = 0.0

    async def get(self, path: str, parameters: Mapping[str, str | int], *, with_token: bool = True) -> object:
        headers = self.headers() if with_token else {}
        return _json(await self.request("GET", self._url + path, params=parameters, headers=headers))

    async def post(self, path: str, document: object) -> object:
        return _json(await self.request("POST", self._url + path, json=document, headers=self.headers()))

    async def request(self, method: str, url: str, **options: Any) -> bytearray:
        """The options are httpx's. No token is sent unless it is among them."""
        if time.time() < self._not_before:
            raise FeedProblem("the server's rate limit is used up", self._not_before)
        body = bytearray()
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                self._client.stream(method, url, **options) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_REPLY:
                        raise FeedProblem(f"a reply is larger than {_MAX_REPLY:,} bytes")
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise FeedProblem(f"{self._url} does not answer ({type(error).__name__})") from None
        self._not_before = _not_before(reply)
        if reply.status_code == 429:
            if b"usage-capped" in body:
                raise FeedProblem("the account's usage cap is reached", time.time() + HOUR)
            raise FeedProblem("the server's rate limit is used up", self._not_before)
        if not reply.is_success:
            raise Refused(reply.status_code)
        return body

    def headers(self) -> dict[str, str]:
        """The token is read each time, so that it can be replaced without a restart."""
        return {"Authorization": f"Bearer {read_token(self._token_file)}"} if self._token_file else {}


def read_token(path: Path) -> str:
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip().removeprefix("Bearer ")
    except OSError as error:
        raise FeedProblem(f"{path}: {error.strerror}") from None
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        raise FeedProblem(f"{path}: should hold the token and nothing else")
    return token


def _json(body: bytearray) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise FeedProblem("a reply is not JSON") from None


def _not_before(reply: httpx.Response) -> float:
    """X gives the reset in seconds since the epoch, and Mastodon as an ISO 8601 time."""
    headers, now = reply.headers, time.time()
    remaining = headers.get("x-rate-limit-remaining") or headers.get("x-ratelimit-remaining")
    if reply.status_code != 429 and remaining != "0":
        return 0
    if re.fullmatch(r"[0-9]{1,9}", wait := headers.get("retry-after", "")):
        return now + min(int(wait), HOUR)
    reset = parse_stamp(headers.get("x-rate-limit-reset") or headers.get("x-ratelimit-reset") or "")
    return min(reset or now + MINUTE, now + HOUR)


class PolledFeed(Feed):
    """Its settings have `url`, `token_file` and `interval`."""

    @abstractmethod
    async def poll(self, api: Api, service: Service) -> None:
        """Deliver what is new about one service, or raise FeedProblem."""

    async def follow_deletions(self, client: httpx.AsyncClient) -> None:
        """After each round of polls, for a feed whose polls do not tell of them."""

    async def run(self) -> None:
        """Poll for each service in turn. While all of them fail, the pause doubles."""
        inbox, interval = self._inbox, self._settings.interval
        order, pause = list(self._services), interval
        async with httpx.AsyncClient(timeout=_TIMEOUT, headers={"User-Agent": "floodline"}) as client:
            api = Api(client, self._settings.url, self._settings.token_file)
            while True:
                retries = []
                for service in order:
                    try:
                        await self.poll(api, service)
                        await asyncio.to_thread(inbox.heard, [service], interval)
                    except FeedProblem as problem:
                        retries.append(problem.retry_at)
                        await asyncio.to_thread(inbox.failed, [service], str(problem))
                await self.follow_deletions(client)
                # No service is always the last to get what is left of a rate limit or a budget.
                order = order[1:] + order[:1]
                if len(retries) < len(order):
                    pause = interval
                elif min(retries):
                    pause = max(interval, min(retries) - time.time())
                else:
                    pause = Backoff(interval, max(interval, _LONGEST_PAUSE)).following(pause)
                await asyncio.sleep(pause)


def id_order(post_id: str) -> tuple[int, str]:
    return len(post_id), post_id

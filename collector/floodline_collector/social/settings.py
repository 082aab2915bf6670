"""The `[social]` section of the collector's settings."""

from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from floodline_collector.model.post import DEFAULT_KEEP
from floodline_common.settings import Duration, Section, above, at_least, matching
from floodline_common.times import DAY, MINUTE

_SocketUrl = Annotated[str, matching(r"wss?://[^\s?#@]+", "a ws:// or wss:// URL with no query or password")]
_WebUrl = Annotated[str, matching(r"https?://[^\s?#@]+", "an http:// or https:// URL with no query or password")]


class BlueskySettings(Section):
    # A Jetstream server. A path that ends in /subscribe speaks its first wire format, and any other its second.
    url: _SocketUrl = "wss://jetstream2.us-east.bsky.network/subscribe"


class _HttpFeed(Section):
    # The server's base URL.
    url: _WebUrl
    # A file that holds the bearer token.
    token_file: Path | None = None

    def check(self) -> None:
        address = urlsplit(self.url)
        if self.token_file and address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("a token is only sent to an https:// url")


class MastodonSettings(_HttpFeed):
    # A file with an access token. With one, the text of posts is searched as well as their hashtags.
    token_file: Path | None = None
    # How often the server is asked.
    interval: Annotated[Duration, above(0)] = MINUTE


class XSettings(_HttpFeed):
    url: _WebUrl = "https://api.x.com"
    token_file: Path = field()
    # X charges for each post that is read. Both limits are shared by all services, and count in UTC.
    monthly_reads: Annotated[int, at_least(10)] = 10_000
    # The limit for one day.
    daily_reads: Annotated[int, at_least(10)] = 1_000
    # How often X is asked.
    interval: Annotated[Duration, above(0)] = MINUTE
    # X's guide and its OpenAPI file disagree on this parameter's name.
    fields_parameter: Literal["tweet.fields", "post.fields"] = "tweet.fields"
    # Besides `url`, where X may have the ids of stored posts uploaded, to check them for deletions.
    storage_url: _WebUrl | None = None


class SocialSettings(Section):
    # How long a post is kept after it was stored.
    keep: Annotated[Duration, at_least(15 * DAY)] = DEFAULT_KEEP
    # The fewest people whose reports can make an outage, within an hour. Each further hour takes one more.
    min_reporters: Annotated[int, at_least(2)] = 5
    # Whether people on a topic that is new this week can make an outage, in words that the filter does not know.
    novelty: bool = True
    # A folder of models, whose `posts` replaces the shipped filter.
    models: Path | None = None
    bluesky: BlueskySettings | None = None
    mastodon: MastodonSettings | None = None
    x: XSettings | None = None

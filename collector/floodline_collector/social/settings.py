"""The `[social]` section of the collector's settings."""

from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from floodline_common.settings import Duration, Section
from floodline_common.times import DAY, MINUTE

DEFAULT_KEEP = 40.0 * DAY


class BlueskySettings(Section):
    # A path that ends in /subscribe speaks Jetstream's first wire format, and any other its second.
    url: str = Field(default="wss://jetstream2.us-east.bsky.network/subscribe", pattern=r"^wss?://[^\s?#@]+$")


class _HttpFeed(Section):
    url: str = Field(pattern=r"^https?://[^\s?#@]+$")
    token_file: Path | None = None

    @model_validator(mode="after")
    def _token_stays_secret(self) -> Self:
        address = urlsplit(self.url)
        if self.token_file and address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("a token is only sent to an https:// url")
        return self


class MastodonSettings(_HttpFeed):
    # With a token, the text of posts is searched as well as their hashtags.
    token_file: Path | None = None
    interval: Duration = Field(default=MINUTE, gt=0)


class XSettings(_HttpFeed):
    url: str = Field(default="https://api.x.com", pattern=r"^https?://[^\s?#@]+$")
    token_file: Path = Field()
    # X charges for each post that is read. Both limits are shared by all services, and count in UTC.
    monthly_reads: int = Field(default=10_000, ge=10)
    daily_reads: int = Field(default=1_000, ge=10)
    interval: Duration = Field(default=MINUTE, gt=0)
    # X's guide and its OpenAPI file disagree on this parameter's name.
    fields_parameter: Literal["tweet.fields", "post.fields"] = "tweet.fields"


class SocialSettings(Section):
    # How long a post is kept after it was stored.
    keep: Duration = Field(default=DEFAULT_KEEP, ge=15 * DAY)
    # The fewest people whose reports can make an outage, within an hour. Each further hour takes one more.
    min_reporters: int = Field(default=5, ge=2)
    # Whether reports on a topic that is new this week need less of a burst.
    novelty: bool = True
    # A folder of models, whose `posts` replaces the shipped filter.
    models: Path | None = None
    bluesky: BlueskySettings | None = None
    mastodon: MastodonSettings | None = None
    x: XSettings | None = None

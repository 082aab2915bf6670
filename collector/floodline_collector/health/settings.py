"""The [heartbeat] section."""

from dataclasses import field
from typing import Annotated

from floodline_collector.alerts.settings import is_web_url
from floodline_common.settings import Duration, Section, at_least
from floodline_common.times import MINUTE


def _web_url(url: str) -> str:
    if not is_web_url(url):
        raise ValueError("must be an http:// or https:// URL")
    return url


class HeartbeatSettings(Section):
    # Fetched while the collector is healthy. It often holds a token, so no message repeats it.
    url: Annotated[str, _web_url] | None = field(default=None, repr=False)
    # How often it is fetched.
    interval: Annotated[Duration, at_least(1)] = MINUTE

"""The [heartbeat] section."""

from dataclasses import field
from typing import Annotated

from floodline_common.settings import Duration, Section, at_least, matching
from floodline_common.times import MINUTE

_WebUrl = Annotated[str, matching(r"https?://(?![/:?#])[!-~]+", "an http:// or https:// URL")]


class HeartbeatSettings(Section):
    # Fetched while the collector is healthy. It often holds a token, so no message repeats it.
    url: _WebUrl | None = field(default=None, repr=False)
    # How often it is fetched.
    interval: Annotated[Duration, at_least(1)] = MINUTE

"""The [alerts] section."""

import re
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Literal
from urllib.parse import urlsplit

from floodline_collector.alerts.pagers import PAGERS, Pager
from floodline_collector.model.alert import AlertKind
from floodline_common.settings import Before, Duration, Name, Section, above, at_least, at_most, matching
from floodline_common.times import MINUTE

Channel = Literal["webhook", "alertmanager", "apprise"]

_CHANNELS: tuple[Channel, ...] = ("webhook", "alertmanager", "apprise")
_HeaderName = Annotated[str, matching(r"[A-Za-z0-9_-]+", "made of letters, digits, dashes and underscores")]
_LabelName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a Prometheus label name, such as team_name")]
_Level = Annotated[Literal["low", "medium", "high", "critical"], Before(lambda level: str(level).lower())]


class Destination(Section):
    # What has been sent is remembered by this name.
    name: Name
    # A URL that takes JSON. Give one of this and the next two. They often hold a token, so no message repeats them.
    webhook: str | None = field(default=None, repr=False)
    # Alertmanager's base URL.
    alertmanager: str | None = field(default=None, repr=False)
    # An Apprise URL for chat, mail or a pager, such as slack://... or pagerduty://...
    apprise: str | None = field(default=None, repr=False)
    # HTTP headers to send, such as Authorization.
    headers: dict[_HeaderName, str] = field(default_factory=dict, repr=False)
    # Added to Alertmanager's labels, for routing.
    labels: dict[_LabelName, str] = field(default_factory=dict)
    # An incident is sent once it has reached this level.
    min_level: _Level = "low"
    # An incident is sent once it has lasted this long.
    min_duration: Duration = 0
    # What it hears of. An outage rests on posts alone, so it is left out.
    kinds: tuple[AlertKind, ...] = ("attack", "overload", "silent-agents", "ban", "ban-hook", "blind")
    # The services that it hears of. Empty means all.
    services: tuple[str, ...] = ()
    # Off for a phone that would ring again for an escalation or a close.
    follow_ups: bool = True

    @property
    def channel(self) -> Channel:
        return next(channel for channel in _CHANNELS if getattr(self, channel) is not None)

    @property
    def url(self) -> str:
        secret: str = getattr(self, self.channel)
        return secret.strip()

    @property
    def pager(self) -> Pager | None:
        return PAGERS.get(self.url.partition(":")[0].lower()) if self.channel == "apprise" else None

    @property
    def is_chat(self) -> bool:
        """Or mail, or a phone: people read it, and it holds nothing open that needs closing."""
        return self.channel == "apprise" and self.pager is None

    def check(self) -> None:
        if sum(getattr(self, channel) is not None for channel in _CHANNELS) != 1:
            raise ValueError("give exactly one of webhook, alertmanager and apprise")
        if self.channel == "apprise":
            import apprise
            from apprise.logger import quiet_logs

            with quiet_logs():
                accepted = apprise.Apprise.instantiate(self.url)
            if accepted is None:
                raise ValueError("apprise must be one URL that Apprise accepts, such as slack://... or mailto://...")
        elif not is_web_url(self.url):
            raise ValueError(f"{self.channel} must be an http:// or https:// URL")
        if not all(re.fullmatch(r"[!-~]([ -~]*[!-~])?", value) for value in self.headers.values()):
            raise ValueError("a header must be one line of ASCII, with no space at either end")


class AlertSettings(Section):
    destination: tuple[Destination, ...] = ()
    # How long an agent may go unheard, or a source give no data. A quiet agent speaks only twice a minute.
    silent_after: Annotated[Duration, at_least(MINUTE)] = 2 * MINUTE
    # An agent is blind if more of its traffic than this matches no protected network. 1 turns that off.
    max_unmatched_share: Annotated[float, above(0), at_most(1)] = 0.99
    # Where people reach the web page, for links in alerts.
    page_url: Annotated[str, matching(r"(https?://\S+)?", "an http:// or https:// URL")] = ""

    def check(self) -> None:
        if len({destination.name for destination in self.destination}) < len(self.destination):
            raise ValueError("each destination needs a name of its own")

    def check_services(self, known: Sequence[str]) -> None:
        """A destination for a misspelt service would never hear of an attack."""
        for destination in self.destination:
            if unknown := [name for name in destination.services if name not in known]:
                raise ValueError(
                    f"alerts.destination {destination.name!r}: there is no service {unknown[0]!r};"
                    f" there are: {', '.join(known)}"
                )


def is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False

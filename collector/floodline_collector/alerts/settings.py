"""The [alerts] and [bans] sections."""

import re
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from floodline_common.settings import Before, Duration, Name, Network, Section, above, at_least, at_most, matching
from floodline_common.times import DAY, MINUTE

AlertKind = Literal["attack", "overload", "outage", "silent-agents", "ban", "ban-hook"]
Channel = Literal["webhook", "alertmanager", "apprise"]

_CHANNELS: tuple[Channel, ...] = ("webhook", "alertmanager", "apprise")
_PAGER_KEYS = {
    **dict.fromkeys(["pagerduty", "pagertree", "goalert", "goalerts", "firehydrant"], "dedup"),
    **dict.fromkeys(["ilert", "incidentio", "signl4", "squadcast"], "dedup"),
    **dict.fromkeys(["opsgenie", "jira"], "alias"),
    **dict.fromkeys(["splunk", "victorops"], "entity_id"),
}
_HeaderName = Annotated[str, matching(r"[A-Za-z0-9_-]+", "made of letters, digits, dashes and underscores")]
_LabelName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a Prometheus label name, such as team_name")]
_Level = Annotated[Literal["low", "medium", "high", "critical"], Before(lambda level: str(level).lower())]


class Destination(Section):
    # What has been sent is remembered by this name.
    name: Name
    # One of these three. They often hold a token, so no message repeats them.
    webhook: str | None = field(default=None, repr=False)
    alertmanager: str | None = field(default=None, repr=False)
    apprise: str | None = field(default=None, repr=False)
    headers: dict[_HeaderName, str] = field(default_factory=dict, repr=False)
    # Added to Alertmanager's labels, for routing.
    labels: dict[_LabelName, str] = field(default_factory=dict)
    min_level: _Level = "low"
    min_duration: Duration = 0
    # An outage rests on posts alone, so it is left out.
    kinds: tuple[AlertKind, ...] = ("attack", "overload", "silent-agents", "ban", "ban-hook")
    # Empty for all.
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
    def key_parameter(self) -> str | None:
        """For a pager, the option of its Apprise URL that keeps an alert's messages in one page."""
        return _PAGER_KEYS.get(self.url.partition(":")[0].lower()) if self.channel == "apprise" else None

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
        elif not _is_web_url(self.url):
            raise ValueError(f"{self.channel} must be an http:// or https:// URL")
        if not all(re.fullmatch(r"[!-~]([ -~]*[!-~])?", value) for value in self.headers.values()):
            raise ValueError("a header must be one line of ASCII, with no space at either end")


class AlertSettings(Section):
    destination: tuple[Destination, ...] = ()
    # How long an agent may go unheard. A quiet one speaks only twice a minute.
    silent_after: Annotated[Duration, at_least(MINUTE)] = 2 * MINUTE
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


class BanSettings(Section):
    # A program that takes FastNetMon's notify-script arguments.
    hook: Path | None = None
    # Until this is set, the collector only says what it would do.
    armed: bool = False
    networks: tuple[Network, ...] = ()
    never: tuple[Network, ...] = ()
    # An attack's own traffic must be over one of these at the time of the ban.
    min_packets_per_second: Annotated[float, above(0)] | None = None
    min_bits_per_second: Annotated[float, above(0)] | None = None
    min_duration: Duration = 0
    duration: Annotated[Duration, above(0), at_most(365 * DAY)] = 30 * MINUTE
    max_bans: Annotated[int, above(0), at_most(1000)] = 10
    timeout: Annotated[Duration, above(0)] = 30

    def check(self) -> None:
        if self.hook and not self.hook.is_absolute():
            raise ValueError("hook must be an absolute path")
        if self.armed and not (
            self.hook and self.networks and (self.min_packets_per_second or self.min_bits_per_second)
        ):
            raise ValueError("armed needs hook, networks, and min_packets_per_second or min_bits_per_second")


def _is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False

"""The [alerts] and [bans] sections."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, StringConstraints, field_validator, model_validator

from floodline_common.settings import Duration, Network, Section
from floodline_common.times import DAY, MINUTE

AlertKind = Literal["attack", "overload", "outage", "silent-agents", "ban-hook"]
Channel = Literal["webhook", "alertmanager", "apprise"]

_CHANNELS: tuple[Channel, ...] = ("webhook", "alertmanager", "apprise")
_PAGER_KEYS = {
    **dict.fromkeys(["pagerduty", "pagertree", "goalert", "goalerts", "firehydrant"], "dedup"),
    **dict.fromkeys(["ilert", "incidentio", "signl4", "squadcast"], "dedup"),
    **dict.fromkeys(["opsgenie", "jira"], "alias"),
    **dict.fromkeys(["splunk", "victorops"], "entity_id"),
}
_HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
_LabelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Destination(Section):
    # What has been sent is remembered by this name.
    name: str = Field(pattern=r"^[\w][\w .-]{0,63}$")
    # One of these three. They often hold a token, so no message repeats them.
    webhook: SecretStr | None = None
    alertmanager: SecretStr | None = None
    apprise: SecretStr | None = None
    headers: dict[_HeaderName, SecretStr] = Field(default_factory=dict)
    # Added to Alertmanager's labels, for routing.
    labels: dict[_LabelName, str] = Field(default_factory=dict)
    min_level: Literal["low", "medium", "high", "critical"] = "low"
    min_duration: Duration = 0
    # An outage rests on posts alone, so it is left out.
    kinds: tuple[AlertKind, ...] = ("attack", "overload", "silent-agents", "ban-hook")
    # Empty for all.
    services: tuple[str, ...] = ()
    # Off for a phone that would ring again for an escalation or a close.
    follow_ups: bool = True

    @property
    def channel(self) -> Channel:
        return next(channel for channel in _CHANNELS if getattr(self, channel) is not None)

    @property
    def url(self) -> str:
        secret: SecretStr = getattr(self, self.channel)
        return secret.get_secret_value().strip()

    @property
    def key_parameter(self) -> str | None:
        """For a pager, the option of its Apprise URL that keeps an alert's messages in one page."""
        return _PAGER_KEYS.get(self.url.partition(":")[0].lower()) if self.channel == "apprise" else None

    @field_validator("min_level", mode="before")
    @classmethod
    def _in_any_case(cls, level: object) -> object:
        return level.lower() if isinstance(level, str) else level

    @model_validator(mode="after")
    def _has_one_usable_url(self) -> Self:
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
        if not all(re.fullmatch(r"[!-~]([ -~]*[!-~])?", value.get_secret_value()) for value in self.headers.values()):
            raise ValueError("a header must be one line of ASCII, with no space at either end")
        return self


class AlertSettings(Section):
    destination: tuple[Destination, ...] = ()
    # How long an agent may go unheard.
    silent_after: Duration = Field(default=2 * MINUTE, gt=0)
    # Where people reach the web page, for links in alerts.
    page_url: str = Field(default="", pattern=r"^(https?://\S+)?$")

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({destination.name for destination in self.destination}) < len(self.destination):
            raise ValueError("each destination needs a name of its own")
        return self


class BanSettings(Section):
    # A program that takes FastNetMon's notify-script arguments.
    hook: Path | None = None
    # Until this is set, the collector only says what it would do.
    armed: bool = False
    networks: tuple[Network, ...] = ()
    never: tuple[Network, ...] = ()
    # An attack must reach one of these.
    min_packets_per_second: float | None = Field(default=None, gt=0)
    min_bits_per_second: float | None = Field(default=None, gt=0)
    min_duration: Duration = 0
    duration: Duration = Field(default=30 * MINUTE, gt=0, le=365 * DAY)
    max_bans: int = Field(default=10, gt=0, le=1000)
    timeout: Duration = Field(default=30, gt=0)

    @model_validator(mode="after")
    def _is_armed_with_care(self) -> Self:
        if self.hook and not self.hook.is_absolute():
            raise ValueError("hook must be an absolute path")
        if self.armed and not (
            self.hook and self.networks and (self.min_packets_per_second or self.min_bits_per_second)
        ):
            raise ValueError("armed needs hook, networks, and min_packets_per_second or min_bits_per_second")
        return self


def _is_web_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False

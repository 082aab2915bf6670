"""An alert, as it is stored and as a webhook gets it."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from floodline_collector.model.finding import LEVEL_FLOORS, Finding, Level
from floodline_common.text import printable
from floodline_common.times import format_time

AlertKind = Literal["attack", "overload", "outage", "silent-agents", "ban", "ban-hook", "blind"]

# A "reminder" goes to Alertmanager alone, which forgets an alert that is not repeated.
Event = Literal["open", "escalation", "close", "reminder", "test"]

_MAX_SUMMARY = 700
_NAMES_SHOWN = 5
# Look-alikes for what chat programs read as a mention, a link or markup.
_HARMLESS = str.maketrans("@<>[]`", "\uff20\u2039\u203a()'")


class BanFacts(BaseModel):
    model_config = ConfigDict(frozen=True)

    state: Literal["placed", "withheld", "lifted"]
    # Several only where bans were withheld for one reason, the heaviest first.
    addresses: tuple[str, ...]
    # Why it was withheld or lifted.
    reason: str | None = None
    until: str | None = None
    # What a filter drops. None for a blackhole.
    rule: str | None = None

    @property
    def noun(self) -> str:
        return "Filter" if self.rule else "Ban"


class SourceFacts(BaseModel):
    """A source that gives no data."""

    model_config = ConfigDict(frozen=True)

    # None for a social feed.
    agent: str | None = None
    kind: str
    name: str
    problem: str

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name}" + (f" on {self.agent}" if self.agent else "")

    def __str__(self) -> str:
        return f"{self.label}: {self.problem}"


class Concern(BaseModel):
    """Something that an admin should hear of."""

    model_config = ConfigDict(frozen=True)

    kind: AlertKind | Literal["test"]
    level: Level
    summary: str
    service: str | None = None
    target: str | None = None
    url: str | None = None
    # As `floodline incidents list --json` gives it.
    incident: dict[str, Any] | None = None
    # When each silent agent was last heard.
    agents: dict[str, str] | None = None
    ban: BanFacts | None = None
    source: SourceFacts | None = None

    @field_validator("summary")
    @classmethod
    def _stays_text(cls, summary: str) -> str:
        """It may quote a stranger, and whatever receives it may pass it on to a chat room."""
        return printable(summary[:_MAX_SUMMARY]).translate(_HARMLESS).replace("://", ":\u2215\u2215")


class Alert(Concern):
    version: Literal[1] = 1
    # The same on each try of one message.
    id: str
    # The same from an alert's open to its close.
    key: str
    event: Event
    opened: str
    time: str

    @property
    def title(self) -> str:
        if self.event == "test":
            return "Floodline: a trial alert"
        state = {"close": "Over", "escalation": f"Now {self.level}"}.get(self.event, self.level.title())
        if self.incident and self.incident["state"] == "merged":
            state = "Merged"
        what = f"{state}: {self.kind.replace('-', ' ')}"
        if self.ban and (self.event == "open" or self.ban.state == "lifted"):
            what = f"{self.ban.noun} {self.ban.state}"
        return f"Floodline: {what}" + (f" on {self.service}" if self.service else "")


def new_key(subject: str, now: float) -> str:
    return f"floodline-{subject}-{int(now)}"


def new_alert(concern: Concern, event: Event, key: str, now: float, opened: str | None = None) -> Alert:
    facts = {name: getattr(concern, name) for name in Concern.model_fields}
    time = format_time(now)
    return Alert(**facts, id=str(uuid.uuid4()), key=key, event=event, opened=opened or time, time=time)


def seconds_of(stamp: str) -> float:
    """Of an alert's `opened` or `time`."""
    return datetime.fromisoformat(stamp).timestamp()


def is_worse(now: Concern | Finding, told: Concern) -> bool:
    became_attack = now.kind == "attack" and told.kind != "attack"
    return became_attack or LEVEL_FLOORS[now.level] > LEVEL_FLOORS[told.level]


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")

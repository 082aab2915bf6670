"""Whether alerts are reaching each destination."""

from dataclasses import dataclass
from typing import Any, Literal

from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.store import Store
from floodline_collector.store.response.alerts import Message


@dataclass(frozen=True)
class DestinationStatus:
    destination: Destination
    last_tried: Message | None
    waiting: int
    # In the time that the outbox is kept.
    given_up: int

    @property
    def problem(self) -> str | None:
        return self.last_tried.problem if self.last_tried else None

    @property
    def state(self) -> Literal["delivering", "failing", "not tried"]:
        return "failing" if self.problem else "delivering" if self.last_tried else "not tried"

    def document(self) -> dict[str, Any]:
        """Without its URL and headers, which hold secrets."""
        facts = {name: getattr(self, name) for name in ("state", "problem", "waiting", "given_up")}
        return {"name": self.destination.name, "channel": self.destination.channel, **facts}


def destination_statuses(settings: AlertSettings, store: Store) -> list[DestinationStatus]:
    waiting, given_up = store.alerts.waiting(), store.alerts.given_up()
    return [
        DestinationStatus(one, store.alerts.last_tried(one.name), waiting.get(one.name, 0), given_up.get(one.name, 0))
        for one in settings.destination
    ]

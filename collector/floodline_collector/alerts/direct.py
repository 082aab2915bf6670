"""The collector's alert about itself, which goes to the destinations without the store."""

import asyncio
import hashlib
import logging
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from floodline_collector.alerts.planning import REMINDER_PERIOD
from floodline_collector.alerts.sending import NotDelivered, send
from floodline_collector.alerts.settings import Destination
from floodline_collector.jobs import in_own_thread
from floodline_collector.model.alert import Alert, Concern, Event, new_alert
from floodline_common.backoff import Backoff
from floodline_common.times import HOUR, MINUTE, format_time

log = logging.getLogger(__name__)

_RETRY = Backoff(1, 30)
_CLOSE_TRIED_FOR = HOUR
# The first escalation goes at once. The pause then doubles, so that a flood which moves about is no storm of messages.
_ESCALATIONS = Backoff(15, 5 * MINUTE)


class Bulletin(NamedTuple):
    concern: Concern
    # A destination that has not heard one of these is told again.
    news: frozenset[str]


@dataclass
class _Recipient:
    """What one destination has been told. Its times are steady."""

    # It may hold the alert as open: a message that got no answer can still have arrived.
    tried: bool = False
    heard: frozenset[str] = frozenset()
    heard_at: float = 0.0
    escalations: int = 0
    closed: bool = False
    undelivered: Alert | None = None
    failures: int = 0
    next_try: float = 0.0
    sending: asyncio.Task[None] | None = None


class DirectAlert:
    """Call `stand` or `close` again and again, in the event loop: each call starts the deliveries that are due.

    While the alert is open, an empty file in the state folder says so, and the next run closes it. A full disk
    usually has room for that.
    """

    def __init__(self, state_dir: Path, collector: str) -> None:
        self._folder = state_dir
        self._name = "blind-" + hashlib.sha256(f"{socket.gethostname()} {collector}".encode()).hexdigest()[:12]
        times = [path.name.rpartition("-")[2] for path in state_dir.glob(f"{self._name}-*")]
        self._opened = min((int(one) for one in times if one.isdecimal()), default=None)
        inherited = self._opened is not None
        self._recipients: dict[str, _Recipient] = defaultdict(lambda: _Recipient(tried=inherited))
        self._closing_since: float | None = None

    def stand(self, bulletin: Bulletin, destinations: Sequence[Destination]) -> None:
        if self._closing_since is not None:
            # It broke again before all had heard that it was over. Those who had are told anew.
            self._closing_since = None
            for name in [name for name, recipient in self._recipients.items() if recipient.closed]:
                del self._recipients[name]
        self._opened = self._opened or int(time.time())
        self._mark()
        for destination in _wanting(destinations):
            recipient = self._recipients[destination.name]
            if event := _event_due(recipient, destination, bulletin.news):
                self._start(destination, recipient, bulletin, event)

    def close(self, concern: Concern, destinations: Sequence[Destination]) -> None:
        if self._opened is None:
            return
        self._closing_since = self._closing_since or time.monotonic()
        owed = []
        for destination in _wanting(destinations):
            recipient = self._recipients[destination.name]
            if recipient.tried and not recipient.closed and destination.follow_ups:
                owed.append(destination)
                self._start(destination, recipient, Bulletin(concern, frozenset()), "close")
        if not owed or time.monotonic() - self._closing_since > _CLOSE_TRIED_FOR:
            with suppress(OSError):
                self._marker.unlink()
            self._opened, self._closing_since, self._recipients = None, None, defaultdict(_Recipient)

    async def open_once(self, bulletin: Bulletin, destinations: Sequence[Destination]) -> None:
        """For a process that is about to end. Nothing is sent if an earlier one has opened the alert."""
        if self._opened is None:
            self.stand(bulletin, destinations)
            await asyncio.gather(*(one.sending for one in self._recipients.values() if one.sending))
            if not any(recipient.heard for recipient in self._recipients.values()):
                self._marker.unlink(missing_ok=True)

    @property
    def _marker(self) -> Path:
        return self._folder / f"{self._name}-{self._opened}"

    def _mark(self) -> None:
        with suppress(OSError):
            if not self._marker.exists():
                self._marker.touch(mode=0o600)

    def _start(self, destination: Destination, recipient: _Recipient, bulletin: Bulletin, event: Event) -> None:
        if recipient.sending or time.monotonic() < recipient.next_try:
            return
        assert self._opened is not None
        key = f"floodline-{self._marker.name}"
        alert = new_alert(bulletin.concern, event, key, time.time(), format_time(self._opened))
        if (last := recipient.undelivered) and (last.event, last.summary) == (alert.event, alert.summary):
            alert = last
        recipient.tried = True
        recipient.sending = asyncio.create_task(_deliver(destination, recipient, alert, bulletin.news))


def _wanting(destinations: Sequence[Destination]) -> list[Destination]:
    """It concerns every service and level, and no silence holds it back."""
    return [destination for destination in destinations if "blind" in destination.kinds]


def _event_due(recipient: _Recipient, destination: Destination, news: frozenset[str]) -> Event | None:
    if not recipient.heard:
        return "open"
    waited = time.monotonic() - recipient.heard_at
    if news - recipient.heard and (not recipient.escalations or waited >= _ESCALATIONS.after(recipient.escalations)):
        # A flood that nothing else will page for is no mere follow-up.
        return "escalation" if destination.follow_ups else "open"
    return "reminder" if destination.channel == "alertmanager" and waited >= REMINDER_PERIOD else None


async def _deliver(destination: Destination, recipient: _Recipient, alert: Alert, news: frozenset[str]) -> None:
    try:
        # In a loop of its own: looking up a name takes a thread, and this loop's may all be waiting for the store.
        await in_own_thread(lambda: asyncio.run(send(destination, alert, time.time())))
    except Exception as error:
        if not recipient.failures:
            unforeseen = not isinstance(error, NotDelivered)
            log.warning("%s has not heard of the collector's health: %s", destination.name, error, exc_info=unforeseen)
        recipient.undelivered, recipient.failures = alert, recipient.failures + 1
        recipient.next_try = time.monotonic() + _RETRY.after(recipient.failures)
    else:
        recipient.undelivered, recipient.failures, recipient.heard_at = None, 0, time.monotonic()
        if alert.event != "reminder":
            log.info("alert sent to %s: %s", destination.name, alert.summary)
            recipient.escalations += bool(recipient.heard)
            recipient.closed = alert.event == "close"
            recipient.heard = frozenset() if recipient.closed else recipient.heard | news
    finally:
        recipient.sending = None

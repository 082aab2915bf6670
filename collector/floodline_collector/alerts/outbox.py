"""Fills the stored outbox, and empties it."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from floodline_collector.alerts.attempts import finishing, retry_delay
from floodline_collector.alerts.planning import Plan, Situation, Unheard, incident_ids
from floodline_collector.alerts.sending import SEND_TIMEOUT, NotDelivered, send
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.incident import Incident
from floodline_collector.services import Service
from floodline_collector.store import Store

log = logging.getLogger(__name__)

# A message whose sender died in mid-delivery is tried again after this long.
_CLAIM = SEND_TIMEOUT + 2
_AGENTS_PERIOD = 10


class Planner:
    def __init__(self, store: Store, settings: AlertSettings, services: Sequence[Service], now: float) -> None:
        self._store, self._settings, self._services = store, settings, services
        self._listening_since = now
        self._agents: list[Unheard] = []
        self._agents_read = -float("inf")

    def queue_alerts(self, now: float) -> bool:
        """Returns whether it queued any."""
        store, queued = self._store, False
        open_alerts = {d.name: store.alerts.open_at(d.name) for d in self._settings.destination}
        with store.database.snapshot():
            situation = Situation(
                now,
                incidents=self._incidents(number for told in open_alerts.values() for number in incident_ids(told)),
                bans=store.bans.live(),
                agents=self._unheard_agents(now),
                listening_since=self._listening_since,
                silences=store.alerts.silences(now),
            )
        for destination in self._settings.destination:
            before = open_alerts[destination.name]
            plan = Plan(self._settings, destination, before, situation)
            if plan.open != before:
                queued |= store.alerts.queue(destination.name, plan.alerts, before, plan.open, now)
        return queued

    def _incidents(self, told: Iterable[int]) -> dict[int, Incident]:
        incidents = {incident.id: incident for incident in self._store.incidents.open_ones()}
        wanted = list(told)
        while wanted:
            if (number := wanted.pop()) not in incidents and (incident := self._store.incidents.get(number)):
                incidents[number] = incident
                wanted += [incident.merged_into] if incident.merged_into else []
        return incidents

    def _unheard_agents(self, now: float) -> list[Unheard]:
        """Reading a large fleet costs too much to do on each pass."""
        limit = self._settings.silent_after
        if now - self._agents_read >= min(_AGENTS_PERIOD, limit / 10):
            self._agents_read = now
            self._agents = [
                Unheard(agent.name, agent.last_heard, self._services_of(agent.name))
                for agent in self._store.agents.all(now)
                if agent.last_heard is not None and not agent.revoked
            ]
        return self._agents

    def _services_of(self, agent: str) -> list[str]:
        """An agent that no service names may be the eyes of any."""
        naming = [s.name for s in self._services if any(fnmatchcase(agent, pattern) for pattern in s.agents)]
        return naming or [service.name for service in self._services]


async def deliver_due(store: Store, destination: Destination) -> None:
    """Try each message that is due. After a failure the rest wait for the next call."""
    while await finishing(_deliver_next(store, destination)):
        pass


async def _deliver_next(store: Store, destination: Destination) -> bool:
    now = time.time()
    message = await asyncio.to_thread(store.alerts.claim, destination.name, now, now + _CLAIM)
    if message is None:
        return False
    try:
        await send(destination, message.alert, now)
    except NotDelivered as error:
        if str(error) != message.problem:
            log.warning("an alert to %s was not delivered, and will be tried again: %s", destination.name, error)
        retry_at = time.time() + retry_delay(message.attempts)
        await asyncio.to_thread(store.alerts.mark_failed, message, str(error), retry_at)
        return False
    await asyncio.to_thread(store.alerts.mark_sent, message)
    if message.alert.event != "reminder":
        log.info("alert sent to %s: %s", destination.name, message.alert.summary)
    return True

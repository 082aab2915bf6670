"""Fills the stored outbox, and empties it."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from floodline_collector.alerts.ban_news import WithheldDigest
from floodline_collector.alerts.planning import Plan, Situation, Unheard, ids_of
from floodline_collector.alerts.sending import SEND_TIMEOUT, NotDelivered, send
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.jobs import RETRY, finishing
from floodline_collector.model.alert import Alert
from floodline_collector.model.ban import Ban
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import Service
from floodline_collector.store import Store

log = logging.getLogger(__name__)

# A message whose sender died in mid-delivery is tried again after this long.
_CLAIM = SEND_TIMEOUT + 2
_AGENTS_PERIOD = 10


class _Overtaken(Exception):
    """Another collector has acted since the plan was made."""


class Planner:
    def __init__(self, store: Store, settings: AlertSettings, services: Sequence[Service], now: float) -> None:
        self._store, self._settings, self._services = store, settings, services
        self._listening_since = now
        self._agents: list[Unheard] = []
        self._agents_read = -float("inf")
        self._digest = WithheldDigest()

    def queue_alerts(self, now: float) -> bool:
        """Returns whether it queued any."""
        store, destinations = self._store, self._settings.destination
        if not destinations:
            # So that a destination which is added later is not paged for history.
            store.bans.mark_announced(store.bans.unannounced())
            return False
        before = {destination.name: store.alerts.open_at(destination.name) for destination in destinations}
        with store.database.snapshot():
            news = self._digest.due(store.bans.unannounced(), now)
            situation = self._situation(before.values(), news, now)
        plans = {d.name: Plan(self._settings, d, before[d.name], situation) for d in destinations}
        plans = {name: plan for name, plan in plans.items() if plan.alerts or plan.open != before[name]}
        if not plans and not news:
            return False
        # All or nothing, so that each destination hears of each ban once.
        with suppress(_Overtaken), store.database.transaction(lock="alerts"):
            if not store.bans.mark_announced(news):
                raise _Overtaken
            if not all(store.alerts.queue(name, p.alerts, before[name], p.open, now) for name, p in plans.items()):
                raise _Overtaken
        return bool(plans)

    def _situation(self, open_alerts: Collection[Mapping[str, Alert]], news: Sequence[Ban], now: float) -> Situation:
        store = self._store
        bans = {ban.id: ban for ban in (*store.bans.live(), *news) if ban.placed or ban.ended is None}
        told = {number for alerts in open_alerts for number in ids_of("banned", alerts)}
        bans |= {number: ban for number in told - bans.keys() if (ban := store.bans.get(number))}
        incidents = [number for alerts in open_alerts for number in ids_of("incident", alerts)]
        return Situation(
            now,
            incidents=self._incidents(incidents + [ban.incident for ban in bans.values() if ban.incident]),
            bans=[bans[number] for number in sorted(bans)],
            withheld=[ban for ban in news if not ban.placed],
            agents=self._unheard_agents(now),
            listening_since=self._listening_since,
            silences=store.alerts.silences(now),
        )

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
        retry_at = time.time() + RETRY.after(message.attempts)
        await asyncio.to_thread(store.alerts.mark_failed, message, str(error), retry_at)
        return False
    await asyncio.to_thread(store.alerts.mark_sent, message)
    if message.alert.event != "reminder":
        log.info("alert sent to %s: %s", destination.name, message.alert.summary)
    return True

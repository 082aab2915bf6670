"""Fills the stored outbox, and empties it."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from floodline_collector.alerts import blind_spots
from floodline_collector.alerts.ban_news import WithheldDigest
from floodline_collector.alerts.planning import REMINDER_PERIOD, Plan, Situation, Unheard, ids_of
from floodline_collector.alerts.sending import SEND_TIMEOUT, NotDelivered, send
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.jobs import RETRY, finishing
from floodline_collector.model.alert import Alert, seconds_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import Service
from floodline_collector.model.silence import Silence
from floodline_collector.store import Store
from floodline_collector.store.incidents.open_ones import OpenIncidents
from floodline_collector.store.response.alerts import Message
from floodline_common.times import DAY, HOUR, MINUTE

log = logging.getLogger(__name__)

# A message whose sender died in mid-delivery is tried again after this long.
_CLAIM = SEND_TIMEOUT + 2
_AGENTS_PERIOD = 10
# Of a crowd's incidents that changed, a pass takes this many, so that it stays short.
_CROWD_PER_PASS = 100
# Alertmanager asks its clients to repeat a close for this long.
_CLOSE_REPEATED_FOR = 5 * MINUTE
# These refuse the message itself, which will not change. A proxy may answer so in passing, so it gets a few tries.
_BAD_MESSAGE, _BAD_MESSAGE_TRIES = (400, 413, 415, 422), 3
_ASK_LATER = (408, 425, 429)


class _Overtaken(Exception):
    """Another collector has acted since the plan was made."""


class Planner:
    def __init__(self, store: Store, settings: AlertSettings, services: Sequence[Service], now: float) -> None:
        self._store, self._settings, self._services = store, settings, services
        self._listening_since = now
        self._agents: list[Unheard] = []
        self._agents_read = -float("inf")
        self._blind_spots = blind_spots.BlindSpots()
        self._digest = WithheldDigest()
        self._has_tidied = False
        self._open = OpenIncidents(store.incidents, _CROWD_PER_PASS)
        # What the last pass went by, if it came to its end. Without it, every incident is weighed again.
        self._planned: tuple[Sequence[Silence], Mapping[str, Mapping[str, Alert]]] | None = None

    @property
    def is_behind(self) -> bool:
        return self._open.is_behind

    def queue_alerts(self, now: float) -> bool:
        """Returns whether it queued any."""
        store, destinations = self._store, self._settings.destination
        if not self._has_tidied:
            for name in store.alerts.waiting().keys() - {destination.name for destination in destinations}:
                log.warning("%s is not among the destinations, so the alerts that wait for it are given up", name)
                store.alerts.abandon(name, "the destination was removed")
            self._has_tidied = True
        if not destinations:
            # So that a destination which is added later is not paged for history.
            store.bans.mark_announced(store.bans.unannounced())
            return False
        before = {destination.name: store.alerts.open_at(destination.name) for destination in destinations}
        planned, self._planned = self._planned, None
        with store.database.snapshot():
            news, silences = self._digest.due(store.bans.unannounced(), now), store.silences.in_force(now)
            situation = self._situation(before.values(), news, silences, planned == (silences, before), now)
        plans = {d.name: Plan(self._settings, d, before[d.name], situation) for d in destinations}
        after = silences, {name: plan.open for name, plan in plans.items()}
        plans = {name: plan for name, plan in plans.items() if plan.alerts or plan.open != before[name]}
        if not plans and not news:
            self._planned = after
            return False
        # All or nothing, so that each destination hears of each ban once.
        with suppress(_Overtaken), store.database.transaction(lock="alerts"):
            if not store.bans.mark_announced(news):
                raise _Overtaken
            for name, plan in plans.items():
                if not store.alerts.queue(name, plan.alerts, before[name], plan.open, now, plan.in_crowd):
                    raise _Overtaken
            self._planned = after
        return bool(plans)

    def _situation(
        self,
        open_alerts: Collection[Mapping[str, Alert]],
        news: Sequence[Ban],
        silences: Sequence[Silence],
        carries_on: bool,
        now: float,
    ) -> Situation:
        store, was_crowd = self._store, set(self._open.crowd)
        changed = {incident.id: incident for incident in self._open.refresh()}
        bans = {ban.id: ban for ban in (*store.bans.live(), *news) if ban.placed or ban.ended is None}
        told = {number for alerts in open_alerts for number in ids_of("banned", alerts)}
        bans |= {number: ban for number in told - bans.keys() if (ban := store.bans.get(number))}
        wanted = [*changed, *(ban.incident for ban in bans.values() if ban.incident)]
        if not carries_on:
            wanted += [*self._open.by_id, *(number for alerts in open_alerts for number in ids_of("incident", alerts))]
        incidents = self._incidents(list(wanted), changed)
        self._survey(now)
        return Situation(
            now,
            incidents=incidents,
            missing=set(wanted) - incidents.keys(),
            open_incidents=self._open.by_id.values(),
            crowd=self._open.crowd | (was_crowd - self._open.by_id.keys()),
            bans=[bans[number] for number in sorted(bans)],
            withheld=[ban for ban in news if not ban.placed],
            agents=self._agents,
            blind_spots=self._blind_spots.current,
            listening_since=self._listening_since,
            silences=silences,
        )

    def _incidents(self, wanted: list[int], changed: Mapping[int, Incident]) -> dict[int, Incident]:
        """With whatever they were merged into, oldest first."""
        incidents: dict[int, Incident] = {}
        while wanted:
            if (number := wanted.pop()) not in incidents:
                # The copy of one in a crowd may lag, and so lead round in a ring with those that are fresh.
                incident = changed.get(number) or self._open.by_id.get(number)
                if incident is None or (incident.merged_into and number not in changed):
                    incident = self._store.incidents.get(number)
                if incident:
                    incidents[number] = incident
                    wanted += [incident.merged_into] if incident.merged_into else []
        return {one.id: one for one in sorted(incidents.values(), key=lambda one: (one.finding.start, one.id))}

    def _survey(self, now: float) -> None:
        """Reading a large fleet costs too much to do on each pass."""
        settings = self._settings
        if now - self._agents_read < min(_AGENTS_PERIOD, settings.silent_after / 10):
            return
        unheard, spots = [], list(blind_spots.of_feeds(self._store.posts.feed_health(), now))
        for agent in self._store.agents.all(now):
            if agent.last_heard is not None and not agent.revoked:
                services = blind_spots.services_of(agent.name, self._services)
                unheard.append(Unheard(agent.name, agent.last_heard, services))
                spots += blind_spots.of_agent(agent, services, settings.max_unmatched_share, now)
        self._agents, self._agents_read = unheard, now
        self._blind_spots.update(spots, now)


async def deliver_due(store: Store, destination: Destination) -> None:
    """Try each message that is due. After a failure that is not the message's own, the rest wait for the next call."""
    while await finishing(_deliver_next(store, destination)):
        pass


async def _deliver_next(store: Store, destination: Destination) -> bool:
    now = time.time()
    message = await asyncio.to_thread(store.alerts.claim, destination.name, now, now + _CLAIM)
    if message is None:
        return False
    alert = message.alert
    is_repeated = destination.channel == "alertmanager" and alert.event == "close"
    again_at = now + REMINDER_PERIOD if is_repeated and now < seconds_of(alert.time) + _CLOSE_REPEATED_FOR else None
    try:
        await send(destination, alert, now)
    except NotDelivered as error:
        if message.state == "sent":
            await asyncio.to_thread(store.alerts.mark_sent, message, again_at)
        else:
            await asyncio.to_thread(_note_failure, store, message, error)
        return error.status in _BAD_MESSAGE
    await asyncio.to_thread(store.alerts.mark_sent, message, again_at)
    if alert.event != "reminder" and message.state != "sent":
        log.info("alert sent to %s: %s", destination.name, alert.summary)
    return True


def _note_failure(store: Store, message: Message, error: NotDelivered) -> None:
    retry_at = time.time() + RETRY.after(message.attempts)
    if error.status in _BAD_MESSAGE:
        is_hopeless = message.attempts >= _BAD_MESSAGE_TRIES
    else:
        # A wrong token or path passes only if somebody mends it.
        is_refused = error.status is not None and error.status < 500 and error.status not in _ASK_LATER
        is_hopeless = retry_at >= message.queued + (HOUR if is_refused else DAY)
    if is_hopeless:
        log.error("an alert to %s is given up: %s: %s", message.destination, error, message.alert.summary)
    elif str(error) != message.problem:
        log.warning("an alert to %s was not delivered, and will be tried again: %s", message.destination, error)
    store.alerts.mark_failed(message, str(error), None if is_hopeless else retry_at)

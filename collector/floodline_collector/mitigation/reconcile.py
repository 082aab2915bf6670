"""Keeps the stored bans in step with the incidents."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_address

from floodline_collector.mitigation.backends import configured
from floodline_collector.mitigation.candidates import Flood, Floods
from floodline_collector.mitigation.policy import (
    NEVER_BANNED,
    NOT_ARMED,
    TOO_LATE,
    Address,
    ban_for,
    no_slot,
    why_barred,
)
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.mitigation.slots import Slots
from floodline_collector.model.alert import some_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.clock import Moment
from floodline_collector.model.incident import Incident
from floodline_collector.store import Store
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.store.open_incidents import OpenIncidents
from floodline_common.errors import FloodlineError
from floodline_common.times import MINUTE, format_duration

log = logging.getLogger(__name__)

# A flood that has not been heard of for this long has had its last verdict.
_SETTLED_AFTER = 15


class Reviewer:
    """What it remembers only saves work or adds caution: a new one carries on from the store."""

    def __init__(self, store: Store, settings: BanSettings, keeper: str) -> None:
        self._store, self._settings, self._keeper = store, settings, keeper
        self._floods, self._slots = Floods(store, settings), Slots()
        self._booted: float | None = None
        self._open = OpenIncidents(store.incidents)
        # The incidents that are still to be weighed, and the steady time at which each last changed.
        self._stirring: dict[int, float] = {}

    def review(self, moment: Moment, calling: Collection[str] = ()) -> list[Ban]:
        """Add and lift bans as the incidents ask. Returns those that the back ends are due to hear of.

        `calling` holds the addresses for which a call is under way.
        """
        try:
            live = self._revise(moment, calling)
        except StoreUnavailable:
            # A full disk must not keep an address cut off.
            live = [ban for ban in self._store.bans.live() if self._is_on_our_clock(ban, moment)]
            live = [ban for ban in live if ban.state(moment.now) == "unbanning"]
            if not live:
                raise
        return [ban for ban in live if ban.address not in calling and self._is_due(ban, moment.now)]

    def _revise(self, moment: Moment, calling: Collection[str]) -> list[Ban]:
        store, now = self._store, moment.now
        live = self._live_on_our_clock(moment)
        can_ban = bool(configured(self._settings))
        if not live and not can_ban:
            return []
        incidents = self._worth_weighing(live, moment)
        floods = self._floods.among(incidents, moment) if can_ban else {}
        self._floods.forget_pasts({ban.address for ban in live})
        for ban in live:
            if ban.state(now) != "unbanning" and (reason := self._why_lift(ban, self._open.by_id, floods, calling)):
                self._lift(ban.address, reason, now)
        self._ban_or_withhold(floods, store.bans.live(), moment)
        live = store.bans.live()
        _show_as_mitigated(store, incidents, live, now)
        self._stirring = {number: at for number, at in self._stirring.items() if moment.steady - at <= _SETTLED_AFTER}
        return live

    def _worth_weighing(self, live: Sequence[Ban], moment: Moment) -> list[Incident]:
        """Those that have a ban, or changed of late. Parts too: an address may bear most of a prefix's flood."""
        self._stirring |= {incident.id: moment.steady for incident in self._open.refresh()}
        banned = {ban.address for ban in live}
        return [
            incident
            for number, incident in self._open.by_id.items()
            if number in self._stirring
            or incident.finding.target in banned
            or (incident.mitigated_until or 0) > moment.now
        ]

    def _live_on_our_clock(self, moment: Moment) -> list[Ban]:
        """So that a ban lasts as long as it was made to, whatever is done to the wall clock."""
        bans = self._store.bans
        live = bans.live()
        astray = [ban for ban in live if not self._is_on_our_clock(ban, moment)]
        was_set = self._booted is not None and moment.was_set_since(self._booted)
        if was_set or any(ban.keeper == self._keeper for ban in astray):
            bans.follow_clock(self._keeper, moment)
            self._floods.forget_pasts()
        if moment.was_set_since(self._booted):
            self._booted = moment.booted
        for ban in astray:
            if ban.keeper != self._keeper:
                # Its last keeper may have left a call running where this one cannot see it.
                may_be_called = ban.keeper is not None and ban.state(moment.now) != "banned"
                next_attempt = moment.now + self._settings.timeout if may_be_called else 0
                bans.take_over(ban, self._keeper, moment, next_attempt)
        return bans.live() if astray else live

    def _is_on_our_clock(self, ban: Ban, moment: Moment) -> bool:
        return ban.keeper == self._keeper and not moment.was_set_since(ban.booted)

    def _why_lift(
        self, ban: Ban, open_ids: Collection[int], floods: Mapping[str, Flood], calling: Collection[str]
    ) -> str | None:
        barred = why_barred(ip_address(ban.address), self._settings)
        if barred == NEVER_BANNED:
            return barred
        if ban.incident and ban.incident not in open_ids and self._was_false_alarm(ban.incident):
            return "its incident was a false alarm"
        # A script that is running may have cut the flood off already.
        if ban.placed or ban.address in calling:
            return None
        if barred or not self._settings.armed:
            return barred or NOT_ARMED
        flood = floods.get(ban.address)
        return "the flood is over" if ban.incident and (flood is None or flood.doubt) else None

    def _was_false_alarm(self, incident_id: int) -> bool:
        incidents = self._store.incidents.get(incident_id), self._store.incidents.resolve(incident_id)
        return any(incident and incident.ruling == "false alarm" for incident in incidents)

    def _ban_or_withhold(self, floods: Mapping[str, Flood], live: Sequence[Ban], moment: Moment) -> None:
        settings, now = self._settings, moment.now
        holders = {ban.address: ban for ban in live if not ban.is_stuck(now)}
        asking: dict[str, float] = {}
        unproven: set[str] = set()
        withheld: dict[str, list[Flood]] = defaultdict(list)
        for address, flood in floods.items():
            if address in holders:
                continue
            past = self._floods.past_of(flood, now)
            if past.removed:
                continue
            if flood.rate.second < past.over:
                # It keeps its place in the queue while evidence from after its last ban is on the way.
                unproven.add(address)
            if (reason := flood.barred or flood.doubt or (None if settings.armed else NOT_ARMED)) is None:
                asking[address] = flood.weight
            # All evidence grows old when its flood ends, which is no news after another reason.
            elif address not in unproven and (reason != TOO_LATE or not past.withheld):
                withheld[reason].append(flood)
        staying = [address for address, ban in holders.items() if ban.state(now) != "unbanning"]
        banned = {address: floods[address].weight if address in floods else 0 for address in staying}
        free = max(settings.max_bans - len(holders), 0)
        freeing = max(settings.max_bans - len(banned), 0) - free
        shares = self._slots.share(asking, banned, free, freeing, moment.steady)
        for address in shares.granted:
            if address not in unproven:
                self._store.bans.add_if_room(self._ban_for(floods[address], moment), settings.max_bans)
        self._floods.forget_pasts(set(shares.granted))
        for address in shares.displaced:
            self._lift(address, "a heavier flood needs its slot", now)
        withheld[no_slot(settings)] += [floods[address] for address in shares.refused if address not in unproven]
        for reason, group in withheld.items():
            self._withhold(group, reason, moment)

    def _withhold(self, floods: Sequence[Flood], reason: str, moment: Moment) -> None:
        now = moment.now
        if not (floods := [flood for flood in floods if reason not in self._floods.past_of(flood, now).withheld]):
            return
        self._store.bans.add(*(replace(self._ban_for(flood, moment), withheld=reason, ended=now) for flood in floods))
        for flood in floods:
            self._floods.past_of(flood, now).withheld.add(reason)
        addresses = some_of([flood.address for flood in floods])
        log.warning("would ban %s for %s, but %s", addresses, format_duration(self._settings.duration), reason)

    def _ban_for(self, flood: Flood, moment: Moment) -> Ban:
        ban = ban_for(flood.incident, flood.rate, self._settings, moment.now)
        return replace(ban, keeper=self._keeper, booted=moment.booted)

    def _lift(self, address: str, reason: str, now: float) -> None:
        self._store.bans.lift(address, now, reason)
        log.info("lifting the ban on %s: %s", address, reason)

    def _is_due(self, ban: Ban, now: float) -> bool:
        # A try that is further off than any wait was planned while the clock was being set.
        is_waiting = 0 < ban.next_attempt - now <= 2 * MINUTE + self._settings.timeout
        return ban.state(now) in ("banning", "unbanning") and not is_waiting


def add_by_hand(store: Store, settings: BanSettings, address: Address, duration: float, now: float) -> None:
    """The collector runs the hook when it sees the ban."""
    if reason := why_barred(address, settings) or (None if settings.armed else NOT_ARMED):
        raise FloodlineError(f"{address} was not banned: {reason}")
    ban = Ban(str(address), now, now + duration, details=f"IP: {address}\nAttack type: manual\n")
    if not store.bans.add_if_room(ban, settings.max_bans):
        if any(other.address == ban.address and not other.is_stuck(now) for other in store.bans.live()):
            raise FloodlineError(f"{address} has a ban already")
        raise FloodlineError(f"{address} was not banned: {no_slot(settings)}")


def _show_as_mitigated(store: Store, incidents: list[Incident], live: list[Ban], now: float) -> None:
    ends = {ban.address: ban.until for ban in live if ban.state(now) == "banned"}
    for incident in incidents:
        finding = incident.finding
        until = ends.get(finding.target) if finding.kind == "attack" and not finding.outbound else None
        if until is None and (incident.mitigated_until or 0) > now:
            until = now
        if until is not None and until != incident.mitigated_until:
            store.incidents.set_mitigated(incident.id, until)

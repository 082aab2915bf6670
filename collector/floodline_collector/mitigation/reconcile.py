"""Keeps the stored bans and rules in step with the incidents."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from ipaddress import ip_address

from floodline_collector.mitigation.candidates import Flood, Floods
from floodline_collector.mitigation.filters import Filters
from floodline_collector.mitigation.policy import (
    NEVER_BANNED,
    NO_BLACKHOLES,
    RECENT,
    TOO_LATE,
    ban_for,
    filterable,
    no_slot,
    prolonged,
    why_barred,
    why_unarmed,
)
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.mitigation.slots import Slots
from floodline_collector.model.alert import some_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.clock import Moment
from floodline_collector.model.finding import Finding
from floodline_collector.model.incident import Incident
from floodline_collector.model.rule import lie_within
from floodline_collector.model.service import Service
from floodline_collector.store import Store
from floodline_collector.store.incidents.open_ones import OpenIncidents
from floodline_common.times import MINUTE, format_duration

log = logging.getLogger(__name__)

# A flood that has not been heard of for this long has had its last verdict.
_SETTLED_AFTER = 15


class Reviewer:
    """What it remembers only saves work or adds caution: a new one carries on from the store."""

    def __init__(self, store: Store, settings: BanSettings, keeper: str, services: Sequence[Service] = ()) -> None:
        self._store, self._settings, self._keeper = store, settings, keeper
        self._floods, self._slots = Floods(store, settings, "blackhole"), Slots()
        self._filters = Filters(store, settings, keeper, services)
        self._filterable = lru_cache(2 * settings.max_rules)(partial(filterable, settings=settings, services=services))
        self._booted: float | None = None
        self._open = OpenIncidents(store.incidents)
        # The incidents that are still to be weighed, and the steady time at which each last changed.
        self._stirring: dict[int, float] = {}
        # What the last review left.
        self.live: Sequence[Ban] = ()

    def review(self, moment: Moment, calling: Collection[str] = ()) -> list[Ban]:
        """Add and lift bans as the incidents ask. Returns those that the back ends are due to hear of.

        `calling` holds the keys of the bans for which a call is under way.
        """
        try:
            live = self.live = self._revise(moment, calling)
        except Exception:
            # Neither a full disk nor a flood that cannot be weighed may keep an address cut off.
            self.live = self._store.bans.live()
            live = [ban for ban in self.live if self._is_on_our_clock(ban, moment) and not ban.is_wanted(moment.now)]
            if not live:
                raise
        return [ban for ban in live if ban.key not in calling and self._is_due(ban, moment.now)]

    def _revise(self, moment: Moment, calling: Collection[str]) -> list[Ban]:
        store, now = self._store, moment.now
        live = self._live_on_our_clock(moment)
        can_ban = self._settings.can_ban
        if not live and not can_ban:
            return []
        incidents = self._worth_weighing(live, moment)
        floods = self._floods.among(incidents, moment) if can_ban else {}
        self._floods.forget_pasts({ban.address for ban in live})
        if self._settings.can_filter:
            self._filters.review(incidents, live, moment)
            floods = {address: flood for address, flood in floods.items() if not self._filters.hold(flood, moment)}
        for ban in (ban for ban in live if ban.is_wanted(now)):
            flood = (self._filters.floods if ban.rule else floods).get(ban.address)
            if reason := self._why_lift(ban, flood, calling):
                self._lift(ban, reason, now)
            elif flood and not ban.rule and (until := self._prolonged(ban, flood, now)):
                store.bans.prolong(ban, until)
        self._ban_or_withhold(floods, [ban for ban in store.bans.live() if not ban.rule], moment)
        live = store.bans.live()
        self._show_as_mitigated(incidents, live, now)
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
                may_be_called = ban.keeper is not None and (not ban.placed or not ban.is_wanted(moment.now))
                next_attempt = moment.now + self._settings.timeout if may_be_called and self._settings.hook else 0
                bans.take_over(ban, self._keeper, moment, next_attempt)
        return bans.live() if astray else live

    def _is_on_our_clock(self, ban: Ban, moment: Moment) -> bool:
        return ban.keeper == self._keeper and not moment.was_set_since(ban.booted)

    def _why_lift(self, ban: Ban, flood: Flood | None, calling: Collection[str]) -> str | None:
        settings = self._settings
        if ban.rule and not settings.can_filter:
            return "filters are turned off"
        if ban.rule and not lie_within(ban.rule.destinations, self._filterable(ban.address, ban.service)):
            return "the config no longer allows it"
        # A ban made by hand has no service here, and was held against its policy when it was made.
        barred = None if ban.rule else why_barred(ip_address(ban.address), ban.service, settings)
        if barred == NEVER_BANNED:
            return barred
        if ban.incident and ban.incident not in self._open.by_id and self._was_false_alarm(ban.incident):
            return "its incident was a false alarm"
        # A script that is running may have cut the flood off already.
        if ban.placed or ban.key in calling:
            return None
        if reason := (barred if ban.is_automatic or barred != NO_BLACKHOLES else None) or why_unarmed(settings):
            return reason
        return "the flood is over" if ban.is_automatic and (flood is None or flood.doubt) else None

    def _prolonged(self, ban: Ban, flood: Flood, now: float) -> float | None:
        is_due_again = self._settings.armed and not (flood.doubt or flood.barred)
        return prolonged(ban, flood.rate, flood.policy, now) if is_due_again else None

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
            if (reason := flood.barred or flood.doubt or why_unarmed(settings)) is None:
                asking[address] = flood.weight
            # All evidence grows old when its flood ends, which is no news after another reason.
            elif address not in unproven and (reason != TOO_LATE or not (past.withheld or past.had_rule)):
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
            self._lift(holders[address], "a heavier flood needs its slot", now)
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
        log.warning("would ban %s for %s, but %s", addresses, format_duration(floods[0].policy.duration), reason)

    def _ban_for(self, flood: Flood, moment: Moment) -> Ban:
        ban = ban_for(flood.incident, flood.rate, flood.policy.duration, moment.now)
        return replace(ban, keeper=self._keeper, booted=moment.booted)

    def _lift(self, ban: Ban, reason: str, now: float) -> None:
        self._store.bans.lift_one(ban, now, reason)
        log.info("lifting %s: %s", ban.subject, reason)

    def _is_due(self, ban: Ban, now: float) -> bool:
        # A try that is further off than any wait was planned while the clock was being set.
        is_waiting = 0 < ban.next_attempt - now <= 2 * MINUTE + self._settings.timeout
        # One back end may have placed it while another fails, or has yet to have its turn.
        is_hook_owed = bool(ban.took) and "hook" not in ban.took and self._settings.hook_takes(ban)
        return (not ban.placed or not ban.is_wanted(now) or ban.failures > 0 or is_hook_owed) and not is_waiting

    def _show_as_mitigated(self, incidents: Sequence[Incident], live: Sequence[Ban], now: float) -> None:
        in_effect = defaultdict(list)
        for ban in live:
            if ban.state(now) == "banned":
                in_effect[ban.address].append(ban)
        for incident in incidents:
            finding = incident.finding
            bans = in_effect.get(finding.target, ()) if finding.kind == "attack" and not finding.outbound else ()
            until = max((ban.until for ban in bans if self._stops(ban, finding, now)), default=None)
            if until is None and (incident.mitigated_until or 0) > now:
                until = now
            if until is not None and until != incident.mitigated_until:
                self._store.incidents.set_mitigated(incident.id, until)

    def _stops(self, ban: Ban, finding: Finding, now: float) -> bool:
        if ban.rule is None:
            return True
        # A rule for a flood of packets does nothing about one of requests beside it.
        requests_go_on = finding.http is not None and now - finding.end < RECENT and not ban.rule.sources
        return not requests_go_on and not self._filters.slips_by(ban.address)

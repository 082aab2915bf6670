"""Keeps a safe rule in force for each vector of a flood, so that its target need not be blackholed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from floodline_collector.mitigation.candidates import Flood, Floods
from floodline_collector.mitigation.harm import HARMFUL, HarmWatch
from floodline_collector.mitigation.policy import ban_for, filterable, prolonged, weight, why_unarmed
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.mitigation.sightings import Part, Sightings
from floodline_collector.model.alert import some_of
from floodline_collector.model.ban import Ban
from floodline_collector.model.clock import Moment
from floodline_collector.model.incident import Incident
from floodline_collector.model.rule import Rule, lie_within
from floodline_collector.model.service import Service
from floodline_collector.store import Store
from floodline_common.times import MINUTE

log = logging.getLogger(__name__)

# Rules are placed if together they match more than the first share of a flood. From the second on, they hold it all.
MOST, NEARLY_ALL = 0.5, 0.9
_RULES_FOR_A_TARGET = 10
# A blackhole waits this long for the rule for a new vector, and the longer time for a speaker's session to come back.
_PATIENCE, _PATIENCE_WITH_SPEAKER = 3, MINUTE
# A flood that still reaches its host this long after its rule shows that no router applies the rule.
TAKES_EFFECT = 30


@dataclass
class _Cover:
    """How a flood fares against the rules."""

    incident: Incident
    destinations: list[str]
    parts: list[Part] | None
    # What they drop of it.
    packet_share: float = 0
    bit_share: float = 0
    # The steady time at which they last held it, and how long after that it may be blackholed.
    held: float = 0
    patience: float = 0


class Filters:
    def __init__(self, store: Store, settings: BanSettings, keeper: str, services: Sequence[Service]) -> None:
        self._store, self._settings, self._keeper, self._services = store, settings, keeper, services
        self._floods, self._harm = Floods(store, settings, "filter"), HarmWatch(store)
        self._covers: dict[str, _Cover] = {}
        # Within a review: the rules that are wanted, the floods on prefixes, and the rules that it has withheld.
        self._rules: list[Ban] = []
        self._route_count = 0
        self._carpets: list[Flood] = []
        self._withheld: list[Ban] = []
        # The attacks that may be filtered, by target.
        self.floods: dict[str, Flood] = {}

    def review(self, incidents: Sequence[Incident], live: Sequence[Ban], moment: Moment) -> None:
        now, sightings = moment.now, Sightings(self._store)
        self.floods = self._floods.among(incidents, moment)
        self._covers = {address: cover for address, cover in self._covers.items() if address in self.floods}
        rules = [ban for ban in live if ban.rule and ban.is_wanted(now)]
        # One may have been lifted and ended since the last review.
        staying = {ban.id for ban in rules}
        self._floods.forget_pasts({ban.address for ban in (*live, *self._rules) if ban.rule and ban.id not in staying})
        for ban in self._harm.harmful([ban for ban in rules if not self.slips_by(ban.address)], now):
            self._withdraw_as_harmful(ban, now)
            rules.remove(ban)
        self._set_rules(rules)
        self._carpets = [flood for flood in self.floods.values() if "/" in flood.address]
        # A prefix comes first, as its rule serves every address in it.
        for flood in sorted(self.floods.values(), key=lambda flood: "/" not in flood.address):
            if not flood.doubt and (cover := self._cover_of(flood, sightings, moment)).parts:
                self._follow(flood, cover, moment)
        if withheld := self._withheld:
            self._store.bans.add(*withheld)
            self._withheld = []
            addresses = some_of(list(dict.fromkeys(ban.address for ban in withheld)))
            log.warning("would filter %s, but %s", addresses, withheld[0].withheld)

    def hold(self, flood: Flood, moment: Moment) -> bool:
        """Whether rules keep a flood that is over the minimum from its blackhole."""
        if any(self._floods.past_of(carpet, moment.now).removed for carpet in self._carpets_over(flood)):
            # An admin has taken that attack in hand.
            return True
        if (cover := self._covers.get(flood.address)) is None:
            return False
        rest = flood.rate._replace(
            packets_per_second=flood.rate.packets_per_second * _left(cover.packet_share),
            bits_per_second=flood.rate.bits_per_second * _left(cover.bit_share),
        )
        if cover.packet_share > MOST and weight(rest, flood.policy, "blackhole") < 1:
            cover.held = moment.steady
            return True
        return moment.steady - cover.held < cover.patience

    def slips_by(self, target: str) -> bool:
        """Whether most of what is now seen of a flood gets past the rules."""
        cover, flood = self._covers.get(target), self.floods.get(target)
        return bool(cover and cover.parts and flood and not flood.doubt and cover.packet_share <= MOST)

    def _cover_of(self, flood: Flood, sightings: Sightings, moment: Moment) -> _Cover:
        if (cover := self._covers.get(flood.address)) is None:
            destinations = filterable(flood.address, flood.incident.finding.service, self._settings, self._services)
            parts = sightings.parts_of(flood, destinations) if destinations else []
            cover = _Cover(flood.incident, destinations, parts, held=moment.steady)
            cover.patience = _PATIENCE if parts is None else 0
            self._covers[flood.address] = cover
        elif cover.incident is not flood.incident and cover.destinations:
            cover.incident, cover.parts = flood.incident, sightings.parts_of(flood, cover.destinations) or cover.parts
        return cover

    def _follow(self, flood: Flood, cover: _Cover, moment: Moment) -> None:
        now, parts, near = moment.now, cover.parts or [], self._rules_near(flood)
        uncovered = [part for part in parts if not _covering(near, part)]
        new = [part for part in uncovered if part.is_safe and self._allows(flood, part, now)]
        if any(flood.rate.second < self._floods.past_of(flood, now).rule_over.get(p.rule.vector, 0) for p in new):
            # Evidence from before a rule ran out calls for neither another nor a blackhole.
            cover.held, cover.patience = moment.steady, _PATIENCE
            return
        if sum(part.packet_share for part in parts if part in new or part not in uncovered) <= MOST:
            new = []
        unarmed = why_unarmed(self._settings)
        for part in new:
            # Several agents may suggest the same rule.
            if not _covering(near, part) and self._place(flood, part.rule, near, unarmed, moment):
                near = self._rules_near(flood)
        holding, cover.patience = [], _PATIENCE if any(ban.address == flood.address for ban in near) else 0
        for part in parts:
            bans = _covering(near, part)
            for ban in bans:
                if not unarmed and (until := prolonged(ban, flood.rate, flood.policy, now)):
                    self._store.bans.prolong(ban, until)
                if ban.placed and ban.fault:
                    cover.patience = _PATIENCE_WITH_SPEAKER
            if any(self._works(ban, part, flood) for ban in bans) or (unarmed and part in new):
                holding.append(part)
        cover.packet_share = sum(part.packet_share for part in holding)
        cover.bit_share = sum(part.bit_share for part in holding)
        if cover.packet_share >= NEARLY_ALL:
            cover.held = moment.steady

    def _rules_near(self, flood: Flood) -> list[Ban]:
        """Those that may bear on its target, which spares thousands of floods a comparison with every rule."""
        if "/" in flood.address:
            return self._rules
        return [ban for ban in self._rules if ban.address == flood.address or "/" in ban.address]

    def _carpets_over(self, flood: Flood) -> list[Flood]:
        return [one for one in self._carpets if lie_within([flood.address], [one.address])]

    def _set_rules(self, rules: list[Ban]) -> None:
        self._rules, self._route_count = rules, _route_count(rules)

    def _works(self, ban: Ban, part: Part, flood: Flood) -> bool:
        if self._settings.hook_filters:
            # Its rules may be in the host's own firewall, which a capture comes before.
            return not ban.fault and (ban.placed or not ban.problem)
        return not ban.fault and not (part.has_arrived and flood.rate.second > ban.start + TAKES_EFFECT)

    def _allows(self, flood: Flood, part: Part, now: float) -> bool:
        """A rule that an admin withdrew, or that did harm, does not come back, nor does it for part of its prefix."""
        pasts = (self._floods.past_of(one, now) for one in (flood, *self._carpets_over(flood)))
        return not any(past.removed or (part.rule.vector, HARMFUL) in past.withheld_rules for past in pasts)

    def _place(self, flood: Flood, rule: Rule, near: list[Ban], unarmed: str | None, moment: Moment) -> bool:
        now, bans, most = moment.now, self._store.bans, self._settings.max_rules
        automatic = [other for other in near if other.is_automatic]
        outdone = [other for other in automatic if other.rule and rule.covers(other.rule)]
        beside = [other for other in automatic if other.address == flood.address and other not in outdone]
        outdone += sorted(beside, key=lambda other: -other.until)[_RULES_FOR_A_TARGET - 1 :]
        has_room = self._route_count - _route_count(outdone) + rule.route_count <= most
        reason = unarmed or (None if has_room else f"max_rules ({most}) is reached")
        if (rule.vector, reason) in (told := self._floods.past_of(flood, now).withheld_rules):
            return False
        ban = ban_for(flood.incident, flood.rate, flood.policy.duration, now)
        ban = replace(ban, rule=rule, keeper=self._keeper, booted=moment.booted)
        if reason:
            self._withheld.append(replace(ban, withheld=reason, ended=now))
            told.add((rule.vector, reason))
            return False
        with self._store.database.transaction(lock="bans"):
            bans.add(ban)
            for other in outdone:
                bans.lift_one(other, now, "a newer rule takes its place")
        self._set_rules([*(other for other in self._rules if other not in outdone), ban])
        return True

    def _withdraw_as_harmful(self, ban: Ban, now: float) -> None:
        """The end of a rule only closes its alert, so it is also recorded as withheld, which opens one."""
        withheld = replace(ban, start=now, withheld=HARMFUL, ended=now, placed=False, unannounced=True, took={})
        with self._store.database.transaction():
            self._store.bans.lift_one(ban, now, HARMFUL)
            self._store.bans.add(withheld)
        self._floods.forget_pasts({ban.address})
        log.warning("lifting %s: %s", ban.subject, HARMFUL)


def _covering(rules: Sequence[Ban], part: Part) -> list[Ban]:
    return [ban for ban in rules if ban.rule and ban.rule.covers(part.rule)]


def _route_count(rules: Sequence[Ban]) -> int:
    return sum(ban.rule.route_count for ban in rules if ban.rule)


def _left(share: float) -> float:
    """Shares come from a sample, whose error alone would be over the minimum in a large flood."""
    return 0 if share >= NEARLY_ALL else 1 - share

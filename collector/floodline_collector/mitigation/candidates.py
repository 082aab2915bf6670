"""Picks out the attacks that ask for a ban, and remembers what each has had so that thousands stay cheap."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from floodline_collector.mitigation.policy import TOO_LATE, due_at, newest_rates, weight, why_barred, why_not_now
from floodline_collector.mitigation.settings import BanSettings, Measure, Policy
from floodline_collector.model.clock import STEP, Moment
from floodline_collector.model.finding import Rate
from floodline_collector.model.incident import Incident
from floodline_collector.model.service import as_network
from floodline_collector.store import Store

# A flood that goes on is heard of each second. This is steady time, so old evidence does not pass for new when the wall
# clock comes to its date.
_LULL = 4


@dataclass
class Past:
    """The bans and rules that an attack has had."""

    # An admin removed one, and so has taken the attack in hand.
    removed: bool = False
    had_rule: bool = False
    # When the last blackhole was over.
    over: float = 0
    # For each vector, when its last rule ran out.
    rule_over: dict[str, float] = field(default_factory=dict)
    # The reasons for which one has been withheld since.
    withheld: set[str] = field(default_factory=set)
    # Of rules, each vector with the reason for which its rule was withheld.
    withheld_rules: set[tuple[str, str]] = field(default_factory=set)


@dataclass
class Flood:
    """An open attack that was over the minimum when it was last heard of."""

    incident: Incident
    rate: Rate
    weight: float
    policy: Policy
    # Why its address may not be blackholed.
    barred: str | None
    # Why it is not known to be over the minimum now.
    doubt: str | None
    # When its newest evidence was due, and the steady time at which that came.
    newest: float
    heard: float
    past: Past | None = None

    @property
    def address(self) -> str:
        return self.incident.finding.target


class Floods:
    def __init__(self, store: Store, settings: BanSettings, measure: Measure) -> None:
        """The minimums are those for `measure`. Only a filter is put on a prefix."""
        self._store, self._settings, self._measure = store, settings, measure
        self._known: dict[int, Flood] = {}

    def among(self, incidents: Sequence[Incident], moment: Moment) -> dict[str, Flood]:
        """By address, with those that go on first, and then the heaviest."""
        floods = filter(None, (self._flood(incident, moment) for incident in incidents))
        self._known = {flood.incident.id: flood for flood in floods}
        by_address: dict[str, Flood] = {}
        for flood in sorted(self._known.values(), key=lambda flood: (flood.doubt is not None, -flood.weight)):
            by_address.setdefault(flood.address, flood)
        return by_address

    def past_of(self, flood: Flood, now: float) -> Past:
        if flood.past is None:
            flood.past, start = Past(), flood.incident.finding.start
            for ban in self._store.bans.on_address(flood.address, since=min(start, now)):
                if ban.start > now + STEP:
                    # It was made by a clock that has since been set back.
                    continue
                flood.past.removed |= ban.removed and (ban.rule is not None or self._measure == "blackhole")
                flood.past.had_rule |= ban.rule is not None
                if ban.rule and not (ban.withheld or ban.lifted) and not ban.is_wanted(now):
                    flood.past.rule_over[ban.rule.vector] = ban.until
                if not ban.withheld and not ban.rule:
                    flood.past.over, flood.past.withheld = ban.until if ban.ended is None else ban.ended, set()
                elif ban.withheld and (ban.incident == flood.incident.id or ban.start >= start):
                    if ban.rule:
                        flood.past.withheld_rules.add((ban.rule.vector, ban.withheld))
                    else:
                        flood.past.withheld.add(ban.withheld)
        return flood.past

    def forget_pasts(self, addresses: Collection[str] | None = None) -> None:
        for flood in self._known.values():
            if addresses is None or flood.address in addresses:
                flood.past = None

    def _flood(self, incident: Incident, moment: Moment) -> Flood | None:
        finding, measure, known = incident.finding, self._measure, self._known.get(incident.id)
        if known and known.incident is incident and moment.steady - known.heard > _LULL and known.doubt == TOO_LATE:
            return known
        if finding.traffic is None or ("/" in finding.target and measure == "blackhole"):
            return None
        policy = known.policy if known else self._settings.policy_for(as_network(finding.target), finding.service)
        rates = newest_rates(finding, policy)
        if not (heavy := [rate for rate in rates if weight(rate, policy, measure) >= 1]):
            return None
        current = [rate for rate in heavy if not why_not_now(rate, moment.now)]
        rate = max(current or heavy, key=lambda rate: (weight(rate, policy, measure), rate.second))
        newest = max(map(due_at, rates))
        if known is None:
            # It may be the last word on a flood that ended while the collector was away or reloading.
            heard = moment.steady - max(moment.now - newest, 0)
        else:
            heard = known.heard if known.newest == newest else moment.steady
        doubt = why_not_now(rate, moment.now) or (TOO_LATE if moment.steady - heard > _LULL else None)
        if known:
            barred, past = known.barred, known.past
        else:
            barred, past = why_barred(as_network(finding.target)[0], finding.service, self._settings), None
        return Flood(incident, rate, weight(rate, policy, measure), policy, barred, doubt, newest, heard, past)

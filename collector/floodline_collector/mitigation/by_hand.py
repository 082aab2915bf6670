"""What an admin can do about bans and rules. Each is only stored: the collector calls the back ends."""

from collections.abc import Iterable
from dataclasses import replace

from floodline_collector.incidents.filter_rules import weighed_matches
from floodline_collector.mitigation.policy import Address, ban_for, filterable, no_slot, why_barred, why_unarmed
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import Rate
from floodline_collector.model.incident import Action, Incident
from floodline_collector.model.rule import Rule
from floodline_collector.model.service import Directory, as_network
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY

_LONGEST = 365 * DAY


def add_ban(store: Store, config: CollectorSettings, address: Address, duration: float | None, now: float) -> None:
    settings, service = config.bans, Directory(config.services).of_target("", str(address))
    if reason := why_barred(address, service, settings) or why_unarmed(settings):
        raise FloodlineError(f"{address} was not banned: {reason}")
    until = now + _duration(duration, settings, str(address), service)
    ban = Ban(str(address), now, until, details=f"IP: {address}\nAttack type: manual\n", by_hand=True)
    if not store.bans.add_if_room(ban, settings.max_bans):
        if any(other.key == ban.key and not other.is_stuck(now) for other in store.bans.live()):
            raise FloodlineError(f"{address} has a ban already")
        raise FloodlineError(f"{address} was not banned: {no_slot(settings)}")


def suggested_rules(incident: Incident, config: CollectorSettings) -> list[Rule]:
    """The safe rules that the incident shows, as far as the config lets them be applied."""
    finding = incident.finding
    if finding.kind != "attack" or finding.outbound or not finding.traffic or not config.bans.can_filter:
        return []
    destinations = filterable(finding.target, finding.service, config.bans, config.services)
    matches = weighed_matches(finding.target, finding.traffic.fingerprint) if destinations else []
    return [Rule.of(match, vector, destinations) for vector, match, is_safe in matches if is_safe]


def apply_rules(
    store: Store, config: CollectorSettings, incident: Incident, vector: str | None, duration: float | None, now: float
) -> list[Ban]:
    """Returns the rules in force that stand for them, old ones too."""
    finding, settings = incident.finding, config.bans
    rules = [rule for rule in suggested_rules(incident, config) if vector in (None, rule.vector)]
    if reason := why_unarmed(settings) or (None if rules else _why_no_rule(incident, config, vector)):
        raise FloodlineError(f"no rule was applied: {reason}")
    assert finding.traffic
    rate = Rate(0, finding.traffic.packets_per_second, finding.traffic.bits_per_second)
    ban = ban_for(incident, rate, _duration(duration, settings, finding.target, finding.service), now)
    with store.database.transaction(lock="bans"):
        wanted = [other.rule for other in store.bans.live() if other.rule and other.is_wanted(now)]
        new = [rule for rule in rules if not any(other.covers(rule) for other in wanted)]
        if sum(rule.route_count for rule in wanted + new) > settings.max_rules:
            raise FloodlineError(f"no rule was applied: max_rules ({settings.max_rules}) is reached")
        store.bans.add(*(replace(ban, rule=rule, by_hand=True) for rule in new))
        return [
            one for one in store.bans.live() if one.rule and one.is_wanted(now) and any(map(one.rule.covers, rules))
        ]


def withdraw_rules(store: Store, incident: Incident, vector: str | None, now: float) -> list[Ban]:
    """Nothing more is then done to that attack unless an admin asks for it."""
    rules = [ban for ban in bans_of(store, incident) if ban.rule and vector in (None, ban.rule.vector)]
    if not (lifted := [ban for ban in rules if store.bans.lift_one(ban, now, by_hand=True)]):
        raise FloodlineError(f"incident {incident.id} has no rule in force" + (f" for {vector}" if vector else ""))
    return lifted


def record(store: Store, author: str, verb: str, bans: Iterable[Ban], now: float) -> None:
    """Tell the logbook who did it."""
    for ban in bans:
        incident = store.incidents.resolve(ban.incident) if ban.incident else None
        store.logbook.record(Action(now, author, f"{verb} {ban.subject}", incident.id if incident else None))


def bans_of(store: Store, incident: Incident) -> list[Ban]:
    """Its bans and rules, withheld and ended ones too. They may have been made under an id that it has taken in."""
    found = store.bans.on_address(incident.finding.target, since=incident.finding.start)
    ids = {ban.incident for ban in found if ban.incident}
    its_own = {number for number in ids if (now := store.incidents.resolve(number)) and now.id == incident.id}
    return [ban for ban in found if ban.incident in its_own]


def _why_no_rule(incident: Incident, config: CollectorSettings, vector: str | None) -> str:
    finding = incident.finding
    if not config.bans.can_filter:
        return "neither flowspec nor hook_filters is on"
    if finding.kind != "attack" or finding.outbound:
        return f"incident {incident.id} is no inbound attack"
    if finding.traffic and not filterable(finding.target, finding.service, config.bans, config.services):
        return f"networks, never or its policy keeps rules off {finding.target}"
    return f"incident {incident.id} has no safe rule" + (f" for {vector}" if vector else "")


def _duration(asked: float | None, settings: BanSettings, target: str, service: str) -> float:
    if asked is not None and not 0 < asked <= _LONGEST:
        raise FloodlineError("a ban or a rule lasts from a second to a year")
    return asked or settings.policy_for(as_network(target), service).duration

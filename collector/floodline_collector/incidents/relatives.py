"""Finds the few stored incidents that a change bears on, among however many are open."""

from collections.abc import Iterable, Iterator, Sequence

from floodline_collector.fusion.merging import explains
from floodline_collector.model.finding import Finding
from floodline_collector.model.incident import Incident
from floodline_collector.store import Store
from floodline_collector.store.incidents.index import Family
from floodline_collector.store.incidents.table import Span

_MAY_DRAW_COMPLAINTS: tuple[Family, ...] = ("address with harm", "prefix", "overload")


def relatives(store: Store, changed: Sequence[Incident], span: Span) -> tuple[list[Incident], list[Incident]]:
    """Those whose cause may have changed, and the others that could be it.

    One that has not changed itself keeps its cause, or takes one of those that have.
    """
    effects = _by_id([*_might_be_explained(store, [one.finding for one in changed], span), *changed])
    causes = store.incidents.with_ids({one.part_of for one in effects.values() if one.part_of})
    # Not one that has since been joined to another.
    others = _by_id(one for one in causes if one.merged_into == one.part_of)
    known = others | effects
    unsettled = [
        one.finding
        for one in changed
        if one.finding.kind == "attack"
        or not ((cause := known.get(one.part_of or 0)) and explains(cause.finding, one.finding))
    ]
    others |= _by_id(_might_explain(store, unsettled, span))
    return list(effects.values()), [one for one in others.values() if one.id not in effects]


def _might_be_explained(store: Store, causes: Sequence[Finding], span: Span) -> Iterator[Incident]:
    attacks = [cause for cause in causes if cause.kind == "attack"]
    for attack in attacks:
        if "/" in attack.target:
            yield from store.incidents.inside(attack, span)
    yield from store.incidents.overloads_of({host for attack in attacks for host in attack.suffering}, span)
    for service in {cause.service for cause in causes if cause.public}:
        yield from store.incidents.of_family("outage", span, service)


def _might_explain(store: Store, effects: Sequence[Finding], span: Span) -> Iterator[Incident]:
    yield from store.incidents.prefixes_over((effect for effect in effects if effect.kind == "attack"), span)
    hosts = {host for effect in effects if effect.kind == "overload" for host in effect.suffering}
    yield from store.incidents.attacks_hurting(hosts, span)
    for service in {effect.service for effect in effects if effect.kind == "outage"}:
        for family in _MAY_DRAW_COMPLAINTS:
            yield from store.incidents.of_family(family, span, service)


def _by_id(incidents: Iterable[Incident]) -> dict[int, Incident]:
    return {incident.id: incident for incident in incidents}

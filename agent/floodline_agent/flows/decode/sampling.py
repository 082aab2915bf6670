"""Where a record's sampling rate comes from: the settings, the record, its header or the exporter's options."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import DomainKey, Exporter, ExporterCache, RateKey, RateTable, Scope
from floodline_agent.flows.decode.records import HEADER, NOT_STATED, OPTIONS, OVERRIDE, RECORD, Export
from floodline_agent.flows.decode.templates import Table
from floodline_agent.flows.settings import HIGHEST_SAMPLING

Rates = NDArray[np.float64]
"""0 where no rate is known."""

_SCOPES: dict[Scope, tuple[int, ...]] = {
    "sampler": (Element.SAMPLER_ID, Element.SELECTOR_ID),
    "interface": (Element.INPUT_INTERFACE,),
    "template": (Element.TEMPLATE_ID,),
}
_PACKET_RUNS = Element.SAMPLING_PACKET_INTERVAL, Element.SAMPLING_PACKET_SPACE
_FLOW_RUNS = Element.SAMPLING_FLOW_INTERVAL, Element.SAMPLING_FLOW_SPACING
_IPT_NETFLOW_SIZES = 1, 2


class Configured(NamedTuple):
    """An exporter's rates in the settings: in place of what it states, and where it states none. 0 is unset."""

    override: int
    default: int


def _systematic_rates(table: Table, interval: Element, space: Element) -> Rates:
    """Of a sampler that takes so many, and then leaves so many out."""
    taken, left_out = table.floats(interval), table.floats(space)
    if not table.has(space):
        return taken
    if (interval, space) == _FLOW_RUNS and tuple(map(table.size_of, _FLOW_RUNS)) == _IPT_NETFLOW_SIZES:
        # ipt-netflow states N itself as the spacing, where RFC 7014 asks for N - 1.
        return np.maximum(left_out, taken) / np.maximum(taken, 1) * (taken > 0)
    return (taken + left_out) / np.maximum(taken, 1) * (taken > 0)


def stated_rates(table: Table) -> Rates:
    """For each record, the N of the 1-in-N sampling that its own fields state, or 0."""
    rates = table.floats(Element.SAMPLING_INTERVAL, Element.SAMPLER_RANDOM_INTERVAL)
    for interval, space in (_PACKET_RUNS, _FLOW_RUNS):
        if table.has(interval):
            rates = np.where(rates, rates, _systematic_rates(table, interval, space))
    if table.has(Element.SAMPLING_POPULATION):
        size = np.maximum(table.floats(Element.SAMPLING_SIZE), 1)
        rates = np.where(rates, rates, table.floats(Element.SAMPLING_POPULATION) / size)
    if table.has(Element.SAMPLING_PROBABILITY):
        chance = table.fractions(Element.SAMPLING_PROBABILITY)
        rates = np.where(rates, rates, (1 / np.maximum(chance, 1 / HIGHEST_SAMPLING)).round(2))
    # RouterOS 6 sends its rate with the bytes reversed, which makes 1 into 2**24.
    return rates * (rates < HIGHEST_SAMPLING)


def learn_options(cache: ExporterCache, exporter: Exporter, domain: DomainKey, table: Table) -> None:
    if table.has(Element.BOOT_MILLISECONDS):
        cache.learn_boot(exporter.domain(domain), float(table.floats(Element.BOOT_MILLISECONDS)[-1]) / 1000)
    rates = stated_rates(table)
    scope: Scope = next((scope for scope, elements in _SCOPES.items() if table.has(*elements)), "domain")
    ids = table.column(*_SCOPES.get(scope, ()))[rates > 0].tolist()
    named = table.column(Element.DOMAIN_ID)[rates > 0].tolist()
    records = list(zip(ids, named, rates[rates > 0].tolist(), strict=True))
    stated: dict[RateKey, float] = {(domain, scope, number): rate for number, _, rate in records}
    # Options may speak for other domains than the one that they come in.
    stated |= {((domain[0], other), scope, number): rate for number, other, rate in records if other}
    cache.learn_rates(exporter, stated)


def _from_options(known: RateTable, domain: DomainKey, template_id: int, table: Table) -> Rates:
    """For each record, the rate that options records gave its sampler, interface, template or domain, or 0."""
    rates = np.zeros(table.count)
    if not known:
        return rates
    for scope, elements in _SCOPES.items():
        if table.has(*elements):
            ids, rows = np.unique(table.column(*elements), return_inverse=True)
            rates = np.where(rates, rates, np.array([known.get((domain, scope, n), 0.0) for n in ids.tolist()])[rows])
            if rates.all():
                return rates
    # Line cards often send flows under one domain while the options come under another.
    here = {rate for key, rate in known.items() if key[0] == domain} or set(known.values())
    general = known.get((domain, "domain", 0), here.pop() if len(here) == 1 else 0.0)
    return np.where(rates, rates, known.get((domain, "template", template_id), general))


def _tallied(rates: Rates) -> Iterable[tuple[float, int]]:
    if (rates == rates[0]).all():
        return [(float(rates[0]), len(rates))]
    return zip(*(column.tolist() for column in np.unique_counts(rates)), strict=True)


def choose_rates(export: Export, count: int, configured: Configured, *candidates: tuple[str, Rates]) -> Rates:
    """For each record the first rate that is believable. The export is told where it came from."""
    rates = np.zeros(count)
    last = (OVERRIDE if configured.default else NOT_STATED), np.full(1, configured.default or 1.0)
    override = OVERRIDE, np.full(1, configured.override)
    for origin, offered in [override] if configured.override else [*candidates, last]:
        fits = (rates == 0) & (offered >= 1) & (offered <= HIGHEST_SAMPLING)
        if fits.any():
            np.copyto(rates, offered, where=fits)
            export.sampling.update({(rate, origin): records for rate, records in _tallied(rates[fits])})
            if fits.all():
                break
    return rates


def record_rates(
    export: Export,
    known: RateTable,
    place: tuple[DomainKey, int],
    table: Table,
    in_header: Rates,
    configured: Configured,
) -> Rates:
    """`place` is the records' domain and template id."""
    candidates = (RECORD, stated_rates(table)), (HEADER, in_header), (OPTIONS, _from_options(known, *place, table))
    return choose_rates(export, table.count, configured, *candidates)

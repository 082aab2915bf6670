"""What must be remembered about exporters to read their next datagram. Every table is capped."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import BaseModel, Field

from floodline_agent.flows.settings import HIGHEST_SAMPLING
from floodline_agent.flows.templates import Fields, Template

MOST_EXPORTERS = 1024
MOST_DOMAINS = 256
"""For each exporter, as are the next two."""
MOST_TEMPLATES = 1024
MOST_RATES = 4096
MOST_ENTRIES = 500_000
"""Domains, template fields and rates, over all exporters."""

DomainKey = tuple[int, int]
"""The format's version, and the observation domain, source id, engine or sub-agent."""
Scope = Literal["sampler", "interface", "domain"]
RateKey = tuple[DomainKey, Scope, int]

Key = TypeVar("Key")
Value = TypeVar("Value")


def put_capped(table: OrderedDict[Key, Value], key: Key, value: Value, most: int) -> None:
    """Past `most` entries, the one that was put longest ago goes."""
    table[key] = value
    table.move_to_end(key)
    if len(table) > most:
        table.popitem(last=False)


def _cost(template: Template) -> int:
    return 16 + len(template.fields)


@dataclass
class Domain:
    # Added to the exporter's clock, gives the receiver's.
    clock_offset: float = 0.0
    # When the exporter started: by its own clock as its options state it, and by ours as its flows suggest.
    stated_boot: float | None = None
    guessed_boot: float | None = None
    _next_sequence: int | None = None
    _step: float = 1.0
    _missing: float = 0.0

    def set_clock(self, received: float, exported: float) -> None:
        """Export times are whole seconds, so the offset moves only when it is plainly wrong."""
        if abs(received - exported - self.clock_offset) > 2:
            self.clock_offset = received - exported - 0.5

    def count_lost(self, sequence: int, step: int | None) -> float:
        """The change in datagrams lost. `step` is what this datagram adds to the sequence, if that is known."""
        before = max(self._missing, 0)
        if step:
            self._step += (step - self._step) / (1 if self._next_sequence is None else 16)
        if self._next_sequence is not None:
            gap = ((sequence - self._next_sequence + 2**31) % 2**32 - 2**31) / self._step
            # Any other jump is a restart.
            if -8 <= gap <= 100_000:
                self._missing = max(self._missing + gap, -8)
        self._next_sequence = None if step is None else sequence + step
        return max(self._missing, 0) - before


@dataclass
class Exporter:
    domains: OrderedDict[DomainKey, Domain] = field(default_factory=OrderedDict)
    templates: OrderedDict[tuple[DomainKey, int], Template] = field(default_factory=OrderedDict)
    rates: OrderedDict[RateKey, float] = field(default_factory=OrderedDict)
    # Templates known from a look ahead in a file, which the exporter has yet to send.
    foreseen: set[tuple[DomainKey, int]] = field(default_factory=set)

    def domain(self, key: DomainKey) -> Domain:
        if (domain := self.domains.get(key)) is None:
            put_capped(self.domains, key, domain := Domain(), MOST_DOMAINS)
        return domain


class _SavedExporter(BaseModel, defer_build=True):
    templates: list[tuple[DomainKey, int, bool, Fields]]
    rates: list[tuple[RateKey, float]]
    boots: list[tuple[DomainKey, float]]


class _Saved(BaseModel, defer_build=True):
    version: Literal[1] = 1
    exporters: dict[str, _SavedExporter] = Field(max_length=MOST_EXPORTERS)


class Memory:
    def __init__(self, *, keep_first: bool = False) -> None:
        """With `keep_first`, a template or rate stays as it was first stated: that is what earlier data needs."""
        self.exporters: OrderedDict[str, Exporter] = OrderedDict()
        self.changed = False
        self._keep_first = keep_first
        self._added = 0

    def exporter(self, address: str) -> Exporter:
        exporter = self.exporters.get(address) or Exporter()
        put_capped(self.exporters, address, exporter, MOST_EXPORTERS)
        return exporter

    def learn_template(self, exporter: Exporter, key: tuple[DomainKey, int], template: Template) -> None:
        exporter.foreseen.discard(key)
        known = exporter.templates.get(key)
        if known is None or not self._keep_first:
            put_capped(exporter.templates, key, template, MOST_TEMPLATES)
            if known is not template:
                self._grew(_cost(template))

    def learn_rate(self, exporter: Exporter, key: RateKey, rate: float) -> None:
        known = exporter.rates.get(key)
        if 1 <= rate <= HIGHEST_SAMPLING and (known is None or not self._keep_first):
            put_capped(exporter.rates, key, rate, MOST_RATES)
            if known != rate:
                self._grew(1)

    def learn_boot(self, domain: Domain, boot: float) -> None:
        if domain.stated_boot is None or (not self._keep_first and domain.stated_boot != boot):
            domain.stated_boot, self.changed = boot, True

    def knows_a_boot_time(self) -> bool:
        return any(domain.stated_boot for each in self.exporters.values() for domain in each.domains.values())

    def _grew(self, entries: int) -> None:
        self.changed = True
        self._added += entries
        if self._added < MOST_ENTRIES // 10:
            return
        self._added = 0
        sizes = {
            address: len(each.domains) + len(each.rates) + sum(map(_cost, each.templates.values()))
            for address, each in self.exporters.items()
        }
        # The greediest go first, so that one faulty exporter cannot push out the others.
        total = sum(sizes.values())
        for address in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if total <= MOST_ENTRIES:
                break
            total -= sizes[address]
            self.exporters[address].templates.clear()
            self.exporters[address].rates.clear()

    def dump(self) -> bytes:
        exporters = {
            address: _SavedExporter(
                templates=[(*key, each.is_options, each.fields) for key, each in exporter.templates.items()],
                rates=list(exporter.rates.items()),
                boots=[(key, each.stated_boot) for key, each in exporter.domains.items() if each.stated_boot],
            )
            for address, exporter in self.exporters.items()
        }
        return _Saved(exporters=exporters).model_dump_json().encode()

    @classmethod
    def load(cls, saved: bytes, *, foreseen: bool = False) -> "Memory":
        """Raises ValueError or Malformed for anything that `dump` did not write."""
        memory = cls()
        for address, entry in _Saved.model_validate_json(saved).exporters.items():
            exporter = memory.exporter(address)
            for domain, template_id, is_options, fields in entry.templates:
                memory.learn_template(exporter, (domain, template_id), Template(fields, is_options))
            for key, rate in entry.rates:
                memory.learn_rate(exporter, key, rate)
            for domain, boot in entry.boots:
                memory.learn_boot(exporter.domain(domain), boot)
            if foreseen:
                exporter.foreseen = set(exporter.templates)
        memory.changed = False
        return memory

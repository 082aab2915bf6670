"""What must be remembered about exporters to read their next datagram. Every table is capped."""

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.templates import Fields, Template
from floodline_agent.flows.settings import HIGHEST_SAMPLING

MOST_EXPORTERS = 1024
MOST_DOMAINS = 256
"""For each exporter, as are the next three."""
MOST_TEMPLATES = 1024
MOST_RATES = 4096
MOST_SOURCES = 256
MOST_ENTRIES = 500_000
"""Domains, template fields and rates, over all exporters."""
UNKNOWN_STEP = -1
_MOST_SEQUENCES = 4

DomainKey = tuple[int, int]
"""The format's version, and the observation domain, source id, engine or sub-agent."""
Scope = Literal["sampler", "interface", "template", "domain"]
RateKey = tuple[DomainKey, Scope, int]
RateTable = OrderedDict[RateKey, float]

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


def _followed(offset: float, lag: float) -> float:
    return offset if abs(lag - offset) <= 2 else lag - 0.5


@dataclass
class Domain:
    # Added to the exporter's clock, gives the receiver's.
    clock_offset: float = 0.0
    # When the exporter started: by its own clock as its options state it, and by ours as its flows suggest.
    stated_boot: float | None = None
    guessed_boot: float | None = None
    # The next sequence number, or -1 if that is not known.
    _due: int = -1
    _step: float = 1.0
    _missing: float = 0.0
    # The numbers that were due when the sequence last jumped, each with the datagrams that the jump counted as lost.
    _left_behind: OrderedDict[int, float] = field(default_factory=OrderedDict)

    def follow_clock(self, lags: NDArray[np.float64]) -> NDArray[np.float64]:
        """From how long after its export time each message came, to the clock's offset for each.

        Export times are whole seconds, so the offset moves only when it is plainly wrong.
        """
        offsets = np.full(len(lags), self.clock_offset)
        if len(wrong := np.flatnonzero(np.abs(lags - self.clock_offset) > 2)):
            moved = accumulate(lags[wrong[0] :].tolist(), _followed, initial=self.clock_offset)
            offsets[wrong[0] :] = list(moved)[1:]
            self.clock_offset = float(offsets[-1])
        return offsets

    def count_lost(self, sequences: NDArray[np.intp], steps: NDArray[np.intp]) -> float:
        """The change in datagrams lost. `steps` is what each datagram adds to the sequence, or UNKNOWN_STEP."""
        if len(known := steps[steps > 0]):
            self._step += (known.sum() / len(known) - self._step) * (1 - (self._due >= 0) * (15 / 16) ** len(known))
        due = np.append(self._due, np.where(steps == UNKNOWN_STEP, -1, (sequences + steps) % 2**32))
        self._due = int(due[-1])
        jumps = np.flatnonzero((due[:-1] != sequences) & (due[:-1] >= 0))
        return float(sum(map(self._count_jump, due[jumps].tolist(), sequences[jumps].tolist())))

    def _count_jump(self, due: int, sequence: int) -> float:
        gap = ((sequence - due + 2**31) % 2**32 - 2**31) / self._step
        if sequence in self._left_behind:
            # The exporter keeps several sequences, as for options and flows, or one for each of its processes.
            gap = -self._left_behind.pop(sequence)
        elif not -8 <= gap <= 100_000:
            # A restart.
            gap = 0.0
        put_capped(self._left_behind, due, max(gap, 0), _MOST_SEQUENCES)
        before, self._missing = self._missing, max(self._missing + gap, -8)
        return max(self._missing, 0) - max(before, 0)


@dataclass
class Exporter:
    domains: OrderedDict[DomainKey, Domain] = field(default_factory=OrderedDict)
    templates: OrderedDict[tuple[DomainKey, int], Template] = field(default_factory=OrderedDict)
    rates: RateTable = field(default_factory=OrderedDict)
    # Templates known from a look ahead in a file, which the exporter has yet to send.
    foreseen: set[tuple[DomainKey, int]] = field(default_factory=set)
    # For each sFlow source, the samples that it has dropped in all.
    drops: OrderedDict[int, int] = field(default_factory=OrderedDict)
    # When it last reported packets as they left, or else when it was first heard.
    last_egress: float | None = None

    def count_drops(self, source: int, first: int, last: int) -> int:
        """The drops that are new, from the first and last totals in a batch."""
        before = self.drops.get(source, first)
        put_capped(self.drops, source, last, MOST_SOURCES)
        return max(last - before, 0)

    def domain(self, key: DomainKey) -> Domain:
        if (domain := self.domains.get(key)) is None:
            put_capped(self.domains, key, domain := Domain(), MOST_DOMAINS)
        return domain


class _SavedExporter(msgspec.Struct):
    templates: list[tuple[DomainKey, int, bool, Fields]]
    rates: list[tuple[RateKey, float]]
    boots: list[tuple[DomainKey, float]]


class _Saved(msgspec.Struct):
    version: Literal[1]
    exporters: Annotated[dict[str, _SavedExporter], msgspec.Meta(max_length=MOST_EXPORTERS)]


class ExporterCache:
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

    def learn_rates(self, exporter: Exporter, stated: dict[RateKey, float]) -> None:
        known = exporter.rates
        believed = {
            key: rate
            for key, rate in stated.items()
            if 1 <= rate <= HIGHEST_SAMPLING and not (self._keep_first and key in known)
        }
        changed = [key for key, rate in believed.items() if known.get(key) != rate]
        if any(key in known for key in changed):
            # Records that are waiting to be decoded keep the table that was in force when they came.
            exporter.rates = known.copy()
        for key, rate in believed.items():
            put_capped(exporter.rates, key, rate, MOST_RATES)
        if changed:
            self._grew(len(changed))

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
        return msgspec.json.encode(_Saved(1, exporters))

    @classmethod
    def load(cls, saved: bytes, *, foreseen: bool = False) -> "ExporterCache":
        """Raises ValueError or Malformed for anything that `dump` did not write."""
        cache = cls()
        for address, entry in msgspec.json.decode(saved, type=_Saved).exporters.items():
            exporter = cache.exporter(address)
            for domain, template_id, is_options, fields in entry.templates:
                cache.learn_template(exporter, (domain, template_id), Template(fields, is_options))
            cache.learn_rates(exporter, dict(entry.rates))
            for domain, boot in entry.boots:
                cache.learn_boot(exporter.domain(domain), boot)
            if foreseen:
                exporter.foreseen = set(exporter.templates)
        cache.changed = False
        return cache

"""Sorts the data sets of NetFlow v5, v9 and IPFIX by template, and learns the templates and options among them."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.elements import UNUSED, Element
from floodline_agent.flows.decode.exporter_cache import UNKNOWN_STEP, DomainKey, Exporter, ExporterCache, RateTable
from floodline_agent.flows.decode.flow_times import Headers
from floodline_agent.flows.decode.messages import IPFIX, V5_SET, Sets, split
from floodline_agent.flows.decode.payloads import CUT_SHORT, Payloads, alike
from floodline_agent.flows.decode.records import NO_TEMPLATE, Counts, Malformed
from floodline_agent.flows.decode.sampling import learn_options
from floodline_agent.flows.decode.templates import FIRST_DATA_SET, Table, Template, parse_templates
from floodline_agent.packets.decode.frames import Offsets

MOST_TABLES = 1024
"""Of flows, and of options, in one batch. Each costs about a millisecond, however few its records."""
TOO_VARIED = "data set among too many different templates"
OVERRUN = "data set with a record longer than the set"

# By version and set id: whether the set holds options templates.
_TEMPLATE_SETS = {(9, 0): False, (9, 1): True, (IPFIX, 2): False, (IPFIX, 3): True}

_V5_RECORD = Template(
    (
        (Element.SOURCE_V4, 4),
        (Element.DESTINATION_V4, 4),
        (UNUSED, 4),
        (Element.INPUT_INTERFACE, 2),
        (Element.OUTPUT_INTERFACE, 2),
        (Element.PACKETS, 4),
        (Element.OCTETS, 4),
        (Element.START_UPTIME, 4),
        (Element.END_UPTIME, 4),
        (Element.SOURCE_PORT, 2),
        (Element.DESTINATION_PORT, 2),
        (UNUSED, 1),
        (Element.TCP_FLAGS, 1),
        (Element.PROTOCOL, 1),
        (Element.CLASS_OF_SERVICE, 1),
        (UNUSED, 8),
    ),
    is_options=False,
)

_Announcements = dict[tuple[DomainKey, int], list[tuple[int, Template]]]
"""By domain and id: the row of each set that announced a template, and that template."""


@dataclass(frozen=True, slots=True)
class Group:
    """The records that can be decoded together."""

    domain: DomainKey
    template_id: int
    template: Template
    rates: RateTable
    table: Table
    headers: Headers


class NetflowBatch:
    """One exporter's datagrams. Python runs for each template and each set of options, and for no other set."""

    def __init__(self, cache: ExporterCache, exporter: Exporter, payloads: Payloads, counts: Counts) -> None:
        self._cache, self._exporter, self._payloads, self._counts = cache, exporter, payloads, counts
        self._messages, self._sets = split(payloads)
        self._domain_numbers = self._messages.source << 4 | self._messages.version
        # For each message.
        self._records = np.zeros(len(self._domain_numbers), np.intp)
        self._lacks_template = np.zeros(len(self._domain_numbers), np.bool_)
        self._clock_offsets = np.zeros(len(self._domain_numbers))

    def read(self) -> list[Group]:
        sets, payloads, messages = self._sets, self._payloads, self._messages
        announcements = self._announcements()
        is_sound = payloads.is_sound[messages.datagram]
        domains = [(self._domain_of(own[0]), own) for own in _by_key(self._domain_numbers, is_sound)]
        for key, own in domains:
            if key[0] != 5:
                lags = payloads.times[messages.datagram[own]] - messages.exported[own]
                self._clock_offsets[own] = self._exporter.domain(key).follow_clock(lags)
        keys = self._domain_numbers[sets.message] << 17 | sets.id
        places = [*_by_key(keys, is_sound[sets.message] & (sets.id >= FIRST_DATA_SET))]
        parts = [part for own in places for part in self._by_template(own, announcements)]
        self._learn_templates(announcements)
        groups = self._groups(parts, self._learn_options(parts))
        for key, own in domains:
            # NetFlow v9 numbers its messages, and the others their records.
            steps = np.where(self._lacks_template[own], UNKNOWN_STEP, self._records[own])
            steps = np.ones_like(steps) if key[0] == 9 else steps
            self._counts.lost += self._exporter.domain(key).count_lost(messages.sequence[own], steps)
        payloads.account(self._counts)
        return groups

    def _domain_of(self, message: int) -> DomainKey:
        return int(self._messages.version[message]), int(self._messages.source[message])

    def _announcements(self) -> _Announcements:
        """Only a datagram that is whole is fit to learn from."""
        sets, payloads, found = self._sets, self._payloads, []
        latest: dict[tuple[DomainKey, int], Template] = {}
        datagrams = self._messages.datagram[sets.message]
        for row in np.flatnonzero((sets.id <= 3) & payloads.is_sound[datagrams]).tolist():
            domain = self._domain_of(sets.message[row])
            if (is_options := _TEMPLATE_SETS.get((domain[0], int(sets.id[row])))) is None:
                continue
            body = payloads.bytes[sets.start[row] : sets.end[row]]
            try:
                for template_id, fields in parse_templates(body, ipfix=domain[0] == IPFIX, is_options=is_options):
                    known = latest.get(key := (domain, template_id)) or self._exporter.templates.get(key)
                    if known is None or (known.fields, known.is_options) != (fields, is_options):
                        known = latest[key] = Template(fields, is_options)
                    found.append((row, key, known))
            except (Malformed, struct.error) as fault:
                payloads.refuse(datagrams[row : row + 1], str(fault) if isinstance(fault, Malformed) else CUT_SHORT)
        announcements: _Announcements = defaultdict(list)
        for row, key, template in found:
            if payloads.is_sound[datagrams[row]]:
                announcements[key].append((row, template))
        return announcements

    def _by_template(self, rows: Offsets, announcements: _Announcements) -> Iterator[tuple[Template, Offsets]]:
        """Takes the data sets of one domain and id, whose template may change among them."""
        sets, counts = self._sets, self._counts
        key = self._domain_of(sets.message[rows[0]]), int(sets.id[rows[0]])
        template = _V5_RECORD if key[1] == V5_SET else self._exporter.templates.get(key)
        announced = announcements.get(key, [])
        early = int(rows.searchsorted(announced[0][0])) if announced else len(rows)
        if template is None:
            # A template also serves the sets before it in its own message.
            unread = int(sets.message[rows].searchsorted(sets.message[announced[0][0]])) if announced else len(rows)
            counts.early_sets += early - unread
            if unread:
                counts.skipped[NO_TEMPLATE] += unread
                self._lacks_template[sets.message[rows[:unread]]] = True
            if not announced:
                return
            rows, template = rows[unread:], announced[0][1]
        elif key in self._exporter.foreseen:
            counts.early_sets += early
        for row, following in announced:
            if following is not template:
                yield template, rows[: (cut := rows.searchsorted(row))]
                rows, template = rows[cut:], following
        yield template, rows

    def _learn_templates(self, announcements: _Announcements) -> None:
        for key, announced in announcements.items():
            for _, template in announced:
                self._counts.redefined += self._exporter.templates.get(key, template) is not template
                self._cache.learn_template(self._exporter, key, template)

    def _learn_options(self, parts: list[tuple[Template, Offsets]]) -> dict[int, RateTable]:
        """The tables of rates, each by the first message that it holds for."""
        sets, exporter, rates = self._sets, self._exporter, {0: self._exporter.rates}
        options = [
            (int(own[0]), template, own)
            for template, rows in parts
            if template.is_options
            for own in (rows[some] for some in alike(sets.message[rows]))
        ]
        for number, (first, template, own) in enumerate(sorted(options, key=lambda option: option[0])):
            table, _ = self._table(template, own)
            # Options are sent again and again, so those past the limit are no loss.
            if table.count and number < MOST_TABLES:
                before, message = exporter.rates, int(sets.message[first])
                learn_options(self._cache, exporter, self._domain_of(message), table)
                if exporter.rates is not before:
                    rates[message] = exporter.rates
        return rates

    def _groups(self, parts: list[tuple[Template, Offsets]], rates: dict[int, RateTable]) -> list[Group]:
        sets, messages, tables = self._sets, self._messages, list(rates.values())
        groups: list[Group] = []
        turn = np.array(list(rates)).searchsorted(sets.message, side="right") - 1
        found = [
            (template, rows[own]) for template, rows in parts if not template.is_options for own in alike(turn[rows])
        ]
        for template, rows in sorted(found, key=lambda part: int(part[1][0])):
            if len(groups) >= MOST_TABLES:
                self._counts.skipped[TOO_VARIED] += len(rows)
                self._lacks_template[sets.message[rows]] = True
                continue
            table, counts = self._table(template, rows)
            if table.count:
                own = sets.message[rows]
                received, clock = self._payloads.times[messages.datagram[own]], self._clock_offsets[own]
                by_set = received, messages.exported[own], clock, messages.uptime[own], messages.sampling[own]
                headers = Headers(*np.repeat(np.array(by_set), counts, axis=1))
                domain, template_id = self._domain_of(own[0]), int(sets.id[rows[0]])
                groups.append(Group(domain, template_id, template, tables[turn[rows[0]]], table, headers))
        return groups

    def _table(self, template: Template, rows: Offsets) -> tuple[Table, Offsets]:
        """The records of these sets, and how many each has."""
        sets = Sets(*(column[rows] for column in self._sets))
        starts, counts, overrun = template.find_records(self._payloads.bytes, sets.start, sets.end)
        if overrun:
            self._counts.skipped[OVERRUN] += overrun
        np.add.at(self._records, sets.message, counts)
        return Table(template, self._payloads.bytes, starts), counts


def _by_key(keys: Offsets, wanted: NDArray[np.bool_]) -> Iterator[Offsets]:
    rows = np.flatnonzero(wanted)
    return (rows[own] for own in alike(keys[rows]))

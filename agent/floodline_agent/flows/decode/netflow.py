"""Splits NetFlow v5, v9 and IPFIX messages into their data sets, and learns their templates and options."""

import struct
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from floodline_agent.flows.decode.elements import UNUSED, Element
from floodline_agent.flows.decode.exporter_cache import DomainKey, Exporter, ExporterCache, RateTable
from floodline_agent.flows.decode.flow_times import Headers
from floodline_agent.flows.decode.records import NO_TEMPLATE, Counts, Malformed
from floodline_agent.flows.decode.sampling import learn_options
from floodline_agent.flows.decode.templates import FIRST_DATA_SET, DataSet, Table, Template, parse_templates

IPFIX = 10
NO_UPTIME = -1
MOST_TABLES = 1024
"""Of flows, and of options, in one batch. Each costs about a millisecond, however few its records."""
TOO_VARIED = "data set among too many different templates"

_V5_HEADER = struct.Struct(">2xHII4xIHH")
_V9_HEADER = struct.Struct(">4xIIII")
_IPFIX_HEADER = struct.Struct(">2xHIII")
_SET_HEADER = struct.Struct(">HH")
# By version and set id: whether the set holds options templates.
_TEMPLATE_SETS = {(9, 0): False, (9, 1): True, (IPFIX, 2): False, (IPFIX, 3): True}

_V5_RECORD = Template(
    (
        (Element.SOURCE_V4, 4),
        (Element.DESTINATION_V4, 4),
        (UNUSED, 4),
        (Element.INPUT_INTERFACE, 2),
        (UNUSED, 2),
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

_Header = tuple[float, float, float, float, float]
"""One message's row of Headers."""
_Found = tuple[int, Template, DataSet]
"""A data set with its template's id and its template."""


@dataclass(slots=True)
class Group:
    """The data sets that can be decoded together."""

    domain: DomainKey
    template_id: int
    template: Template
    rates: RateTable
    data_sets: list[DataSet] = field(default_factory=list)
    header_fields: list[float] = field(default_factory=list)

    def read(self) -> tuple[Table, Headers]:
        by_set = np.array(self.header_fields, np.float64).reshape(len(self.data_sets), -1).T
        headers = Headers(*np.repeat(by_set, [count for count, _, _ in self.data_sets], axis=1))
        return Table(self.template, self.data_sets), headers


def export_time(message: bytes) -> float:
    return float(int.from_bytes(message[4:8] if message[1] == IPFIX else message[8:12]))


def _v5_rate(field: int) -> int:
    """The top two bits are the mode. No mode has both, so there the exporter uses all 16 for the rate."""
    return field if field >> 14 == 3 else field & 0x3FFF


class NetflowBatch:
    """One exporter's datagrams, sorted into groups."""

    def __init__(self, cache: ExporterCache, exporter: Exporter, counts: Counts) -> None:
        self._cache, self._exporter, self._counts = cache, exporter, counts
        self.groups: dict[tuple[DomainKey, Template, int], Group] = {}
        self._options_tables = 0

    def add(self, received: float, data: bytes) -> None:
        """Raises Malformed, or struct.error for what is cut off."""
        messages, at, magic = [], 0, data[:2]
        # A saved payload may hold several messages, end to end.
        while data.startswith(magic, at):
            at, domain, header, found = (self._read_v5 if data[1] == 5 else self._read_templated)(received, data, at)
            messages.append((domain, header, found))
        rates = self._exporter.rates
        for domain, header, found in messages:
            for template_id, template, data_set in found:
                if template.is_options or not data_set[0]:
                    continue
                if (group := self.groups.get(key := (domain, template, id(rates)))) is None:
                    if len(self.groups) >= MOST_TABLES:
                        self._counts.skipped[TOO_VARIED] += 1
                        continue
                    group = self.groups[key] = Group(domain, template_id, template, rates)
                group.data_sets.append(data_set)
                group.header_fields += header

    def _read_v5(self, received: float, data: bytes, at: int) -> tuple[int, DomainKey, _Header, list[_Found]]:
        count, uptime, exported, sequence, engine, sampling = _V5_HEADER.unpack_from(data, at)
        start = at + _V5_HEADER.size
        if (end := start + count * _V5_RECORD.size) > len(data):
            raise Malformed("fewer records than the header says")
        self._counts.lost += self._exporter.domain((5, engine)).count_lost(sequence, count)
        header = received, exported, 0.0, uptime, _v5_rate(sampling)
        return end, (5, engine), header, [(0, _V5_RECORD, (count, data[start:end], []))]

    def _read_templated(self, received: float, data: bytes, at: int) -> tuple[int, DomainKey, _Header, list[_Found]]:
        if (version := data[1]) == IPFIX:
            length, exported, sequence, source = _IPFIX_HEADER.unpack_from(data, at)
            uptime, start, end = NO_UPTIME, at + _IPFIX_HEADER.size, at + length
            if not start <= end <= len(data):
                raise Malformed("message length does not fit the datagram")
        else:
            uptime, exported, sequence, source = _V9_HEADER.unpack_from(data, at)
            start, end = at + _V9_HEADER.size, len(data)
        key = version, source
        end, found, records = self._read_sets(key, data, start, end)
        domain = self._exporter.domain(key)
        domain.set_clock(received, exported)
        self._counts.lost += domain.count_lost(sequence, records if version == IPFIX else 1)
        return end, key, (received, exported, domain.clock_offset, uptime, 0), found

    def _read_sets(self, domain: DomainKey, data: bytes, at: int, end: int) -> tuple[int, list[_Found], int | None]:
        """Where the message ends, its data sets, and their count of records unless a template is missing."""
        exporter, counts = self._exporter, self._counts
        announced: dict[int, Template] = {}
        bodies: list[tuple[int, Template | None, bytes]] = []
        while end - at >= 4:
            set_id, length = _SET_HEADER.unpack_from(data, at)
            if set_id == domain[0] == 9:
                # No set has this id: it is the next message's version.
                end = at
                break
            if length < 4 or at + length > end:
                if any(data[at:end]):
                    raise Malformed("set length does not fit the message")
                break
            body, at = data[at + 4 : at + length], at + length
            if set_id < FIRST_DATA_SET:
                announced |= self._templates_in(domain, set_id, body)
                continue
            bodies.append((set_id, announced.get(set_id) or exporter.templates.get((domain, set_id)), body))
            if exporter.foreseen and set_id not in announced and (domain, set_id) in exporter.foreseen:
                counts.early_sets += 1

        found, records, has_options = [], 0, False
        for set_id, template, body in bodies:
            if template is None and (template := announced.get(set_id)):
                counts.early_sets += 1
            if template:
                found.append((set_id, template, data_set := template.cut(body)))
                records += data_set[0]
                has_options |= template.is_options
        # Only now is the message known to be whole, and fit to learn from.
        if announced or has_options:
            self._learn(domain, announced, found)
        if missing := len(bodies) - len(found):
            counts.skipped[NO_TEMPLATE] += missing
        return end, found, None if missing else records

    def _templates_in(self, domain: DomainKey, set_id: int, body: bytes) -> dict[int, Template]:
        if (is_options := _TEMPLATE_SETS.get((domain[0], set_id))) is None:
            return {}
        templates = {}
        for template_id, fields in parse_templates(body, ipfix=domain[0] == IPFIX, is_options=is_options):
            known = self._exporter.templates.get((domain, template_id))
            if known is None or (known.fields, known.is_options) != (fields, is_options):
                known = Template(fields, is_options)
            templates[template_id] = known
        return templates

    def _learn(self, domain: DomainKey, announced: dict[int, Template], found: list[_Found]) -> None:
        for template_id, template in announced.items():
            self._counts.redefined += self._exporter.templates.get((domain, template_id), template) is not template
            self._cache.learn_template(self._exporter, (domain, template_id), template)
        options: dict[Template, list[DataSet]] = {}
        for _, template, data_set in found:
            if template.is_options and data_set[0]:
                options.setdefault(template, []).append(data_set)
        # Options are sent again and again, so those past the limit are no loss.
        for template, data_sets in islice(options.items(), MOST_TABLES - self._options_tables):
            self._options_tables += 1
            learn_options(self._cache, self._exporter, domain, Table(template, data_sets))

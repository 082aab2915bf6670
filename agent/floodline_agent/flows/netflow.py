"""Splits NetFlow v5, v9 and IPFIX messages into their data sets, and learns their templates and options."""

import struct
from typing import NamedTuple

from floodline_agent.flows.elements import UNUSED, Element
from floodline_agent.flows.memory import DomainKey, Exporter, Memory
from floodline_agent.flows.records import NO_TEMPLATE, Counts, Malformed
from floodline_agent.flows.sampling import learn_options
from floodline_agent.flows.templates import FIRST_DATA_SET, Table, Template, parse_templates

IPFIX = 10
NO_UPTIME = -1

_V5_HEADER = struct.Struct(">2xHIIIIHH")
_V9_HEADER = struct.Struct(">4xIIII")
_IPFIX_HEADER = struct.Struct(">2xHIII")
_SET_HEADER = struct.Struct(">HH")
# By version and set id: whether the set holds options templates.
_TEMPLATE_SETS = {(9, 0): False, (9, 1): True, (IPFIX, 2): False, (IPFIX, 3): True}

_V5_RECORD = Template(
    (
        (Element.SOURCE_V4, 4),
        (Element.DESTINATION_V4, 4),
        (UNUSED, 8),
        (Element.PACKETS, 4),
        (Element.OCTETS, 4),
        (Element.START_UPTIME, 4),
        (Element.END_UPTIME, 4),
        (Element.SOURCE_PORT, 2),
        (Element.DESTINATION_PORT, 2),
        (UNUSED, 1),
        (Element.TCP_FLAGS, 1),
        (Element.PROTOCOL, 1),
        (UNUSED, 9),
    ),
    is_options=False,
)


class Header(NamedTuple):
    received: float
    # By the exporter's clock.
    exported: float
    clock_offset: float
    uptime: int
    sampling: int


class DataSet(NamedTuple):
    domain: DomainKey
    template: Template
    header: Header
    records: int
    fixed: bytes
    sections: list[bytes]


def export_time(message: bytes) -> float:
    return float(int.from_bytes(message[4:8] if message[1] == IPFIX else message[8:12]))


def split_datagram(memory: Memory, exporter: Exporter, counts: Counts, received: float, data: bytes) -> list[DataSet]:
    """The data sets of flow records. Raises Malformed, or struct.error for what is cut off."""
    version, found, at = data[1], [], 0
    # A saved payload may hold several messages, end to end.
    while data[at : at + 2] == data[:2]:
        if version == 5:
            count, uptime, exported, _, sequence, engine, sampling = _V5_HEADER.unpack_from(data, at)
            start, at = at + _V5_HEADER.size, at + _V5_HEADER.size + count * _V5_RECORD.size
            if at > len(data):
                raise Malformed("fewer records than the header says")
            counts.lost += exporter.domain((5, engine)).count_lost(sequence, count)
            header = Header(received, exported, 0.0, uptime, sampling & 0x3FFF)
            found.append(DataSet((5, engine), _V5_RECORD, header, count, data[start:at], []))
            continue
        if version == 9:
            uptime, exported, sequence, source = _V9_HEADER.unpack_from(data)
            start, at = _V9_HEADER.size, len(data)
        else:
            length, exported, sequence, source = _IPFIX_HEADER.unpack_from(data, at)
            uptime, start, at = NO_UPTIME, at + _IPFIX_HEADER.size, at + length
            if not start <= at <= len(data):
                raise Malformed("message length does not fit the datagram")
        key = (version, source)
        domain = exporter.domain(key)
        domain.set_clock(received, exported)
        header = Header(received, exported, domain.clock_offset, uptime, 0)
        data_sets, records = _read_message(memory, exporter, counts, key, header, _sets(data, start, at))
        counts.lost += domain.count_lost(sequence, 1 if version == 9 else records)
        found += data_sets
    return found


def _sets(data: bytes, at: int, end: int) -> list[tuple[int, bytes]]:
    sets = []
    while end - at >= _SET_HEADER.size:
        set_id, length = _SET_HEADER.unpack_from(data, at)
        if not length and not any(data[at:end]):
            break
        if length < _SET_HEADER.size or at + length > end:
            raise Malformed("set length does not fit the message")
        sets.append((set_id, data[at + _SET_HEADER.size : at + length]))
        at += length
    return sets


def _read_message(
    memory: Memory, exporter: Exporter, counts: Counts, domain: DomainKey, header: Header, sets: list[tuple[int, bytes]]
) -> tuple[list[DataSet], int | None]:
    """Also gives the count of data records, options included, unless a template is missing."""
    announced: dict[int, Template] = {}
    bodies: list[tuple[int, Template | None, bytes]] = []
    for set_id, body in sets:
        if set_id >= FIRST_DATA_SET:
            bodies.append((set_id, announced.get(set_id) or exporter.templates.get((domain, set_id)), body))
            counts.early_sets += set_id not in announced and (domain, set_id) in exporter.foreseen
        elif (is_options := _TEMPLATE_SETS.get((domain[0], set_id))) is not None:
            for template_id, fields in parse_templates(body, ipfix=domain[0] == IPFIX, is_options=is_options):
                known = exporter.templates.get((domain, template_id))
                if known is None or (known.fields, known.is_options) != (fields, is_options):
                    known = Template(fields, is_options)
                announced[template_id] = known

    data_sets = []
    for set_id, template, body in bodies:
        counts.early_sets += template is None and set_id in announced
        if template := template or announced.get(set_id):
            data_sets.append(DataSet(domain, template, header, *template.cut(body)))

    # Only now is the message known to be whole, and fit to learn from.
    for template_id, template in announced.items():
        memory.learn_template(exporter, (domain, template_id), template)
    options: dict[Template, list[DataSet]] = {}
    for each in data_sets:
        if each.template.is_options and each.records:
            options.setdefault(each.template, []).append(each)
    for group in options.values():
        learn_options(memory, exporter, domain, table_of(group))
    if missing := len(bodies) - len(data_sets):
        counts.skipped[NO_TEMPLATE] += missing
    records = None if missing else sum(each.records for each in data_sets)
    return [each for each in data_sets if not each.template.is_options], records


def table_of(data_sets: list[DataSet]) -> Table:
    """All must have one template."""
    count = sum(each.records for each in data_sets)
    return Table(data_sets[0].template, count, b"".join([each.fixed for each in data_sets]))

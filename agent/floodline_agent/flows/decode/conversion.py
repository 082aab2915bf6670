"""From the records of one template to flows."""

import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.elements import Element
from floodline_agent.flows.decode.exporter_cache import Domain
from floodline_agent.flows.decode.flow_times import START_ELEMENTS, Headers, flow_times, widened_start
from floodline_agent.flows.decode.records import FLOW, Counts, Flows, flow_keys, join_flows, no_flows, turned
from floodline_agent.flows.decode.templates import Table
from floodline_agent.flows.timing.continuations import Continuations, new_part
from floodline_agent.packets.columns import IPV4_MAPPED, LATER_FRAGMENT, address_hash, is_ipv4
from floodline_common.inputs import Repeat
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP

_PUSH = 0x08
ETHERNET_HEADER = 14
_MOST_PACKETS = 2.0**40
_FLOW_DELETED = 2
# A lighter flow is not worth remembering, as it matters little where its packets are put.
_FEWEST_REMEMBERED = 4

# In order of preference. Where both are sent, makers differ on what the "post" counters mean.
_PACKETS = (
    *(Element.PACKETS, Element.INITIATOR_PACKETS, Element.TOTAL_PACKETS),
    *(Element.POST_PACKETS, Element.POST_TOTAL_PACKETS, Element.LAYER2_FRAMES),
)
_OCTETS = (
    *(Element.OCTETS, Element.INITIATOR_OCTETS, Element.TOTAL_OCTETS),
    *(Element.POST_OCTETS, Element.POST_TOTAL_OCTETS, Element.LAYER2_OCTETS),
)
_REVERSE_PACKETS = (Element.REVERSE_PACKETS, Element.RESPONDER_PACKETS, Element.REVERSE_TOTAL_PACKETS)
_REVERSE_OCTETS = (Element.REVERSE_OCTETS, Element.RESPONDER_OCTETS, Element.REVERSE_TOTAL_OCTETS)
_SOURCE_PORTS = (Element.SOURCE_PORT, Element.TCP_SOURCE_PORT, Element.UDP_SOURCE_PORT)
_DESTINATION_PORTS = (Element.DESTINATION_PORT, Element.TCP_DESTINATION_PORT, Element.UDP_DESTINATION_PORT)
_TRANSPORT_HEADERS = np.zeros(256, np.uint8)
_TRANSPORT_HEADERS[[TCP, UDP, ICMP, ICMPV6]] = 32, 8, 8, 8

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]


class Origin(NamedTuple):
    """Where a table's records come from, and what is remembered of it."""

    name: str
    domain: Domain
    continuations: Continuations


def _set_addresses(flows: Flows, table: Table) -> None:
    src_v4, dst_v4 = table.column(Element.SOURCE_V4), table.column(Element.DESTINATION_V4)
    if not table.has(Element.DESTINATION_V6):
        flows["src_lo"], flows["dst_lo"] = src_v4 | IPV4_MAPPED, dst_v4 | IPV4_MAPPED
        return
    (src_hi, src_lo), (dst_hi, dst_lo) = table.halves(Element.SOURCE_V6), table.halves(Element.DESTINATION_V6)
    # Some templates hold both families, and leave the one that a record does not use at 0.
    v4 = (dst_v4 != 0) | ((dst_hi | dst_lo) == 0)
    flows["src_hi"], flows["src_lo"] = np.where(v4, 0, src_hi), np.where(v4, src_v4 | IPV4_MAPPED, src_lo)
    flows["dst_hi"], flows["dst_lo"] = np.where(v4, 0, dst_hi), np.where(v4, dst_v4 | IPV4_MAPPED, dst_lo)


def _set_transport(flows: Flows, table: Table) -> None:
    flows["protocol"] = protocol = table.column(Element.PROTOCOL)
    flows["tcp_flags"] = flags = table.column(Element.TCP_FLAGS) * (protocol == TCP)
    source, destination = table.column(*_SOURCE_PORTS), table.column(*_DESTINATION_PORTS)
    if (icmp := (protocol == ICMP) | (protocol == ICMPV6)).any():
        apart = table.column(Element.ICMP_TYPE, Element.ICMP6_TYPE) << 8
        apart |= table.column(Element.ICMP_CODE, Element.ICMP6_CODE)
        joined = table.column(Element.ICMP_TYPE_CODE, Element.ICMP6_TYPE_CODE, Element.DESTINATION_PORT)
        type_code = np.where(apart, apart, joined)
        source, destination = np.where(icmp, type_code >> 8, source), np.where(icmp, type_code & 0xFF, destination)
    flows["src_port"], flows["dst_port"] = source, destination
    later = table.column(Element.FRAGMENT_OFFSET) != 0
    if table.has(*_SOURCE_PORTS):
        # Exporters give a fragment that has no transport header the ports 0 and 0.
        later |= ((protocol == UDP) | (protocol == TCP)) & ((source | destination | flags) == 0)
    if later.any():
        flows["fragment"] = later * LATER_FRAGMENT


def _network_header(flows: Flows) -> NDArray[np.uint8]:
    return 40 - is_ipv4(flows["dst_hi"], flows["dst_lo"]) * np.uint8(20)


def set_sizes(flows: Flows, mean_length: Floats) -> None:
    """The payload is an estimate, as a flow record does not tell the size of its headers."""
    protocol, network = flows["protocol"].copy(), _network_header(flows)
    flows["length"] = length = np.minimum(np.maximum(np.rint(mean_length), network), 0xFFFF).astype(np.int32)
    # TCP without a push is taken to carry only options, as far as options can explain its length.
    only_options = (flows["tcp_flags"] & _PUSH == 0) & (length - network <= 44)
    transport = _TRANSPORT_HEADERS.take(protocol) + (only_options & (protocol == TCP)) * np.uint8(12)
    flows["payload"] = np.maximum(length - network - transport * (flows["fragment"] != LATER_FRAGMENT), 0)


def _reversed(flows: Flows, table: Table) -> Flows:
    back = turned(flows)
    if table.has(Element.REVERSE_TCP_FLAGS):
        back["tcp_flags"] = table.column(Element.REVERSE_TCP_FLAGS)
    return back


def _stated_counts(table: Table) -> tuple[Floats, Floats]:
    """Packets and bytes, followed by those of the other direction if it has any.

    Only the first counter that the template has is read: where a delta is 0, a running total must not stand in for it.
    """
    kinds = _PACKETS, _OCTETS, _REVERSE_PACKETS, _REVERSE_OCTETS
    packets, octets, packets_back, octets_back = (table.floats(table.first_of(*elements)) for elements in kinds)
    if packets_back.any() or octets_back.any():
        return np.r_[packets, packets_back], np.r_[octets, octets_back]
    return packets, octets


def _ip_octets(flows: Flows, table: Table, packets: Floats, octets: Floats) -> Floats:
    counter = table.first_of(*_OCTETS)
    if counter == Element.INITIATOR_OCTETS:
        # These count the transport's payload alone.
        return octets + packets * (_network_header(flows) + np.where(flows["protocol"] == TCP, 20, 8))
    return octets - packets * ETHERNET_HEADER if counter == Element.LAYER2_OCTETS else octets


def _keep_what_is_new(flows: Flows, octets: Floats, table: Table, origin: Origin) -> None:
    """Changes, in place, the records that go on from an earlier one with the same start."""
    if not table.has(*START_ELEMENTS):
        return
    totals = table.first_of(*_PACKETS) in (Element.TOTAL_PACKETS, Element.POST_TOTAL_PACKETS)
    events = table.first_of(*_PACKETS) == Element.INITIATOR_PACKETS and table.has(Element.FIREWALL_EVENT)
    heavy = (flows["packets"] >= _FEWEST_REMEMBERED) & (flows["end"] - flows["start"] >= 1)
    if not len(rows := np.flatnonzero(flows["packets"] > 0 if totals or events else heavy)):
        return
    some, records = flows.take(rows), rows % table.count
    keys = flow_keys(some) + np.uint64(zlib.crc32(origin.name.encode()))
    for elements in (START_ELEMENTS, [Element.INPUT_INTERFACE], [Element.DIRECTION], [Element.CLASS_OF_SERVICE]):
        keys = address_hash(keys, table.column(*elements)[records])
    stated = some["end"], some["packets"], octets[rows]
    before = origin.continuations.previous(keys, *stated)
    flows["start"][rows], flows["packets"][rows], octets[rows] = new_part(before, some["start"], *stated, totals=totals)
    if events:
        # Cisco's ASA sends a flow's last update, and at the same moment a teardown that counts those packets again.
        deleted = table.column(Element.FIREWALL_EVENT)[records] == _FLOW_DELETED
        flows["packets"][rows[deleted & (np.abs(some["end"] - before[0]) < 1)]] = 0


def are_believable(packets: Floats, octets: Floats) -> NDArray[np.bool_]:
    return (packets > 0) & (packets < _MOST_PACKETS) & (octets > 0) & (octets <= packets * 0xFFFF)


def _records_with(directions: NDArray[np.bool_], table: Table) -> int:
    return int(np.count_nonzero(directions.reshape(-1, table.count).any(axis=0)))


def to_flows(table: Table, headers: Headers, origin: Origin, rates: Floats, counts: Counts) -> tuple[Flows, Rows]:
    """The flows, and the record that each is from. A two-way record's second flow has its number plus `table.count`."""
    packets, octets = _stated_counts(table)
    counts.packets += int(packets.sum())
    counts.octets += int(octets.sum())
    if not table.has(Element.DESTINATION_V4, Element.DESTINATION_V6):
        counts.skipped["record without IP addresses"] += table.count
        return no_flows(), np.arange(0)
    if not table.has(Element.PROTOCOL):
        counts.skipped["record without a protocol"] += table.count
        return no_flows(), np.arange(0)

    flows = np.zeros(table.count, FLOW)
    flows["start"], flows["end"] = flow_times(
        table, headers, origin.domain, packets.reshape(-1, table.count).max(axis=0)
    )
    flows["received"], flows["sampling"] = headers.received, rates
    _set_addresses(flows, table)
    _set_transport(flows, table)
    if len(packets) > table.count:
        flows = join_flows((flows, _reversed(flows, table)))
    octets = _ip_octets(flows, table, packets, octets)
    believable = are_believable(packets, octets)
    flows["packets"] = packets * believable
    _keep_what_is_new(flows, octets, table, origin)
    packets = flows["packets"].copy()
    flows["start"] = widened_start(flows["start"], flows["end"], packets)
    set_sizes(flows, octets / np.maximum(packets, 1))
    if (new := packets > 0).all():
        return flows, np.arange(len(flows))
    counted, used = _records_with(believable, table), _records_with(new, table)
    counts.skipped += Counter(
        {
            "record without packet and byte counts": table.count - counted,
            Repeat("record that repeats an earlier one"): counted - used,
        }
    )
    return flows.compress(new), np.flatnonzero(new)

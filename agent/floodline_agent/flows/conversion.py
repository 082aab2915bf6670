"""From the records of one template to flows."""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.elements import Element
from floodline_agent.flows.flow_times import Headers, flow_times
from floodline_agent.flows.memory import Domain
from floodline_agent.flows.records import FLOW, Counts, Flows, no_flows
from floodline_agent.flows.templates import Table
from floodline_agent.packets.columns import IPV4_MAPPED, LATER_FRAGMENT, is_ipv4

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
_PUSH = 0x08
_ETHERNET_HEADER = 14
_MOST_PACKETS = 2.0**40

# In order of preference. Where both are sent, the "post" counters repeat the first ones.
_PACKETS = (Element.PACKETS, Element.INITIATOR_PACKETS, Element.TOTAL_PACKETS, Element.POST_PACKETS)
_OCTETS = (Element.OCTETS, Element.INITIATOR_OCTETS, Element.TOTAL_OCTETS, Element.POST_OCTETS, Element.LAYER2_OCTETS)
_REVERSE_PACKETS = (Element.REVERSE_PACKETS, Element.RESPONDER_PACKETS, Element.REVERSE_TOTAL_PACKETS)
_REVERSE_OCTETS = (Element.REVERSE_OCTETS, Element.RESPONDER_OCTETS, Element.REVERSE_TOTAL_OCTETS)
_SOURCE_PORTS = (Element.SOURCE_PORT, Element.TCP_SOURCE_PORT, Element.UDP_SOURCE_PORT)
_DESTINATION_PORTS = (Element.DESTINATION_PORT, Element.TCP_DESTINATION_PORT, Element.UDP_DESTINATION_PORT)

Floats = NDArray[np.float64]


def _counter(table: Table, elements: tuple[Element, ...]) -> Floats:
    """Only the first that the template has: where a delta is 0, a running total must not stand in for it."""
    return table.floats(*[element for element in elements if table.has(element)][:1])


def _set_addresses(flows: Flows, table: Table) -> None:
    src_v4, dst_v4 = table.column(Element.SOURCE_V4), table.column(Element.DESTINATION_V4)
    (src_hi, src_lo), (dst_hi, dst_lo) = table.halves(Element.SOURCE_V6), table.halves(Element.DESTINATION_V6)
    # Some templates hold both families, and leave the one that a record does not use at 0.
    v4 = (dst_v4 != 0) | ((dst_hi | dst_lo) == 0)
    flows["src_hi"], flows["src_lo"] = np.where(v4, 0, src_hi), np.where(v4, src_v4 | IPV4_MAPPED, src_lo)
    flows["dst_hi"], flows["dst_lo"] = np.where(v4, 0, dst_hi), np.where(v4, dst_v4 | IPV4_MAPPED, dst_lo)


def _set_transport(flows: Flows, table: Table) -> None:
    flows["protocol"] = protocol = table.column(Element.PROTOCOL)
    flows["tcp_flags"] = flags = table.column(Element.TCP_FLAGS) * (protocol == TCP)
    source, destination = table.column(*_SOURCE_PORTS), table.column(*_DESTINATION_PORTS)
    if (icmp := (protocol == ICMP) | (protocol == ICMP6)).any():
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
    flows["fragment"] = later * LATER_FRAGMENT


def set_sizes(flows: Flows, mean_length: Floats) -> None:
    """The payload is an estimate, as a flow record does not tell the size of its headers."""
    protocol, network = flows["protocol"], np.where(is_ipv4(flows["dst_hi"], flows["dst_lo"]), 20, 40)
    flows["length"] = length = np.clip(np.rint(mean_length), network, 0xFFFF)
    # TCP without a push is taken to carry only options, as far as options can explain its length.
    only_options = (flows["tcp_flags"] & _PUSH == 0) & (length - network <= 44)
    transport = np.where(protocol == TCP, np.where(only_options, 44, 32), 8 * np.isin(protocol, (UDP, ICMP, ICMP6)))
    flows["payload"] = np.maximum(length - network - transport * (flows["fragment"] != LATER_FRAGMENT), 0)


def _reversed(flows: Flows, table: Table) -> Flows:
    back = flows.copy()
    for one, other in (("src_hi", "dst_hi"), ("src_lo", "dst_lo"), ("src_port", "dst_port")):
        back[one], back[other] = flows[other], flows[one]
    icmp = np.isin(flows["protocol"], (ICMP, ICMP6))
    back["src_port"][icmp] = back["dst_port"][icmp] = 0
    if table.has(Element.REVERSE_TCP_FLAGS):
        back["tcp_flags"] = table.column(Element.REVERSE_TCP_FLAGS)
    return back


def _believable(packets: Floats, octets: Floats) -> NDArray[np.bool_]:
    return (packets > 0) & (packets < _MOST_PACKETS) & (octets > 0) & (octets <= packets * 0xFFFF)


def to_flows(table: Table, headers: Headers, domain: Domain, rates: Floats, counts: Counts) -> Flows:
    """A two-way record gives two flows."""
    packets, octets = _counter(table, _PACKETS), _counter(table, _OCTETS)
    packets_back, octets_back = _counter(table, _REVERSE_PACKETS), _counter(table, _REVERSE_OCTETS)
    counts.packets += int(packets.sum() + packets_back.sum())
    counts.octets += int(octets.sum() + octets_back.sum())
    if not table.has(Element.DESTINATION_V4, Element.DESTINATION_V6):
        counts.skipped["record without IP addresses"] += table.count
        return no_flows()
    if not table.has(*_OCTETS[:-1]):
        octets = octets - packets * _ETHERNET_HEADER

    flows = np.zeros(table.count, FLOW)
    flows["start"], flows["end"] = flow_times(table, headers, domain, packets)
    flows["received"], flows["sampling"] = headers.received, rates
    _set_addresses(flows, table)
    _set_transport(flows, table)
    usable, usable_back = _believable(packets, octets), _believable(packets_back, octets_back)
    if unusable := int(np.count_nonzero(~usable & ~usable_back)):
        counts.skipped["record without packet and byte counts"] += unusable
    if usable_back.any():
        flows = np.concatenate((flows, _reversed(flows, table)))
        packets, octets, usable = np.r_[packets, packets_back], np.r_[octets, octets_back], np.r_[usable, usable_back]
    flows["packets"] = packets
    set_sizes(flows, octets / np.maximum(packets, 1))
    return flows if usable.all() else flows[usable]

"""Exporters that report a packet as it enters, as it leaves, or both."""

import struct
from ipaddress import ip_address

import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.exporter_cache import ExporterCache
from floodline_agent.flows.settings import FlowSettings
from support.flows import (
    FIVE_TUPLE,
    FRAME,
    NOW,
    ROUTER,
    TARGET,
    VARIABLE,
    data,
    decode,
    ipfix,
    message,
    raw_header,
    sflow,
    template,
)

INGRESS, EGRESS = 0, 1
WAN, LAN, OTHER_WAN = 1, 2, 3
# Input and output interface, and direction.
PLACE = ((10, 4), (14, 4), (61, 1))
FIELDS = (*FIVE_TUPLE, *PLACE)


def record(direction, path=(WAN, LAN), source="198.18.0.1", target=TARGET, packets=100):
    return source, target, 17, 4000, 80, 0, packets, packets * 100, *path, direction


def counted(*batches, step=1):
    """Each batch is a datagram, or the records of one."""
    decoder, total = FlowDecoder(FlowSettings()), 0
    for number, batch in enumerate(batches):
        payload = batch if isinstance(batch, bytes) else message(FIELDS, *batch)
        (export,) = decoder.decode([(NOW + number * step, ROUTER, payload)])
        total += (export.flows["packets"] * export.flows["sampling"]).sum() + export.samples.weight.sum()
    return total


@pytest.mark.parametrize("path", [(WAN, LAN), (0, 0), (0xFFFF, LAN), (WAN, WAN)])
@pytest.mark.parametrize("order", [(INGRESS, EGRESS), (EGRESS, INGRESS)])
def test_a_flow_that_is_exported_both_ways_counts_once_in_any_order(path, order):
    first, second = (record(direction, path) for direction in order)
    assert counted([first, second]) == counted([first], [second]) == 100
    assert counted(*[[first], [second]] * 5, step=30) == 500


def test_each_direction_may_have_its_own_template():
    bare = (*FIVE_TUPLE, (61, 1))
    leaving = data([(*record(EGRESS)[:8], EGRESS)], bare, 257)
    assert counted(ipfix(template(FIELDS), template(bare, 257), leaving, data([record(INGRESS)], FIELDS))) == 100


def test_sampled_flows_count_once_though_the_two_samples_differ():
    assert counted([record(n % 2, source=f"198.18.0.{n}") for n in range(200)]) == 100 * 100


@pytest.mark.parametrize(
    "records",
    [
        [record(EGRESS), record(EGRESS, source="198.18.0.2")],
        [record(INGRESS), record(EGRESS, (LAN, WAN), TARGET, "198.18.0.1")],
        [record(INGRESS), record(EGRESS, (OTHER_WAN, LAN), "198.18.0.2")],
        [record(INGRESS, (WAN, WAN)), record(EGRESS, (WAN, WAN), "198.18.0.2")],
        [record(INGRESS), record(255, source="198.18.0.2")],
        [record(INGRESS), record(EGRESS, target="192.168.1.10")],
        [record(INGRESS, (LAN, WAN), "192.168.1.10"), record(EGRESS, (LAN, WAN), "198.51.100.1")],
    ],
    ids=["egress only", "one interface", "unmetered way in", "a probe", "undefined", "NAT inwards", "NAT outwards"],
)
def test_a_record_that_is_no_copy_counts(records):
    assert counted(records) == counted(records[:1], records[1:]) == 200


def test_what_the_router_drops_still_counts():
    assert counted([record(EGRESS, (0, 0), packets=10)], [record(INGRESS, (0, 0))]) == 100


@pytest.mark.parametrize("path", [(WAN, LAN), (0, 0)])
def test_egress_counts_again_when_ingress_is_turned_off(path):
    directions = [INGRESS] * 5 + [EGRESS] * 10
    datagrams = [(NOW + 60 * n, ROUTER, message(FIELDS, record(way, path))) for n, way in enumerate(directions)]
    (export,) = FlowDecoder(FlowSettings()).decode(datagrams)
    assert 1300 <= export.flows["packets"].sum() <= 1500


def test_templates_saved_by_the_first_release_serve_without_their_output_interface():
    saved = (
        b'{"version":1,"exporters":{"192.0.2.1":{"templates":[[[10,0],256,false,[[8,4],[12,4],[4,1],[7,2],[11,'
        b'2],[6,1],[2,4],[1,8],[10,4],[0,4],[61,1]]],[[10,0],300,true,[[149,4],[34,4]]]],"rates":[[[[10,0],"do'
        b'main",0],64.0]],"boots":[]}}}'
    )
    decoder = FlowDecoder(FlowSettings(), ExporterCache.load(saved))
    export = decode(ipfix(data([record(INGRESS), record(EGRESS)], FIELDS)), decoder=decoder)
    assert export.flows[["packets", "sampling"]].tolist() == [(100, 64)]


def test_exporters_do_not_hide_each_other():
    datagrams = [(NOW, str(ip_address(ROUTER) + way), message(FIELDS, record(way))) for way in (INGRESS, EGRESS)]
    assert [len(export.flows) for export in FlowDecoder(FlowSettings()).decode(datagrams)] == [1, 1]


@pytest.mark.parametrize("expanded", [False, True])
def test_sflow_tells_the_direction_by_the_port_that_sampled(expanded):
    def sampled(port, path=(WAN, LAN)):
        return sflow(raw_header(FRAME, 1418), expanded=expanded, ports=(port, *path))

    assert counted(sampled(WAN), sampled(LAN)) == counted(sampled(LAN)) == 512
    assert counted(sampled(WAN), sampled(WAN, (LAN, WAN))) == 1024


def test_packets_sampled_into_ipfix_count_once():
    fields = ((315, VARIABLE), (312, 2), *PLACE)
    not_ip = FRAME[:12] + struct.pack(">H", 0x0806) + bytes(28)
    records = [(frame, 1414, WAN, LAN, way) for frame, way in ((not_ip, EGRESS), (FRAME, INGRESS), (FRAME, EGRESS))]
    assert counted(message(fields, *records)) == 1

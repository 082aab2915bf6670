import pytest
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether

from floodline_agent.flows import FlowDecoder, FlowSettings
from floodline_agent.flows.memory import MOST_ENTRIES, MOST_EXPORTERS, MOST_TEMPLATES, Memory
from floodline_agent.flows.records import HEADER, NO_TEMPLATE, NOT_STATED, OPTIONS, OVERRIDE, RECORD
from floodline_agent.packets.columns import LATER_FRAGMENT, address_text
from support.flows import (
    FIVE_TUPLE,
    NOW,
    ROUTER,
    TARGET,
    USUAL_FIELDS,
    VARIABLE,
    data,
    flow,
    ipfix,
    netflow5,
    netflow9,
    one_set,
    options_template,
    raw_header,
    sflow,
    summary,
    template,
)

SYN = IP(src="198.18.0.1", dst=TARGET, len=1400) / TCP(dport=443)
FRAME = bytes(Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / SYN)


def decode(*payloads, decoder=None, sender=ROUTER, **settings):
    (export,) = (decoder or FlowDecoder(FlowSettings(**settings))).decode((NOW, sender, each) for each in payloads)
    return export


def message(fields, *records, **header):
    return ipfix(template(fields), data(records, fields), **header)


def test_a_v5_record_gives_every_field():
    export = decode(netflow5(sampling=0x4000 | 100))
    (row,) = export.flows
    assert address_text(row["dst_hi"], row["dst_lo"]) == TARGET
    names = ["start", "end", "packets", "length", "protocol", "src_port", "dst_port", "tcp_flags", "payload"]
    assert row[names].item() == (NOW - 3, NOW - 1, 10, 60, 6, 4000, 80, 2, 0)
    assert export.sampling == {(100, HEADER): 1}


def test_variable_length_enterprise_and_odd_sized_fields():
    fields = ((82, VARIABLE), (27, 16), (28, 16), (2, 4, 9), (2, 3), (1, VARIABLE, 9), (1, 5))
    records = [(name, "2001:2::1", "2001:db8::9", 999, 7, b"x", 700) for name in (b"", b"eth0", b"n" * 300)]
    export = decode(ipfix(template(fields), one_set(256, data(records, fields)[4:] + bytes(3))))
    assert (export.counts.records, export.counts.packets, export.counts.octets) == (3, 21, 2100)
    assert {address_text(row["dst_hi"], row["dst_lo"]) for row in export.flows} == {"2001:db8::9"}


def test_a_two_way_record_gives_two_flows():
    fields = (*USUAL_FIELDS, (2, 4, 29305), (1, 4, 29305))
    export = decode(message(fields, (*flow(), 3, 4500), (*flow(), 0, 0)))
    assert export.counts.records == 2
    assert export.flows[["src_port", "packets", "length"]].tolist() == [(4000, 10, 100), (4000, 10, 100), (80, 3, 1500)]


def test_icmp_types_and_later_fragments():
    ping = ("198.18.0.1", TARGET, 1, 0, 8 << 8, 0, 1, 84)
    fragment = ("198.18.0.1", TARGET, 17, 0, 0, 0, 1, 1500)
    flows = decode(message(FIVE_TUPLE, ping, fragment)).flows
    assert flows[["src_port", "dst_port", "fragment"]].tolist() == [(8, 0, 0), (0, 0, LATER_FRAGMENT)]


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        (((152, 8), (153, 8)), ((NOW - 30) * 1000, (NOW - 10) * 1000)),
        (((150, 4), (151, 4)), (NOW - 30, NOW - 10)),
        (((154, 8), (155, 8)), ((NOW + 2_208_988_800 - 30) << 32, (NOW + 2_208_988_800 - 10) << 32)),
        (((158, 4), (159, 4)), (30_000_000, 10_000_000)),
        (((22, 4), (21, 4), (160, 8)), (70_000, 90_000, (NOW - 100) * 1000)),
    ],
)
def test_every_way_to_state_times(fields, values):
    (row,) = decode(message((*FIVE_TUPLE, *fields), (*flow()[:8], *values))).flows
    assert (row["start"], row["end"]) == pytest.approx((NOW - 30, NOW - 10), abs=0.01)


def test_uptime_may_wrap_within_a_flow():
    fields = (*FIVE_TUPLE, (22, 4), (21, 4))
    sets = template(fields, version=9), data([(*flow()[:8], 2**32 - 5000, 1000)], fields)
    assert decode(netflow9(*sets, uptime=3000)).flows[["start", "end"]].tolist() == [(NOW - 8, NOW - 2)]


def test_an_exporters_wrong_clock_is_corrected():
    (row,) = decode(message(USUAL_FIELDS, flow(NOW - 7230, NOW - 7210), exported=NOW - 7200)).flows
    assert (row["start"], row["end"]) == pytest.approx((NOW - 30, NOW - 10), abs=1)


@pytest.mark.parametrize(
    ("fields", "values", "rate"),
    [
        (((34, 4),), (64,), 64),
        (((50, 4),), (64,), 64),
        (((305, 4), (306, 4)), (2, 198), 100),
        (((309, 4), (310, 4)), (1, 4096), 4096),
    ],
)
def test_sampling_from_the_record_or_the_options(fields, values, rate):
    assert decode(message((*USUAL_FIELDS, *fields), (*flow(), *values))).sampling == {(rate, RECORD): 1}
    scoped = ((149, 4), *fields)
    options = ipfix(options_template(scoped), data([(0, *values)], scoped, 300), domain=7)
    export = decode(options, message(USUAL_FIELDS, flow()))
    assert (export.sampling, export.counts.records) == ({(rate, OPTIONS): 1}, 1)


def test_each_sampler_has_its_own_rate():
    scoped, fields = ((1, 4), (48, 1), (50, 4)), (*USUAL_FIELDS, (48, 1))
    options = netflow9(options_template(scoped, version=9), data([(0, 1, 100), (0, 2, 5000)], scoped, 300))
    flows = netflow9(template(fields, version=9), data([(*flow(), sampler) for sampler in (2, 1, 3)], fields))
    export = decode(options, flows)
    assert export.flows["sampling"].tolist() == [5000, 100, 1]
    assert export.sampling[1, NOT_STATED] == 1


def test_a_rate_with_its_bytes_reversed_is_not_believed():
    assert decode(message((*USUAL_FIELDS, (34, 4)), (*flow(), 1 << 24))).sampling == {(1, NOT_STATED): 1}


def test_the_narrowest_override_wins():
    settings = {"sampling_rate": 7, "sampling_rates": {"192.0.2.0/24": 8, ROUTER: 9}}
    for sender, rate in ((ROUTER, 9), ("192.0.2.2", 8), ("2001:db8::1", 7)):
        assert decode(netflow5(sampling=100), sender=sender, **settings).sampling == {(rate, OVERRIDE): 1}


def test_a_template_belongs_to_its_exporter_and_domain():
    decoder = FlowDecoder(FlowSettings())
    decode(ipfix(template()), decoder=decoder)
    assert decode(ipfix(data([flow()])), decoder=decoder).counts.records == 1
    assert decode(ipfix(data([flow()]), domain=1), decoder=decoder).counts.skipped == {NO_TEMPLATE: 1}
    assert decode(ipfix(data([flow()])), decoder=decoder, sender="192.0.2.2").counts.skipped == {NO_TEMPLATE: 1}


def test_a_template_may_change_within_a_batch():
    export = decode(message(USUAL_FIELDS, flow(packets=3)), message(FIVE_TUPLE, flow(packets=4)[:8]))
    assert export.flows["packets"].tolist() == [3, 4]


def test_a_malformed_datagram_teaches_nothing_and_costs_only_itself():
    broken = ipfix(template(FIVE_TUPLE), b"\x01\x00\xff\xff")
    export = decode(ipfix(template()), broken, netflow5(2)[:-1], b"\0\x09", ipfix(data([flow()])))
    assert export.flows["end"].tolist() == [NOW - 1]
    assert export.counts.skipped == {
        "malformed datagram: set length does not fit the message": 1,
        "malformed datagram: fewer records than the header says": 1,
        "malformed datagram: cut short": 1,
    }


@pytest.mark.parametrize(
    "build",
    [
        lambda number: netflow5(3, sequence=3 * number % 2**32),
        lambda number: netflow9(template(version=9), sequence=number % 2**32),
        lambda number: message(USUAL_FIELDS, flow(), flow(), sequence=2 * number % 2**32),
        lambda number: sflow(sequence=number % 2**32),
    ],
)
@pytest.mark.parametrize(
    ("numbers", "lost"), [((-2, -1, 0, 1), 0), ((1, 2, 5, 6), 2), ((1, 3, 2, 4), 0), ((900, 901, 0, 1), 0)]
)
def test_lost_datagrams_are_told_from_wraps_disorder_and_restarts(build, numbers, lost):
    assert decode(*map(build, numbers)).counts.lost == lost


@pytest.mark.parametrize("expanded", [False, True])
def test_sflow_samples_are_weighted_packets(expanded):
    records = (
        raw_header(FRAME, 1418),
        raw_header(bytes(SYN), 1400, 11),
        summary("198.18.0.1", TARGET, 1400, 6, 1, 443, 2),
    )
    export = decode(sflow(*records, raw_header(FRAME, 99, protocol=7), expanded=expanded))
    samples = export.samples
    assert (export.counts.records, export.counts.skipped.total(), samples.from_flows) == (4, 1, False)
    rows = zip(samples.weight, samples.length, samples.dst_port, samples.tcp_flags, strict=True)
    assert list(rows) == [(512, 1400, 443, 2)] * 3


def test_an_ipv6_summary_is_a_sample():
    samples = decode(sflow(summary("2001:2::1", "2001:db8::9", 500, 17, 53, 999, 0))).samples
    assert (samples.length[0], samples.payload[0], samples.src_port[0]) == (500, 452, 53)


@pytest.mark.parametrize("stated_size", [1414, 0])
def test_ipfix_may_carry_sampled_frames(stated_size):
    samples = decode(message(((312, 2), (315, VARIABLE), (34, 4)), (stated_size, FRAME, 100))).samples
    assert (samples.weight.tolist(), samples.length.tolist()) == ([100], [1400])


def test_what_is_remembered_is_capped():
    decoder = FlowDecoder(FlowSettings())
    decode(*(ipfix(template(template_id=256 + n)) for n in range(MOST_TEMPLATES + 50)), decoder=decoder)
    assert len(decoder.memory.exporters[ROUTER].templates) == MOST_TEMPLATES
    wide = [ipfix(template([(900, 1)] * 500, 256 + n)) for n in range(MOST_ENTRIES // 800)]
    for sender in ("192.0.2.2", "192.0.2.3"):
        decode(*wide, decoder=decoder, sender=sender)
    kept = [each for exporter in decoder.memory.exporters.values() for each in exporter.templates.values()]
    assert sum(len(each.fields) for each in kept) <= MOST_ENTRIES * 1.1
    assert len(decoder.memory.exporters[ROUTER].templates) == MOST_TEMPLATES
    decoder.decode((NOW, f"198.18.{n >> 8}.{n & 255}", ipfix()) for n in range(MOST_EXPORTERS + 50))
    assert len(decoder.memory.exporters) == MOST_EXPORTERS


def test_templates_and_rates_can_be_saved():
    first, scoped = FlowDecoder(FlowSettings()), ((149, 4), (34, 4))
    decode(ipfix(template(), options_template(scoped), data([(0, 50)], scoped, 300)), decoder=first)
    second = FlowDecoder(FlowSettings(), Memory.load(first.memory.dump()))
    assert decode(ipfix(data([flow()])), decoder=second).sampling == {(50, OPTIONS): 1}

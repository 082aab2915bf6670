import struct

import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.exporter_cache import MOST_ENTRIES, MOST_EXPORTERS, MOST_TEMPLATES, ExporterCache
from floodline_agent.flows.decode.netflow import OVERRUN, TOO_VARIED
from floodline_agent.flows.decode.records import HEADER, NO_TEMPLATE, NOT_STATED, OPTIONS, OVERRIDE, RECORD
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.packets.columns import LATER_FRAGMENT, address_text
from support.flows import (
    FIVE_TUPLE,
    FRAME,
    NOW,
    ROUTER,
    TARGET,
    USUAL_FIELDS,
    VARIABLE,
    data,
    decode,
    flow,
    ipfix,
    message,
    netflow5,
    netflow9,
    one_set,
    options_template,
    sflow,
    template,
)


def test_a_v5_record_gives_every_field():
    export = decode(netflow5(sampling=0x4000 | 100))
    (row,) = export.flows
    assert address_text(row["dst_hi"], row["dst_lo"]) == TARGET
    names = ["start", "end", "packets", "length", "protocol", "src_port", "dst_port", "tcp_flags", "payload"]
    assert row[names].item() == (NOW - 3, NOW - 1, 10, 60, 6, 4000, 80, 2, 0)
    assert export.sampling == {(100, HEADER): 1}


def test_variable_length_enterprise_and_odd_sized_fields():
    fields = ((82, VARIABLE), (27, 16), (28, 16), (2, 4, 9), (2, 3), (1, VARIABLE, 9), (1, 5), (4, 1))
    records = [(name, "2001:2::1", "2001:db8::9", 999, 7, b"x", 700, 17) for name in (b"", b"eth0", b"n" * 300)]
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
        (((152, 8), (323, 8)), ((NOW - 30) * 1000, (NOW - 10) * 1000)),
        (((152, 8), (161, 4)), ((NOW - 30) * 1000, 20_000)),
        (((151, 4), (162, 4)), (NOW - 10, 20_000_000)),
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
        (((396, 8), (397, 8)), (2, 198), 100),
        # As ipt-netflow says "deterministic:100".
        (((390, 1), (396, 1), (397, 2)), (1, 1, 100), 100),
        (((309, 4), (310, 4)), (1, 4096), 4096),
        (((311, 8),), (int.from_bytes(struct.pack(">d", 0.001)),), 1000),
        (((311, 4),), (int.from_bytes(struct.pack(">f", 0.001)),), 1000),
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


@pytest.mark.parametrize("scope", [145, 149])
def test_options_may_give_each_template_or_domain_its_own_rate(scope):
    scoped = ((scope, 4), (34, 4))
    options = ipfix(options_template(scoped), data([(256, 100), (257, 5000)], scoped, 300))
    flows = [
        ipfix(template(template_id=n), data([flow()], template_id=n), domain=n * (scope == 149)) for n in (256, 257)
    ]
    assert decode(options, *flows).flows["sampling"].tolist() == [100, 5000]


def test_a_new_rate_does_not_reach_back_to_earlier_records():
    scoped, flows = ((149, 4), (34, 4)), message(USUAL_FIELDS, flow())
    first, second = (ipfix(options_template(scoped), data([(0, rate)], scoped, 300)) for rate in (10, 1000))
    assert decode(flows, first, flows, second, flows).flows["sampling"].tolist() == [10, 10, 1000]


def test_a_v5_rate_may_fill_all_its_bits():
    assert decode(netflow5(sampling=50_000)).sampling == {(50_000, HEADER): 1}


def test_a_rate_with_its_bytes_reversed_is_not_believed():
    assert decode(message((*USUAL_FIELDS, (34, 4)), (*flow(), 1 << 24))).sampling == {(1, NOT_STATED): 1}


def test_the_default_rate_serves_only_where_none_is_stated():
    assert decode(netflow5(sampling=100), default_sampling_rate=7).sampling == {(100, HEADER): 1}
    assert decode(netflow5(sampling=0), default_sampling_rate=7).sampling == {(7, OVERRIDE): 1}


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
    ("numbers", "lost"),
    [
        *(((-2, -1, 0, 1), 0), ((1, 2, 5, 6), 2), ((1, 3, 2, 4), 0), ((900, 901, 0, 1), 0)),
        *(((1, 500, 2, 501, 3, 502), 0), ((500, 1, 501, 2, 502, 3), 0)),
    ],
)
def test_lost_datagrams_are_told_from_wraps_disorder_restarts_and_second_sequences(build, numbers, lost):
    assert decode(*map(build, numbers)).counts.lost == lost


@pytest.mark.parametrize("stated_size", [1414, 0])
def test_ipfix_may_carry_sampled_frames(stated_size):
    samples = decode(message(((312, 2), (315, VARIABLE), (34, 4)), (stated_size, FRAME, 100))).samples
    assert (samples.weight.tolist(), samples.length.tolist()) == ([100], [1400])


@pytest.mark.parametrize("size", [VARIABLE, 300])
def test_a_section_stands_in_for_missing_addresses(size):
    fields, section = ((82, VARIABLE), (313, size), (2, 4), (1, 4)), FRAME[14:].ljust(300, b"\0")
    record = (b"eth0", section if size == VARIABLE else int.from_bytes(section), 1, 1400)
    assert decode(message(fields, record, record)).samples.dst_port.tolist() == [443, 443]


def test_a_sampled_frame_keeps_the_time_that_it_was_seen():
    records = ((NOW - 3) * 1000, FRAME), (0, FRAME)
    assert decode(message(((323, 8), (315, VARIABLE)), *records)).samples.time.tolist() == [NOW - 3, NOW]


def test_records_without_a_protocol_are_not_taken_for_protocol_0():
    export = decode(message(((12, 4), (2, 4), (1, 4)), (TARGET, 9, 900)))
    assert (len(export.flows), export.counts.skipped) == (0, {"record without a protocol": 1})


def test_saved_v9_messages_may_stand_end_to_end():
    export = decode(netflow9(template(version=9)) + netflow9(data([flow()]), sequence=1))
    assert (export.counts.records, export.counts.skipped) == (1, {})


def test_a_record_that_overruns_costs_only_its_set():
    fields = (*USUAL_FIELDS, (82, VARIABLE))
    whole = data([(*flow(), b"eth0")], fields)
    export = decode(ipfix(template(fields), whole, one_set(256, whole[4:-1]), whole))
    assert (export.counts.records, export.counts.skipped) == (2, {OVERRUN: 1})


def test_thousands_of_empty_sets_cannot_stall_a_batch():
    export = decode(ipfix(*[one_set(4, b"")] * 16_000), message(USUAL_FIELDS, flow()))
    assert (export.counts.records, export.counts.skipped) == (1, {"malformed datagram: too many sets or samples": 1})


def test_ever_new_templates_cannot_stall_a_batch(monkeypatch):
    monkeypatch.setattr("floodline_agent.flows.decode.netflow.MOST_TABLES", 5)
    export = decode(*(message((*FIVE_TUPLE, (900, size)), (*flow()[:8], 0)) for size in range(8)))
    assert (export.counts.records, export.counts.skipped) == (5, {TOO_VARIED: 3})


def test_what_is_remembered_is_capped():
    decoder = FlowDecoder(FlowSettings())
    decode(*(ipfix(template(template_id=256 + n)) for n in range(MOST_TEMPLATES + 50)), decoder=decoder)
    assert len(decoder.cache.exporters[ROUTER].templates) == MOST_TEMPLATES
    wide = [ipfix(template([(900, 1)] * 500, 256 + n)) for n in range(MOST_ENTRIES // 800)]
    for sender in ("192.0.2.2", "192.0.2.3"):
        decode(*wide, decoder=decoder, sender=sender)
    kept = [each for exporter in decoder.cache.exporters.values() for each in exporter.templates.values()]
    assert sum(len(each.fields) for each in kept) <= MOST_ENTRIES * 1.1
    assert len(decoder.cache.exporters[ROUTER].templates) == MOST_TEMPLATES
    decoder.decode((NOW, f"198.18.{n >> 8}.{n & 255}", ipfix()) for n in range(MOST_EXPORTERS + 50))
    assert len(decoder.cache.exporters) == MOST_EXPORTERS


def test_templates_and_rates_can_be_saved():
    first, scoped = FlowDecoder(FlowSettings()), ((149, 4), (34, 4))
    decode(ipfix(template(), options_template(scoped), data([(0, 50)], scoped, 300)), decoder=first)
    second = FlowDecoder(FlowSettings(), ExporterCache.load(first.cache.dump()))
    assert decode(ipfix(data([flow()])), decoder=second).sampling == {(50, OPTIONS): 1}

import numpy as np
import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import wrpcap

from floodline_agent.flows.decode.records import NO_TEMPLATE
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.files import read_flows
from floodline_agent.packets.columns import concatenate
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Sighting
from support.flows import (
    FIVE_TUPLE,
    NOW,
    ROUTER,
    data,
    flow,
    ipfix,
    netflow5,
    options_template,
    template,
    write_exports,
)


def read(*paths, **settings):
    tallies = [InputTally(path, "flows") for path in paths]
    return concatenate(list(read_flows(tallies, FlowSettings(**settings)))), *tallies


def test_a_long_flow_is_a_steady_rate(tmp_path):
    export = ipfix(template(), data([flow(NOW - 60, NOW, packets=600_000)]))
    rows, tally = read(write_exports(tmp_path / "a.pcap", [(NOW, ROUTER, export)], port=31337), sampling_rate=10)
    assert rows.from_flows
    assert np.bincount((rows.time - NOW + 60).astype(int), rows.weight).tolist() == [100_000] * 60
    assert (tally.records, tally.first, tally.last) == (1, NOW - 60, NOW)
    assert tally.notes == [
        "192.0.2.1 sent 1 record of 600,000 packets and 60,000,000 bytes; sampling 1:10 from the settings"
    ]


def test_a_flow_of_weeks_costs_an_hour_at_its_mean_rate(tmp_path):
    export = ipfix(template(), data([flow(NOW - 2_000_000, NOW, packets=2_000_000_000)]))
    rows, _ = read(write_exports(tmp_path / "a.pcap", [(NOW, ROUTER, export)]))
    assert len(rows) == 4 * 3600
    assert rows.weight.sum() / 3600 == pytest.approx(1000)


def test_the_template_and_rate_may_come_later_and_in_another_file(tmp_path):
    scoped = ((149, 4), (34, 4))
    announcement = ipfix(template(), options_template(scoped), data([(0, 50)], scoped, 300), exported=NOW + 999)
    flows = write_exports(tmp_path / "data.pcap", [(NOW, ROUTER, ipfix(data([flow()])))])
    templates = write_exports(tmp_path / "templates.pcap", [(NOW + 999, ROUTER, announcement)])
    rows, first, second = read(flows, templates)
    assert (rows.weight.sum(), first.records, second.records) == (500, 1, 0)
    assert "1 data set came before the template" in first.notes[1]
    rows, alone = read(flows)
    assert (len(rows), alone.records, alone.skipped) == (0, 0, {NO_TEMPLATE: 1})


def test_rows_are_in_order_however_late_a_flow_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("floodline_agent.flows.sources.files._BATCH_BYTES", 500)
    rng = np.random.default_rng(1)
    paths = []
    for name in "ab":
        spans = [(NOW + n, NOW + n - rng.uniform(0, 90)) for n in range(60)]
        exports = [(at, ROUTER, ipfix(template(), data([flow(end - 9, end)]), exported=at)) for at, end in spans]
        paths.append(write_exports(tmp_path / name, exports))
    rows, *_ = read(*paths)
    assert (np.diff(rows.time) >= 0).all()
    assert rows.weight.sum() == 1200


def test_an_unknown_rate_is_said_aloud(tmp_path):
    (tmp_path / "payload").write_bytes(netflow5())
    _, tally = read(tmp_path / "payload")
    assert "sampling not stated by the exporter, so counted as 1:1" in tally.notes[0]


def test_payloads_that_may_come_from_two_exporters_are_warned_of(tmp_path):
    for name, payload in {"a": template(), "b": template(), "c": template(FIVE_TUPLE)}.items():
        (tmp_path / name).write_bytes(ipfix(payload))
    _, *tallies = read(*sorted(tmp_path.iterdir()))
    assert ["name no exporter" in tally.notes[-1] for tally in tallies] == [False, False, True]


def test_other_traffic_and_bad_datagrams_are_accounted_for(tmp_path):
    payloads = (b"\x12\x34 a query", netflow5()[:30], netflow5())
    _, tally = read(write_exports(tmp_path / "a.pcap", [(NOW, ROUTER, payload) for payload in payloads]))
    assert (tally.records, tally.skipped.total()) == (1, 1)
    assert tally.notes[-1] == "passed over 1 datagram of other traffic"


def test_an_ipfix_file_that_is_damaged_midway_is_no_all_clear(tmp_path):
    message = ipfix(template(), data([flow()]))
    (tmp_path / "flows.ipfix").write_bytes(2 * message + bytes(512) + 50 * message)
    _, tally = read(tmp_path / "flows.ipfix")
    assert tally.records == 2
    assert [note for note in tally.notes if isinstance(note, Sighting)] == [
        "damaged after 2 messages; analysed up to there"
    ]


def test_a_capture_with_no_frames_is_no_error(tmp_path):
    rows, tally = read(write_exports(tmp_path / "a.pcap", []))
    assert (len(rows), tally.records) == (0, 0)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "directory"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("some text"), "not a pcap"),
        (lambda path: path.write_bytes(b"\0\x07" + netflow5()[2:]), "NetFlow v7 is not supported"),
        (lambda path: wrpcap(str(path), [IP(src=ROUTER) / TCP()]), "holds no sFlow"),
        (lambda path: write_exports(path, [(NOW, ROUTER, b"hello")]), "holds no sFlow"),
    ],
)
def test_the_wrong_file_is_named(tmp_path, make, cause):
    make(tmp_path / "input")
    with pytest.raises(FloodlineError, match=f"input: .*{cause}"):
        read(tmp_path / "input")

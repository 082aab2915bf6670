"""A full link is an attack, an overload or a transfer, and never just calm. Nor is a surge on a wide link."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.fuse import fuse
from floodline_collector.incidents.describe import headline
from floodline_collector.model.evidence import Heard
from floodline_collector.model.service import Directory
from floodline_collector.status.explain import explain
from floodline_common.protocols import ACK, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import honest_tcp, views
from floodline_training.lab.simulated.sessions import TLS_RECORD, steady, stream
from floodline_training.lab.simulated.stage import EPOCH, PREFIXES, TARGETS, Peers, Stage
from support.evidence import Feeder
from support.witness import hear, send_syns

TARGET, RATE = TARGETS[4], 1600
# What RATE full packets a second all but fill.
MEGABITS = 20


def one_sender(protocol, *, answered=False, handshake=False, seconds=6, sampling=1, rate=None, version=4):
    stage, rate = Stage(1, seconds, sampling=sampling, version=version), rate or RATE * sampling
    peers = Peers(stage.strangers(1), stage.targets(1), 40_000, 5004, protocol)
    if handshake:
        stage.send(peers, 0, flags=SYN)
    stage.send(peers, 0.01, 1448, flags=ACK * (protocol == TCP), count=rate * seconds, over=seconds)
    if answered:
        stream(stage, peers, rate / 4, steady(40), inbound=False)
    return stage.traffic()


def heard(traffic, megabits=MEGABITS, **settings):
    witness = PacketWitness(PacketSettings(protect=list(PREFIXES.values()), **settings))
    witness.link_bits_per_second = megabits * 1e6
    return hear(traffic.packets, witness)


def reported(evidence):
    pacer = Pacer(VoteSettings())
    reports = [Heard("edge", 0, report) for report in (*pacer.add(packets=evidence), *pacer.flush())]
    assert not any(packets.full_links or packets.surges for _, _, report in reports for packets in report.packets)
    return reports


def findings(evidence):
    return fuse(reported(evidence), {}, range(int(EPOCH), int(EPOCH) + 60), Directory([]), VoteSettings()).findings


@pytest.mark.parametrize(("protocol", "sampling"), [(UDP, 1), (TCP, 1), (UDP, 10)])
def test_a_link_full_of_what_cannot_be_told_is_an_overload(protocol, sampling):
    [overload] = findings(heard(one_sender(protocol, sampling=sampling), MEGABITS * sampling))
    assert (overload.kind, overload.target, overload.harm) == ("overload", "edge", "link full")
    assert overload.start == pytest.approx(EPOCH, abs=1.1)
    assert f"not known to be wanted, most of all to {TARGET}" in overload.symptoms[0].example


@pytest.mark.parametrize(("seconds", "megabits"), [(2, MEGABITS), (6, 2 * MEGABITS), (6, 0)])
def test_a_burst_or_a_link_with_room_is_no_overload(seconds, megabits):
    assert findings(heard(one_sender(UDP, seconds=seconds), megabits)) == []


@pytest.mark.parametrize(
    "traffic",
    [
        one_sender(UDP, answered=True),
        one_sender(TCP, handshake=True),
        views.as_flows(one_sender(UDP, answered=True)),
    ],
    ids=["answered", "after a handshake, one way", "as flows"],
)
def test_wanted_traffic_may_fill_the_link_and_explain_says_so(traffic):
    evidence = heard(traffic)
    assert findings(evidence) == []
    assert "full, of traffic that was asked for or is answered" in evidence[-2].targets[0].reasons[0]


@pytest.fixture
def calm_forests(monkeypatch):
    monkeypatch.setattr(Forest, "score", lambda self, features: np.zeros(len(features), np.float32))


@pytest.mark.parametrize("port", [None, 443], ids=["to other ports", "to its own"])
def test_a_busy_sites_pages_do_not_vouch_for_samples_of_a_flood(calm_forests, port):
    stage = Stage(3, 12, sampling=1000)
    opened = stage.arrivals(200)
    visitors = honest_tcp.connections(stage, opened, 5000, 443)
    visitors.browse(np.ones(len(opened)), steady(400), TLS_RECORD, 15)
    times = stage.arrivals(8)
    ports = port or stage.ports(len(times))
    flood = Peers(stage.strangers(len(times)), stage.targets(len(times)), 161, ports, TCP)
    stage.send(flood, times, 1448, flags=ACK, sampled=True)
    assert [finding.kind for finding in findings(heard(stage.traffic(), 100))] == ["overload"]


@pytest.mark.parametrize(("answer", "size", "kinds"), [(RST, 0, ["overload"]), (PSH | ACK, 300, [])])
def test_heavy_forged_sessions_are_not_wanted_for_their_handshakes(calm_forests, answer, size, kinds):
    stage = Stage(1, 8)
    opened = stage.arrivals(1500)
    sessions = honest_tcp.connections(stage, opened, 50_000, 443)
    ready = sessions.shake_hands()
    sessions.send(True, ready, PSH | ACK, 1400)
    sessions.send(False, ready + 1e-4, answer, size)
    assert [finding.kind for finding in findings(heard(stage.traffic()))] == kinds


@pytest.mark.parametrize(("sampling", "size"), [(1, 536), (100, 536), (1, 1448), (100, 1448)])
def test_an_upload_that_ends_in_a_reset_is_wanted_in_flow_records(sampling, size):
    stage = Stage(1, 8, sampling=sampling)
    peers = Peers(stage.strangers(1), stage.targets(1), 40_000, 2049, TCP)
    stage.send(peers, 0, size, flags=ACK, count=8 * 80_000, over=8)
    stage.send(peers, 0, inbound=False, flags=ACK, count=8 * 40_000, over=8)
    stage.send(peers, 7.9, inbound=False, flags=RST, count=1000, over=0.1)
    assert findings(heard(views.as_flows(stage.traffic()), 1000)) == []


@pytest.mark.parametrize("resets", [1, 0], ids=["all reset", "no answer"])
def test_a_handshake_does_not_vouch_for_a_flood_in_flow_records(resets):
    stage, each = Stage(1, 8), 8 * 800
    peers, start = Peers(stage.strangers(100), stage.targets(100), 40_000, 5004, TCP), np.zeros(100)
    # Flows of one packet show that these records are not samples.
    stage.play(honest_tcp.website, rate=200)
    stage.send(peers, start, flags=SYN)
    stage.send(peers, start + 1e-3, inbound=False, flags=SYN | ACK)
    stage.send(peers, start + 0.01, 1448, flags=PSH | ACK, count=each, over=8)
    stage.send(peers, start + 0.011, inbound=False, flags=RST, count=each * resets, over=8)
    assert "link full" in {finding.harm for finding in findings(heard(views.as_flows(stage.traffic()), 1000))}


@pytest.mark.parametrize(
    ("sockets", "flags", "answer", "sampling"), [(100, ACK, RST, 1), (100, ACK, RST, 100), (1, PSH, RST | ACK, 1)]
)
def test_a_reset_with_ack_hides_no_refused_flood_in_flow_records(sockets, flags, answer, sampling):
    stage, each = Stage(1, 8, sampling=sampling), 8 * 80_000 // sockets
    peers = Peers(stage.strangers(sockets), stage.targets(sockets), 40_000, 5004, TCP)
    for count, sent, size, reply in ((sampling, SYN, 0, RST | ACK), (each, flags, 1448, answer)):
        stage.send(peers, np.zeros(sockets), size, flags=sent, count=count, over=8)
        stage.send(peers, np.full(sockets, 1e-3), inbound=False, flags=reply, count=count, over=8)
    assert "link full" in {finding.harm for finding in findings(heard(views.as_flows(stage.traffic()), 1000))}


@pytest.mark.parametrize("pause", [0.01, 1])
def test_an_upload_is_wanted_though_its_first_try_was_refused(pause):
    stage = Stage(1, 8)
    peers = Peers(stage.strangers(1), stage.targets(1), 40_000, 5004, TCP)
    for time, answer in ((0, RST | ACK), (pause, SYN | ACK)):
        stage.send(peers, time, flags=SYN)
        stage.send(peers, time + 1e-3, inbound=False, flags=answer)
    stage.send(peers, 1.01, 1448, flags=ACK, count=7 * RATE, over=7)
    stage.send(peers, 1.02, inbound=False, flags=ACK, count=3 * RATE, over=7)
    assert findings(heard(stage.traffic())) == []


def test_an_allowed_source_may_fill_the_link():
    assert findings(heard(one_sender(UDP), allow_sources=["198.18.0.0/15"])) == []


def test_each_network_has_the_capacity_of_its_own_link():
    links = [
        {"name": "branch", "networks": ["203.0.113.0/28"], "megabits": MEGABITS},
        {"name": "shop", "networks": ["203.0.113.128/25"], "megabits": 1},
    ]
    [overload] = findings(heard(one_sender(UDP), 10_000, links=links))
    assert (overload.kind, overload.target) == ("overload", "branch")


def test_a_flood_that_fills_a_networks_link_is_critical():
    flood, links = send_syns(Stage(1, 5), 3000).traffic(), [{"name": "branch", "networks": [TARGET], "megabits": 1}]
    [roomy] = findings(heard(flood, 10_000))
    [full] = [one for one in findings(heard(flood, 10_000, links=links)) if one.kind == "attack"]
    assert (roomy.level, full.level, full.harm) == ("low", "critical", "link full")


def upload(seconds=40, **changes):
    """Or a flood that copies one: the samples are the same."""
    return one_sender(TCP, seconds=seconds, **{"sampling": 1000, "rate": 60_000} | changes)


@pytest.mark.parametrize("version", [4, 6])
def test_a_lasting_surge_that_cannot_be_told_is_a_low_overload_of_its_address(version):
    [overload] = findings(heard(upload(version=version), 0))
    assert (overload.kind, overload.target, overload.level) == ("overload", TARGETS[version], "low")
    assert overload.start == pytest.approx(EPOCH, abs=1.1)
    assert headline(overload).endswith("a surge of packets that are not known to be wanted; harm unknown")
    assert "no usual rate has been learnt yet" in overload.symptoms[0].example


def test_a_surge_that_the_forests_are_calm_about_is_not_lost_in_a_lull(calm_forests):
    assert any(item.surges for item in heard(views.as_flows(upload(36)), 0))


def test_a_surge_of_small_packets_is_not_given_a_transfers_time(calm_forests):
    stage = Stage(1, 7, sampling=1000)
    stream(stage, Peers(stage.strangers(1), stage.targets(1), 8, 0, stage.icmp), 60_000, steady(56))
    assert [finding.kind for finding in findings(heard(stage.traffic(), 0))] == ["overload"]
    assert findings(heard(upload(7), 0)) == []


def test_a_surge_opens_an_incident_and_explain_tells_of_it(store):
    [incident] = Feeder(store).feed(*reported(heard(upload(), 0)))
    assert (incident.finding.kind, incident.finding.target) == ("overload", TARGET)
    assert "are not known to be wanted" in explain(store, ip_network(TARGET), EPOCH + 35, VoteSettings()).verdict


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"seconds": 25}, {}),
        ({"rate": 25_000}, {}),
        ({"answered": True}, {}),
        ({}, {"allow_targets": [TARGET]}),
        ({}, {"allow_sources": ["198.18.0.0/15"]}),
    ],
)
def test_a_brief_light_answered_or_allowed_transfer_is_no_surge(changes, settings):
    assert findings(heard(upload(**changes), 0, **settings)) == []


def test_a_load_that_was_always_there_is_no_surge_once_it_has_been_learnt():
    surging = [item.end - EPOCH for item in heard(upload(690, sampling=4000), 0) if item.surges]
    assert 590 < max(surging) < 670

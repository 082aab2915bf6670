"""Heavy floods in the shape of honest traffic, what a victim sends back, and the reasons that are given."""

from itertools import cycle

import numpy as np
import pytest

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_common.protocols import ACK, ESP, ICMP, PSH, SYN, TCP, UDP
from floodline_training.lab.simulated import honest_tcp, views
from floodline_training.lab.simulated.stage import PREFIXES, TARGETS, Peers, Stage
from support.witness import attacks, hear, suspects, syn_flood, vectors

TARGET = TARGETS[4]


def beside_a_site(rate, bots, source_port, port, size, protocol=UDP, answer=None, seconds=3, **fields):
    """From the fourth second. `source_port` None is one for each bot."""

    def flood(stage):
        times = stage.arrivals(rate)
        bot = stage.rng.integers(0, bots, len(times))
        ports = stage.ports(bots)[bot] if source_port is None else source_port
        to = stage.ports(len(times)) if port is None else port
        peers = Peers(stage.strangers(bots)[bot], stage.targets(len(times)), ports, to, protocol)
        stage.send(peers, times, size, **fields)
        if answer:
            stage.send(peers, times + 1e-4, answer[0], inbound=False, count=answer[1], lead=0xD700032A)

    stage = Stage(7, 4 + seconds)
    stage.play(honest_tcp.website, rate=100)
    stage.play(flood, 4, attack=True)
    return stage.traffic()


@pytest.mark.parametrize(
    ("vector", "shape"),
    [
        ("ack-flood", {"bots": 300, "source_port": None, "port": 22, "size": 1380, "protocol": TCP, "flags": ACK}),
        ("udp-flood", {"bots": 35, "source_port": None, "port": 5004, "size": 1316, "lead": 0x47010010}),
        ("udp-flood", {"bots": 90_000, "source_port": None, "port": 123, "size": 48, "lead": 0x23000000}),
        ("udp-amplification", {"bots": 4000, "source_port": 1194, "port": None, "size": 26, "lead": 0x40112233}),
        ("syn-flood", {"bots": 1, "source_port": None, "port": None, "size": 0, "protocol": TCP, "flags": SYN}),
        ("ip-flood", {"bots": 50, "source_port": 0, "port": 0, "size": 1300, "protocol": ESP}),
    ],
)
def test_no_port_size_or_first_byte_excuses_a_heavy_flood(vector, shape):
    found = attacks(hear(beside_a_site(50_000, **shape).packets))
    assert {target: vectors(window) for target, window in found.items()} == {TARGET: [vector]}


def test_a_flood_is_still_one_after_half_a_minute():
    evidence = hear(beside_a_site(9000, 300, None, 22, 1380, TCP, flags=ACK, seconds=35).packets)
    assert all(attacks([window]) for window in evidence[-10:-1])


@pytest.mark.parametrize(("blip_every", "is_convicted"), [(2, True), (15, False)])
def test_doubtful_windows_neither_undo_a_flood_nor_let_rare_blips_add_up(monkeypatch, blip_every, is_convicted):
    scores = {name: cycle([0.9] + [0.6] * (blip_every - 1)) for name in FOREST_NAMES}
    monkeypatch.setattr(Forest, "score", lambda self, rows: np.full(len(rows), next(scores[self.manifest.name]), "f"))
    assert bool(attacks(hear(syn_flood(500, 150)))) == is_convicted


@pytest.mark.parametrize(("samples", "is_convicted"), [(25, False), (60, True)])
def test_one_sure_window_convicts_only_on_enough_samples(monkeypatch, samples, is_convicted):
    monkeypatch.setattr(Forest, "score", lambda self, rows: np.full(len(rows), 0.99, "f"))
    assert bool(attacks(hear(syn_flood(samples * 5000, 0.2, sampling=1000)))) == is_convicted


@pytest.mark.parametrize("header", [20, 32])
def test_the_keepalives_of_thousands_of_idle_connections_are_no_flood_seen_one_way(header):
    stage = Stage(1, 8)
    times = stage.arrivals(500)
    peers = Peers(stage.strangers(len(times)), stage.targets(len(times)), stage.ports(len(times)), 1883, TCP)
    stage.send(peers, times, 2, flags=PSH | ACK, header=header)
    assert not attacks(hear(stage.traffic().packets))


def test_forged_requests_from_ntps_own_port_are_no_reflection():
    found = attacks(hear(beside_a_site(9000, 90_000, 123, 123, 48, lead=0x23000000).packets))
    assert vectors(found[TARGET]) == ["udp-flood"]


def test_one_machines_endless_syns_to_a_few_dozen_ports_are_no_scan():
    packets = beside_a_site(4000, 1, None, None, 0, TCP, seconds=5, flags=SYN).packets
    packets.dst_port[(packets.tcp_flags == SYN) & (packets.dst_port > 1023)] %= 40
    assert vectors(attacks(hear(packets))[TARGET]) == ["syn-flood"]


def test_answering_a_flood_from_a_reflectors_port_does_not_make_it_asked_for():
    assert TARGET in attacks(hear(beside_a_site(50_000, 2000, 123, 80, 440, answer=(48, 1)).packets))


@pytest.mark.parametrize("seconds", [0.2, 1, 4])
def test_a_scan_of_5000_ports_is_no_flood_however_fast(seconds):
    stage = Stage(1, 5)
    peers = Peers(np.tile(stage.strangers(1), (5000, 1)), stage.targets(5000), 61_234, np.arange(1, 5001), TCP)
    stage.send(peers, np.linspace(0, seconds, 5000), flags=SYN, header=24)
    assert not attacks(hear(stage.traffic().packets))


@pytest.mark.parametrize("scene", [honest_tcp.download, honest_tcp.upload])
def test_a_transfer_that_fills_the_link_is_no_flood(scene):
    stage = Stage(3, 3)
    stage.play(scene, rate=80_000)
    for traffic in (stage.traffic(), views.inbound_only(stage.traffic())):
        witness = PacketWitness(PacketSettings())
        witness.link_bits_per_second = 1e9
        assert not suspects(hear(traffic.packets, witness))


def test_victims_unreachable_replies_in_sampled_flows_are_no_outbound_flood():
    stage = Stage(1, 8, sampling=100, spread=20)
    for inbound, protocol, ports, size in ((True, UDP, (50_000, 80), 900), (False, ICMP, (3, 3), 28)):
        times = stage.arrivals(2000)
        peers = Peers(np.resize(stage.strangers(10), (len(times), 2)), stage.targets(len(times)), *ports, protocol)
        stage.send(peers, times + 2.5 * (not inbound), size, inbound=inbound, sampled=True)
    found = suspects(hear(views.as_flows(stage.traffic()).packets, protect=[PREFIXES[4]]))
    assert found and not any(window.outbound for window in found)


def test_a_protected_server_that_is_made_to_reflect_is_named_as_a_reflector():
    traffic = beside_a_site(300, 1, 80, 123, 8, answer=(440, 60), lead=0x1700032A)
    found = suspects(hear(traffic.packets, protect=[PREFIXES[4]]))
    assert {(window.target, *vectors(window)) for window in found} == {(TARGET, "ntp-reflector")}
    assert any(window.outbound and window.forest_a.attack for window in found)


def test_a_verdict_of_attack_says_why():
    witness = PacketWitness(PacketSettings())
    witness.link_bits_per_second = 100e6
    unwanted, volume, shape = attacks(hear(beside_a_site(20_000, 500, 123, 80, 440).packets, witness))[TARGET].reasons
    assert unwanted == "100% of these replies were never asked for"
    assert "replies a second, filling 7" in volume and "all with 440 bytes" in shape


def test_the_nearest_miss_says_why_not():
    assert "has not lasted long enough" in hear(syn_flood(200, 0.9))[-1].targets[0].reasons[0]
    stage = Stage(1, 3)
    stage.play(honest_tcp.upload, rate=5000)
    reasons = hear(stage.traffic().packets)[0].targets[0].reasons
    assert len(reasons) == 3 and "% of these " in reasons[0]

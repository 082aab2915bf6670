"""Floods as scripts and packet generators send them, and the honest senders nearest to them."""

from dataclasses import dataclass

import numpy as np
import pytest

from floodline_agent.detect.measure.hashing import group, places_of, sorted_order
from floodline_common.protocols import ACK, FIN, ICMP, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import floods, honest_tcp, honest_udp, views
from floodline_training.lab.simulated.stage import TARGETS, Peers, Stage
from support.witness import attacks, hear, suspects, vectors

FORGED = ANY = -1
FILLING = 0x58585858


@dataclass(frozen=True)
class Sender:
    rate: float
    seconds: float
    protocol: int
    source_port: int
    port: int
    size: int
    sources: int = 1
    flags: int = 0
    lead: int | None = FILLING
    rebuffed: bool = False

    def __call__(self, stage):
        times = stage.arrivals(self.rate)
        count = len(times)
        remote = np.resize(stage.strangers(count if self.sources == FORGED else self.sources), (count, 2))
        ports = (stage.ports(count) if port == ANY else port for port in (self.source_port, self.port))
        peers = Peers(remote, stage.targets(count), *ports, self.protocol)
        if self.size > 1472:
            floods.send_datagrams(stage, peers, times, np.full(count, self.size), self.lead)
        else:
            header = 20 if self.protocol == TCP else None
            stage.send(peers, times, self.size, flags=self.flags, lead=self.lead, header=header)
        if self.rebuffed:
            honest_udp.rebuff(stage, peers.take(np.arange(1)))

    def heard(self):
        stage = Stage(5, self.seconds)
        stage.play(self)
        return hear(stage.traffic().packets)


FLOODS = [
    ("syn-flood", Sender(120, 6, TCP, 20, 80, 0, flags=SYN)),
    ("syn-flood", Sender(30_000, 0.1, TCP, ANY, 0, 0, flags=SYN)),
    ("syn-flood", Sender(9000, 0.05, TCP, ANY, 80, 120, FORGED, SYN)),
    ("syn-flood", Sender(2000, 1, TCP, ANY, ANY, 0, FORGED, SYN)),
    ("ack-flood", Sender(5000, 1, TCP, ANY, 80, 0, flags=ACK)),
    ("ack-flood", Sender(5000, 1, TCP, ANY, ANY, 512, 300, ACK | PSH, None)),
    ("ack-flood", Sender(20_000, 0.2, TCP, ANY, 443, 512, FORGED, ACK, None)),
    ("syn-flood", Sender(1500, 3, TCP, 1234, ANY, 0, 60, SYN)),
    ("tcp-flag-flood", Sender(3000, 1, TCP, ANY, 80, 0, flags=0x3F)),
    ("udp-flood", Sender(3000, 1, UDP, 53, 53, 0)),
    ("udp-flood", Sender(3000, 1, UDP, 53, 80, 1000)),
    ("rst-flood", Sender(3000, 1, TCP, ANY, 80, 0, flags=RST)),
    ("tcp-flag-flood", Sender(3000, 1, TCP, ANY, 80, 0, flags=FIN)),
    ("udp-flood", Sender(300, 5, UDP, ANY, 80, 0)),
    ("udp-flood", Sender(8000, 1, UDP, ANY, 53, 120)),
    ("udp-flood", Sender(8000, 1, UDP, ANY, 53, 0, FORGED)),
    ("udp-flood", Sender(10_000, 1, UDP, 50_000, 80, 32)),
    ("udp-flood", Sender(30_000, 0.5, UDP, 50_000, 9999, 1024, lead=0x1F2E3D4C)),
    ("udp-flood", Sender(30_000, 0.5, UDP, 50_000, 12_345, 512, lead=None, rebuffed=True)),
    ("udp-flood", Sender(3000, 1, UDP, 50_000, ANY, 1400)),
    ("udp-flood", Sender(20_000, 0.2, UDP, ANY, 30_120, 1, 2000)),
    ("fragment-flood", Sender(200, 1, UDP, ANY, 80, 65_000)),
    ("icmp-flood", Sender(200, 1, ICMP, 8, 0, 65_000)),
    ("icmp-flood", Sender(5000, 0.3, ICMP, 8, 0, 1400, 400, lead=0)),
    ("icmp-flood", Sender(400, 5, ICMP, 8, 0, 0)),
    ("icmp-flood", Sender(3000, 1, ICMP, 0, 0, 56, 20)),
    ("dns-query-flood", Sender(3000, 3, UDP, 53, 53, 29, lead=0x0100)),
    ("ntp-amplification", Sender(2000, 1, UDP, 123, 40_000, 440, lead=0xD700032A)),
    ("dns-amplification", Sender(500, 4, UDP, 53, ANY, 1200, lead=0x8180)),
    ("memcached-amplification", Sender(9000, 0.2, UDP, 11_211, 80, 1400, 2, lead=0)),
    ("bacnet-amplification", Sender(40_000, 0.05, UDP, 47_808, 30_120, 120, 1500, lead=0x810A0078)),
    ("udp-amplification", Sender(20_000, 0.1, UDP, 30_718, ANY, 700, 900, lead=0xF7)),
]
HONEST = {
    "iperf at its port": Sender(40_000, 3, UDP, 50_000, 5201, 1448, lead=0x312AB),
    "iperf elsewhere": Sender(10_000, 3, UDP, 50_000, 10_000, 1200, lead=0x312AB),
    "MPEG-TS": Sender(5000, 4, UDP, 50_000, 7000, 1316, lead=0x47010010),
    "a tunnel": Sender(30_000, 3, UDP, 41_641, 41_641, 1312, lead=0x04000000),
    "a sensor's readings": Sender(500, 5, UDP, 50_000, 7000, 64, lead=0x01020304),
    "a port scan": Sender(1000, 3, TCP, 50_000, ANY, 0, flags=SYN),
}


@pytest.mark.parametrize(("vector", "sender"), FLOODS)
def test_a_tools_flood_is_found_and_named(vector, sender):
    found = attacks(sender.heard())
    assert list(found) == [TARGETS[4]] and vectors(found[TARGETS[4]])[0] == vector


@pytest.mark.parametrize("name", HONEST)
def test_one_busy_sender_is_not_a_flood(name):
    assert not suspects(HONEST[name].heard())


def test_a_speed_test_with_small_datagrams_opens_no_incident_by_itself():
    assert not attacks(Sender(10_000, 3, UDP, 50_000, 5201, 512, lead=0x312AB).heard())


def test_uploads_in_small_segments_are_no_http_flood():
    def scene(stage):
        pool = honest_tcp.connections(stage, np.zeros(32), 30, 443)
        pool.send(True, pool.shake_hands(), ACK | PSH, 536, count=200, over=10)

    stage = Stage(5, 10)
    stage.play(scene)
    assert not suspects(hear(stage.traffic().packets))


def test_two_machines_that_hammer_a_site_get_forest_bs_verdict_alone():
    def scene(stage):
        pool = honest_tcp.connections(stage, stage.rng.random(400) * 0.2, 2, 8080)
        honest_tcp.keep_asking(pool, 900, lambda count: stage.rng.integers(160, 168, count), 0x47455420)

    stage = Stage(5, 8)
    stage.play(scene)
    for packets in (stage.traffic().packets, views.inbound_only(stage.traffic()).packets):
        evidence = hear(packets)
        assert {vectors(window)[0] for window in suspects(evidence)} == {"http-flood"} and not attacks(evidence)


@pytest.mark.parametrize(("count", "kinds"), [(0, 1), (1, 1), (50, 1), (50, 7), (5000, 900)])
def test_grouping_gives_what_numpy_does(count, kinds):
    keys = np.random.default_rng(0).integers(kinds, size=count, dtype=np.uint64)
    for found, expected in zip(group(keys), np.unique(keys, return_index=True, return_inverse=True), strict=True):
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("highest", [1, 2**20, 2**22 + 1, 2**54, 2**62])
def test_sorted_order_is_a_stable_argsort_however_large_the_numbers(highest):
    numbers = np.random.default_rng(0).integers(highest, size=300).repeat(3)
    assert (sorted_order(numbers) == numbers.argsort(kind="stable")).all()


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_each_known_key_is_found_at_one_place_and_no_other_key_is_found(count):
    rng = np.random.default_rng(count)
    pool = rng.integers(2**64, size=4000, dtype=np.uint64)
    known, keys = rng.choice(pool, count), rng.choice(pool, 20_000)
    places = places_of(keys, known)
    assert ((places > 0) == np.isin(keys, known)).all()
    assert (known[places[places > 0] - 1] == keys[places > 0]).all()
    assert len(set(places.tolist()) - {0}) == len(np.intersect1d(keys, known))

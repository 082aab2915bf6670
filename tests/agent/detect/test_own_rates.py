"""An attack's own rate, held against the simulated packets that the attacker sent."""

import numpy as np
import pytest

from floodline_agent.packets.columns import address_parts
from floodline_proto.reports import attack_rates
from floodline_training.lab.simulated import honest_tcp, reflection, views
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST
from floodline_training.lab.simulated.sessions import GET, Connections, varied
from floodline_training.lab.simulated.stage import PREFIXES, TARGETS, Peers, Stage
from support.witness import ACK, SYN, attacks, hear, in_order, send_syns, suspects, syn_flood, vectors

TARGET = TARGETS[4]
VIEWS = {"both ways": lambda traffic: traffic, "inbound": views.inbound_only, "flows": views.as_flows}


def true_rates(traffic, seconds):
    weight, length = traffic.packets.weight[traffic.attack], traffic.packets.length[traffic.attack]
    return weight.sum() / seconds, 8 * (weight * length).sum() / seconds


def peak(evidence, target=TARGET):
    return max((window for window in suspects(evidence) if window.target == target), key=attack_rates)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("flood", "rate", "honest", "honest_rate"),
    [
        ("syn-flood", 600, "download", 8000),
        ("udp-flood", 1500, "quic-download", 8000),
        ("udp-flood", 2000, "calls", 3000),
        ("udp-socket-flood", 4000, "tunnel", 8000),
        ("ack-flood", 600, "download", 8000),
        ("ack-flood", 1000, "file-server", 8000),
        ("ack-flood", 3000, "website", 3000),
    ],
)
def test_honest_traffic_beside_a_flood_counts_in_the_total_alone(flood, rate, honest, honest_rate, view):
    stage = Stage(1, 18)
    stage.play(FLOODS[flood], 12, rate=rate, attack=True)
    stage.play(HONEST[honest], rate=honest_rate)
    traffic = stage.traffic()
    window = peak(hear(VIEWS[view](traffic).packets))
    packets, bits = true_rates(traffic, 6)
    assert attack_rates(window) == pytest.approx((packets, bits), rel=0.2)
    assert window.packets_per_second > 1.7 * packets


@pytest.mark.parametrize(("sampling", "start"), [(1, 0), (20, 14)])
def test_a_busy_servers_own_handshakes_are_no_part_of_a_syn_flood(sampling, start):
    def visitors(stage):
        times = stage.arrivals(1500)
        count = len(times)
        peers = Peers(stage.strangers(count), stage.targets(count), stage.ports(count), 80, 6)
        if sampling > 1:
            Connections.at(stage, peers, times).browse(np.ones(count), varied(stage, 300, 0.5), GET, 2)
        else:
            stage.send(peers, times, flags=SYN, header=40)
            stage.send(peers, times + 1e-4, flags=SYN | ACK, inbound=False)
            stage.send(peers, times + 0.2, flags=ACK)

    stage = send_syns(Stage(1, start + 6, sampling=sampling), 4000, start)
    stage.play(visitors)
    # One window's honest share comes from a sample of a few hundred rows.
    traffic = stage.traffic()
    own = [attack_rates(window)[0] for window in suspects(hear(traffic.packets))[-4:]]
    assert np.mean(own) == pytest.approx(true_rates(traffic, 6)[0], rel=0.08)


def test_a_load_test_that_forest_b_suspects_shares_no_name_or_start_with_a_small_flood():
    stage = Stage(1, 34)
    stage.play(HONEST["website"], rate=30)
    stage.play(HONEST["load-test"], 18, rate=4000)
    stage.play(FLOODS["ntp-amplification"], 26, 30, rate=400)
    windows = suspects(hear(stage.traffic().packets))
    named = {(window.forest_a.attack, *vectors(window)) for window in windows}
    assert named == {(False, "http-flood"), (True, "ntp-amplification")}
    assert min(window.first_packet for window in windows if window.forest_a.attack) > stage.epoch + 25


def test_a_carpet_does_not_count_a_download_in_its_prefix():
    download = Stage(2, 3)
    download.play(honest_tcp.download, rate=20_000)
    window = peak(hear(in_order(syn_flood(3000, 3, spread=200), download.traffic().packets)), PREFIXES[4])
    assert attack_rates(window)[0] == pytest.approx(3000, rel=0.1)
    assert window.packets_per_second > 15_000


def test_a_flood_of_another_kind_inside_a_carpet_keeps_its_own_target_and_rate():
    stage = Stage(2, 3)
    stage.play(reflection.amplification(123), rate=20_000)
    found = attacks(hear(in_order(syn_flood(3000, 3, spread=200), stage.traffic().packets)))
    rates = {target: attack_rates(window)[0] for target, window in found.items()}
    assert rates == pytest.approx({PREFIXES[4]: 3000, TARGET: 20_000}, rel=0.1)


def test_an_outbound_flood_counts_once_and_without_its_sources_upload():
    flood = send_syns(Stage(1, 3, spread=8), 8000, sources=1).traffic().packets
    upload = Stage(2, 3)
    upload.play(honest_tcp.upload, rate=20_000)
    packets = in_order(flood, views.inbound_only(upload.traffic()).packets)
    packets.src_lo[:] = address_parts("192.0.2.7")[1]
    window = peak(hear(packets, protect=["192.0.2.0/24"]), "192.0.2.7")
    assert window.outbound and window.packets_per_second > 20_000
    assert attack_rates(window)[0] == pytest.approx(8000, rel=0.1)


@pytest.mark.parametrize("flood", ["http-flood", "slowloris"])
def test_a_flood_over_connections_counts_all_of_its_bots_segments_and_no_download(flood):
    stage = Stage(1, 20)
    stage.play(FLOODS[flood], rate=3000, attack=True)
    stage.play(honest_tcp.download, rate=6000)
    traffic = stage.traffic()
    seconds = np.bincount((traffic.packets.time[traffic.attack] - stage.epoch).astype(int))
    window = peak(hear(traffic.packets))
    assert 0.5 * np.median(seconds) < attack_rates(window)[0] < 1.3 * seconds.max()
    assert window.packets_per_second - attack_rates(window)[0] > 3000


def test_over_a_ceiling_the_own_rate_is_what_passed_it_and_the_vectors_say_what_that_was():
    stage = send_syns(Stage(1, 4), 300)
    stage.play(honest_tcp.download, rate=8000)
    allowed = syn_flood(5000, 4)
    allowed.src_lo[:] = address_parts("192.0.2.15")[1]
    settings = {"protect": [TARGET], "allow_sources": ["192.0.2.15"], "ceilings": [{"packets_per_second": 2000}]}
    window = suspects(hear(in_order(stage.traffic().packets, allowed), **settings))[-1]
    assert window.packets_per_second - attack_rates(window)[0] == pytest.approx(5000, rel=0.1)
    assert window.forest_a.attack and vectors(window) == ["tcp-flood"]

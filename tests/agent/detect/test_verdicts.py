"""The shipped forests on simulated traffic, with seeds that training never draws."""

from dataclasses import replace

import numpy as np
import pytest

from floodline_agent.packets.columns import address_parts, concatenate
from floodline_training.lab.simulated import honest_tcp, honest_udp, near_misses, reflection, views
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST
from floodline_training.lab.simulated.sessions import varied
from floodline_training.lab.simulated.stage import EPOCH, PREFIXES, TARGETS, Peers, Stage
from support.witness import ACK, RST, SYN, attacks, first_verdict, hear, send_syns, suspects, syn_flood, vectors

TARGET = TARGETS[4]


# A slow read shows only in the TCP window, which no column holds.
@pytest.mark.parametrize("name", [name for name in FLOODS if name != "slow-read"])
def test_each_flood_is_found_on_its_target_alone_and_named(name):
    version = 6 if len(name) % 2 else 4
    stage = Stage(1, 30 if name == "slowloris" else 7, version=version)
    names = stage.play(FLOODS[name], rate=3000, attack=True)
    stage.play(honest_tcp.website, rate=200)
    found = attacks(hear(stage.traffic().packets))
    assert list(found) == [TARGETS[version]]
    assert vectors(found[TARGETS[version]])[0] in names


@pytest.mark.parametrize("name", HONEST)
def test_no_honest_scene_gets_a_verdict_whole_or_inbound(name):
    def played(shows_replies):
        stage = Stage(1, 7, version=6 if len(name) % 2 else 4, shows_replies=shows_replies)
        # The near misses choose their own rates, which are lower where the target's answers are not seen.
        is_near_miss = HONEST[name].__module__ == near_misses.__name__
        stage.play(HONEST[name], rate=None if is_near_miss else 1000 if name in ("poller", "port-scan") else 4000)
        return stage.traffic()

    # A load test that hurts the host is a flood, so it may get forest B's verdict, which counts only beside symptoms.
    accused = attacks if name == "load-test" else suspects
    assert not accused(hear(played(True).packets))
    assert not accused(hear(views.inbound_only(played(False)).packets))


def test_a_sampled_site_of_short_connections_is_no_ack_flood():
    def scene(stage):
        for rate, flags, size in ((250, SYN, 0), (3400, ACK, 0), (1100, ACK | 8, varied(stage, 500, 0.5))):
            times = stage.arrivals(rate / stage.sampling)
            count = len(times)
            peers = Peers(stage.strangers(count), stage.targets(count), stage.ports(count), 443, 6)
            stage.send(peers, times, size, flags=flags, header=32 if flags == SYN else 20, sampled=True)

    stage = Stage(1, 120, sampling=200)
    stage.play(scene)
    assert not suspects(hear(stage.traffic().packets))


@pytest.mark.parametrize("start", [1.0, 1.1, 1.24])
@pytest.mark.parametrize(("rate", "within"), [(30_000, 0.3), (5000, 0.4), (150, 4)])
def test_the_heavier_a_flood_the_sooner_its_verdict(rate, within, start):
    stage = send_syns(Stage(2, 2 + within), rate, start)
    stage.play(honest_tcp.website, rate=min(rate, 300))
    evidence = hear(stage.traffic().packets)
    assert 0 < first_verdict(evidence) - start <= within
    if rate > 150:
        assert attacks(evidence)[TARGET].first_packet - EPOCH == pytest.approx(start, abs=0.05)


@pytest.mark.parametrize("sources", [400, 10_000])
def test_syns_that_copy_a_real_stack_are_convicted_as_soon_as_any(sources):
    def flood(stage):
        times = stage.arrivals(4000)
        sender = stage.rng.integers(0, sources, len(times))
        peers = Peers(stage.strangers(sources), stage.targets(sources), stage.ports(sources), 80, 6).take(sender)
        stage.send(peers, times, flags=SYN, header=40)
        stage.send(peers, times + 5e-5, inbound=False, flags=SYN | ACK, header=40)

    stage = Stage(1, 11)
    stage.play(HONEST["website"], rate=50)
    stage.play(flood, 3, attack=True)
    assert first_verdict(hear(stage.traffic().packets)) - 3 <= 1


def test_syns_whose_handshakes_complete_are_named_a_connection_flood():
    stage = Stage(1, 1.5)
    stage.play(FLOODS["connection-flood"], rate=8000, attack=True)
    assert vectors(attacks(hear(stage.traffic().packets))[TARGET]) == ["connection-flood"]


def test_a_flood_of_20_ms_is_judged_at_the_end_of_the_file_over_a_whole_second():
    packets = syn_flood(200_000, 0.02)
    assert attacks(hear(packets))[TARGET].packets_per_second == pytest.approx(len(packets), rel=1e-4)


def test_one_small_burst_is_not_a_flood():
    assert not suspects(hear(send_syns(Stage(1, 10), 3000, 1, 1.1).traffic().packets))


def test_a_small_flood_is_not_hidden_by_a_large_download():
    stage = send_syns(Stage(1, 4), 300)
    stage.play(honest_tcp.download, rate=40_000)
    assert vectors(attacks(hear(stage.traffic().packets))[TARGET]) == ["syn-flood"]


@pytest.mark.parametrize("answer", [SYN | ACK, RST | ACK])
@pytest.mark.parametrize("settings", [{}, {"protect": [TARGET]}])
def test_a_victims_replies_are_no_second_attack(answer, settings):
    packets = send_syns(Stage(1, 2), 60_000, sources=1, answer=answer).traffic().packets
    assert {(window.target, window.outbound) for window in suspects(hear(packets, **settings))} == {(TARGET, False)}


def test_a_game_servers_replies_to_a_query_flood_are_no_second_attack():
    def scene(stage):
        times = stage.arrivals(50_000)
        count = len(times)
        peers = Peers(np.tile(stage.strangers(1), (count, 1)), stage.targets(count), stage.ports(count), 27015)
        stage.send(peers, times, 25, lead=0xFFFFFFFF)
        stage.send(peers, times + 5e-5, 400, inbound=False)

    stage = Stage(1, 3)
    stage.play(scene)
    assert {window.target for window in suspects(hear(stage.traffic().packets))} == {TARGET}


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("rate", [3000, 60_000])
def test_carpet_bombing_is_one_attack_on_the_prefix(version, rate):
    assert list(attacks(hear(syn_flood(rate, 2, version=version, spread=200)))) == [PREFIXES[version]]


@pytest.mark.parametrize(
    ("blocks", "targets"), [((0, 1, 2, 3), {"10.1.0.0/22"}), ((0, 200), {"10.1.0.0/24", "10.1.200.0/24"})]
)
def test_neighbouring_blocks_are_one_prefix_and_distant_ones_are_not(blocks, targets):
    packets = syn_flood(20_000, 2, spread=200)
    block = np.resize(np.array(blocks, np.uint64), len(packets)) << np.uint64(8)
    packets.dst_lo[:] = np.uint64(address_parts("10.1.0.0")[1]) + block + packets.dst_lo % np.uint64(256)
    assert set(attacks(hear(packets))) == targets


def test_two_victims_in_one_block_are_two_targets():
    packets = syn_flood(8000, 2)
    packets.dst_lo[::2] += np.uint64(1)
    assert set(attacks(hear(packets))) == {TARGET, "203.0.113.11"}


def test_a_flood_that_leaves_a_protected_network_is_reported_with_its_inside_source():
    packets = send_syns(Stage(1, 2), 5000, sources=1).traffic().packets
    packets.src_lo[:] = address_parts("192.0.2.7")[1]
    (window,) = attacks(hear(packets, protect=["192.0.2.0/24"])).values()
    assert (window.target, window.outbound, vectors(window)) == ("192.0.2.7", True, ["syn-flood"])
    assert window.packets_per_second == pytest.approx(5000, rel=0.1)


@pytest.mark.parametrize("sampling", [1, 100, 1000])
@pytest.mark.parametrize("flows", [False, True])
def test_samples_and_flow_records_give_the_same_verdict_and_rate(sampling, flows):
    rate = 3000 if sampling == 1 else 200 * sampling
    stage = Stage(1, 8, sampling=sampling)
    stage.play(reflection.amplification(123), 2, rate=rate, attack=True)
    stage.play(honest_udp.quic_download, rate=rate / 2)
    traffic = views.as_flows(stage.traffic()) if flows else stage.traffic()
    window = attacks(hear(traffic.packets))[TARGET]
    assert vectors(window) == ["ntp-amplification"]
    assert window.attack_packets_per_second == pytest.approx(rate, rel=0.15)


def test_a_real_target_is_found_among_a_million_destinations():
    flood, sweep = syn_flood(5000, 2), syn_flood(100_000, 2)
    rng = np.random.default_rng(0)
    sweep = replace(sweep, dst_lo=(0xFFFF << 32) + rng.integers(1 << 24, 1 << 31, len(sweep), np.uint64))
    both = concatenate([flood, sweep])
    assert list(attacks(hear(both.take(np.argsort(both.time))))) == [TARGET]

import numpy as np
import pytest

from floodline_common.protocols import RST, SYN, UDP
from floodline_training.lab.simulated import near_misses, volumes
from floodline_training.lab.simulated.scenarios import FAMILIES, FLOODS, HONEST, IMITATIONS, View, simulate
from floodline_training.lab.simulated.stage import HELD_OUT_PORTS, Stage


@pytest.mark.parametrize("name", [*HONEST, *FLOODS])
def test_the_past_is_honest_and_no_scene_uses_a_held_out_port(name):
    scenario = simulate(name, 3, View(sampling=10), 2.5, past=2)
    packets, attack = scenario.traffic.packets, scenario.traffic.attack
    assert attack.any() == (name in FLOODS) == bool(scenario.vectors)
    assert (packets.time[attack] >= scenario.onset).all()
    assert not np.isin(np.r_[packets.src_port, packets.dst_port], HELD_OUT_PORTS).any()


def test_an_imitation_has_its_models_ports_and_sizes_but_is_not_served():
    honest, flood = (simulate(name, 1, View(), 2.5).traffic for name in ("time-server", "like-time-server"))
    for traffic in (honest, flood):
        asked = traffic.packets.take(traffic.inbound & (traffic.packets.dst_port == 123))
        assert len(asked) > 200 and np.median(asked.payload) == 48
    answers = [(~t.inbound & (t.packets.src_port == 123) & (t.packets.protocol == UDP)).sum() for t in (honest, flood)]
    assert answers[0] > 200 and answers[1] == 0


def test_an_imitation_is_never_played_without_the_answers_that_give_it_away():
    assert not simulate(next(iter(IMITATIONS)), 1, View(inbound_only=True, sampling=100)).view.inbound_only


@pytest.mark.parametrize("seed", range(5))
def test_with_no_answer_seen_a_server_and_its_flood_differ_in_volume(seed):
    def rate(scene):
        stage = Stage(seed, 4, sampling=10, shows_replies=False)
        stage.play(scene)
        return stage.traffic().inbound.sum() * 10 / 4

    assert rate(near_misses.stun_server) < 1.2 * volumes.REQUESTS.honest < rate(FLOODS["request-flood"])


def test_a_sample_holds_answers_at_their_true_rate_but_seldom_to_its_own_requests():
    stage = Stage(2, 4, sampling=1000)
    stage.play(HONEST["dns-resolver"], rate=100_000)
    traffic = stage.traffic()
    asked, answered = traffic.packets.take(~traffic.inbound), traffic.packets.take(traffic.inbound)
    assert len(asked) == pytest.approx(len(answered), rel=0.1)
    conversations = set(zip(asked.dst_lo, asked.src_port, strict=True))
    assert len(conversations & set(zip(answered.src_lo, answered.dst_port, strict=True))) < len(asked) / 2


def test_the_clients_of_a_stopped_server_come_back_from_the_same_addresses_and_are_not_served():
    stage = Stage(1, 8)
    stage.play(near_misses.service_down, rate=300)
    traffic = stage.traffic()
    late = traffic.packets.time > stage.epoch + 2
    tries = traffic.packets.take(traffic.inbound & (traffic.packets.tcp_flags == SYN))
    assert len(tries) > 1.5 * len(np.unique(tries.src_lo)) > 100
    assert (traffic.packets.tcp_flags[late & ~traffic.inbound] & RST).all()


def test_no_flood_is_in_two_families():
    members = [name for names in FAMILIES.values() for name in names]
    assert len(members) == len(set(members)) and set(IMITATIONS) <= set(members) <= set(FLOODS)

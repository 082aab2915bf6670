"""What is protected, allowed and usual."""

import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import concatenate
from floodline_common.errors import FloodlineError
from floodline_proto.v1.report_pb2 import TrafficException
from floodline_training.lab.simulated import honest_tcp, honest_udp, reflection
from floodline_training.lab.simulated.stage import EPOCH, TARGETS, Stage
from support.witness import attacks, hear, send_syns, suspects, syn_flood, vectors

TARGET = TARGETS[4]


def played(scene, seconds, rate, **stage):
    stage = Stage(1, seconds, **stage)
    stage.play(scene, rate=rate)
    return stage.traffic().packets


def usual(evidence):
    return next(window for window in evidence[-1].targets if window.target == TARGET).usual_packets_per_second


def test_the_machines_own_addresses_are_protected_unless_networks_are_listed():
    flood = syn_flood(5000, 1)
    assert attacks(hear(flood, PacketWitness(PacketSettings(), own_addresses=[TARGET])))[TARGET].local
    router = PacketWitness(PacketSettings(), own_addresses=["192.0.2.1"])
    assert not suspects(hear(flood, router))
    assert router.unmatched_share == 1
    listed = PacketWitness(PacketSettings(protect=["203.0.113.0/24"]), own_addresses=["192.0.2.1"])
    assert not attacks(hear(flood, listed))[TARGET].local
    assert listed.unmatched_share == 0


def test_a_carpet_is_reported_no_wider_than_the_protected_network():
    assert list(attacks(hear(syn_flood(10_000, 1, spread=200), protect=["203.0.113.0/25"]))) == ["203.0.113.0/25"]


@pytest.mark.parametrize("settings", [{"allow_sources": ["198.18.0.0/15"]}, {"allow_targets": ["203.0.113.0/24"]}])
def test_allowed_traffic_is_counted_but_never_accused(settings):
    evidence = hear(syn_flood(5000, 2), ceilings=[{"packets_per_second": 100}], **settings)
    assert not suspects(evidence)
    assert max(item.packets_per_second for item in evidence) == pytest.approx(5000, rel=0.1)


@pytest.mark.parametrize(
    ("ceiling", "passed"),
    [
        ({"packets_per_second": 1500}, True),
        ({"bits_per_second": 5e6, "networks": ["203.0.113.0/24"]}, True),
        ({"packets_per_second": 2500}, False),
        ({"packets_per_second": 1500, "networks": ["192.0.2.0/24"]}, False),
    ],
)
def test_a_ceiling_makes_a_suspect_whatever_the_forests_say(ceiling, passed):
    found = suspects(hear(played(honest_tcp.download, 3, 2000), protect=[TARGET], ceilings=[ceiling]))
    assert bool(found) == passed
    assert all(window.over_ceiling and not window.forest_a.attack and vectors(window) for window in found)


def test_an_exception_covers_one_vector_on_one_target_until_it_expires():
    def heard(packets, **exception):
        witness = PacketWitness(PacketSettings())
        witness.set_exceptions(
            [TrafficException(**{"target": TARGET, "vector": "syn-flood", "expires": EPOCH + 60, **exception})]
        )
        return suspects(hear(packets, witness))

    flood = syn_flood(5000, 2)
    assert not heard(flood)
    assert heard(flood, target="203.0.113.11") and heard(flood, vector="udp-flood") and heard(flood, expires=EPOCH + 1)
    stage = send_syns(Stage(1, 2), 20_000)
    stage.play(reflection.amplification(123), rate=1500)
    assert {tuple(vectors(window)) for window in heard(stage.traffic().packets)} == {("ntp-amplification",)}


def test_the_usual_rate_is_learnt_kept_across_a_restart_and_frozen_in_an_attack():
    witness = PacketWitness(PacketSettings())
    assert usual(hear(played(honest_udp.calls, 40, 200), witness)) == pytest.approx(200, rel=0.1)
    restarted = PacketWitness(PacketSettings())
    restarted.load_state(witness.dump_state())
    evidence = hear(syn_flood(3000, 20, epoch=EPOCH + 1000), restarted)
    assert attacks(evidence[-1:]) and usual(evidence) == pytest.approx(200, rel=0.1)


def test_a_frozen_target_learns_nothing():
    witness = PacketWitness(PacketSettings())
    hear(played(honest_udp.calls, 20, 200), witness)
    witness.freeze(["203.0.113.0/24"])
    assert usual(hear(played(honest_udp.calls, 20, 1000, epoch=EPOCH + 20), witness)) == pytest.approx(200, rel=0.1)
    witness.freeze([])
    assert usual(hear(played(honest_udp.calls, 20, 1000, epoch=EPOCH + 40), witness)) > 400


def test_below_its_floor_a_flood_needs_a_baseline_or_symptoms():
    faint = syn_flood(50, 15, epoch=EPOCH + 800)
    (verdicts,) = {(window.forest_a.attack, window.forest_b.attack) for window in suspects(hear(faint))}
    assert verdicts == (False, True)
    assert attacks(hear(concatenate([played(honest_udp.background_scans, 800, None), faint])))


@pytest.mark.parametrize("damage", [lambda state: b"", lambda state: state[:-5], lambda state: b"\x09" + state[1:]])
def test_a_damaged_state_is_refused(damage):
    witness = PacketWitness(PacketSettings())
    hear(played(honest_udp.calls, 2, 200), witness)
    with pytest.raises(FloodlineError, match="saved baselines"):
        witness.load_state(damage(witness.dump_state()))

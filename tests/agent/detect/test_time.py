"""Batches, clocks and gaps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import TICK, PacketSettings
from floodline_agent.packets.columns import COLUMNS, Packets, concatenate
from floodline_training.lab.simulated import honest_tcp
from floodline_training.lab.simulated.stage import EPOCH, Stage
from support.witness import attacks, hear, send_syns, suspects, syn_flood

YEAR = 365 * 86400


@pytest.fixture(scope="module")
def morning():
    stage = send_syns(Stage(1, 8), 80_000, 3, 4)
    stage.play(honest_tcp.website, end=7, rate=400)
    packets = stage.traffic().packets
    return packets, hear(packets)


@settings(max_examples=6)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_how_packets_are_batched_changes_nothing(morning, cuts):
    packets, expected = morning
    edges = [0, *sorted(int(cut * len(packets)) for cut in cuts), len(packets)]
    witness = PacketWitness(PacketSettings())
    batches = map(slice, edges, edges[1:])
    assert [item for rows in batches for item in witness.feed(packets.take(rows))] + witness.finish() == expected


def test_live_ticks_give_the_evidence_that_the_file_gives(morning):
    packets, expected = morning
    witness, evidence = PacketWitness(PacketSettings()), []
    for now in EPOCH + TICK * np.arange(1, 60):
        evidence += witness.feed(packets.take((packets.time >= now - TICK) & (packets.time < now)))
        evidence += witness.advance(now)
        assert all(item.end <= now for item in evidence)
    assert attacks(expected) and evidence[:-1] == expected[:-1]


def test_silence_gives_no_evidence():
    witness = PacketWitness(PacketSettings())
    assert witness.feed(Packets.zeros()) == witness.advance(EPOCH) == witness.finish() == []


@pytest.mark.parametrize("jump", [3 * YEAR, -3 * YEAR, -60])
def test_recordings_joined_across_a_jump_are_each_judged_at_their_own_rate(jump):
    calm, flood = syn_flood(15, 60), syn_flood(5000, 1)
    later = syn_flood(15, 60, epoch=EPOCH + jump)
    assert not suspects(hear(concatenate([calm, later])))
    evidence = hear(concatenate([later, flood]))
    assert attacks(evidence) and len(evidence) < 60
    assert all(0 <= item.end - item.start <= 10 for item in evidence)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 3000), st.sampled_from([1e-3, 2, 1e9]), st.booleans(), st.integers(1, 64))
def test_any_columns_at_all_are_survived(seed, count, span, from_flows, bits):
    rng = np.random.default_rng(seed)
    packets = Packets.zeros(count)
    for name, kind in COLUMNS.items():
        if np.issubdtype(kind, np.integer):
            values = rng.integers(0, 1 << min(bits, 8 * np.dtype(kind).itemsize), rng.choice([1, 3, count]), kind)
            getattr(packets, name)[:] = rng.choice(values, count)
    packets.protocol[:] = rng.choice(rng.choice([1, 6, 17, 47, 58], 2), count)
    packets.fragment %= 3
    packets.time[:] = (rng.random(20) * span)[np.arange(count) * 20 // count]
    packets.weight[:] = rng.choice([0.5, 1, 1000, 1e9], 2)[rng.integers(0, 2, count)]
    packets.from_flows = from_flows
    for item in hear(packets, ceilings=[{"packets_per_second": 500}]):
        assert all(np.isfinite([window.packets_per_second, *window.features]).all() for window in item.targets)

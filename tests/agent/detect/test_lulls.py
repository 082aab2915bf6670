"""A lull saves steps, and hides nothing."""

from itertools import pairwise

import numpy as np
import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.lulls import Lulls
from floodline_agent.detect.settings import TICK, PacketSettings
from floodline_training.lab.simulated import honest_tcp
from floodline_training.lab.simulated.stage import EPOCH, Stage
from support.witness import hear, in_order, syn_flood


def read(packets, edges=(), **settings):
    witness = PacketWitness(PacketSettings(**settings))
    witness.reads_file = True
    batches = (packets.take(slice(start, stop)) for start, stop in pairwise([0, *edges, len(packets)]))
    return [item for batch in batches for item in witness.feed(batch)] + witness.finish()


def first_conviction(evidence):
    return next((item.end, window) for item in evidence for window in item.targets if window.forest_a.attack)


@pytest.fixture(scope="module")
def visits():
    stage = Stage(1, 150)
    stage.play(honest_tcp.website, end=150, rate=0.5)
    return in_order(stage.traffic().packets, syn_flood(8, 150))


def test_a_quiet_hour_is_told_in_periods_that_a_report_can_hold_at_its_true_rate():
    evidence = read(syn_flood(1, 3600))
    assert len(evidence) < 170 and max(item.end - item.start for item in evidence) == 30
    assert all(earlier.end <= later.start for earlier, later in pairwise(evidence))
    counted = sum(item.packets_per_second * (item.end - item.start) for item in evidence)
    assert counted == pytest.approx(3600, rel=0.05)
    assert evidence[-4].targets[0].usual_packets_per_second == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(("rate", "seconds"), [(200, 6), (5000, 0.5)])
def test_a_flood_in_a_lull_is_convicted_as_soon_as_with_none(visits, rate, seconds, monkeypatch):
    packets = in_order(visits, syn_flood(rate, seconds, epoch=EPOCH + 100.4))
    with_lulls = read(packets), hear(packets)
    monkeypatch.setattr(Lulls, "follow_step", lambda *_: None)
    without = hear(packets)
    assert len(with_lulls[0]) < len(with_lulls[1]) < len(without)
    for evidence in with_lulls:
        end, window = first_conviction(evidence)
        assert end <= first_conviction(without)[0] + 1
        assert window.first_packet == pytest.approx(EPOCH + 100.4, abs=0.3)


def test_a_low_ceiling_is_noticed_in_a_lull():
    packets = in_order(syn_flood(1, 200), syn_flood(15, 2, epoch=EPOCH + 100))
    evidence = hear(packets, ceilings=[{"packets_per_second": 10}])
    assert any(window.over_ceiling for item in evidence for window in item.targets)


def test_batches_and_live_ticks_change_no_lull(visits):
    edges = np.sort(np.random.default_rng(0).integers(len(visits), size=200)).tolist()
    assert read(visits, edges) == read(visits)
    witness, live = PacketWitness(PacketSettings()), []
    for now in EPOCH + TICK * np.arange(1, 560):
        live += witness.feed(visits.take((visits.time >= now - TICK) & (visits.time < now))) + witness.advance(now)
    assert live == hear(visits)[: len(live)] and max(item.end - item.start for item in live) == 10

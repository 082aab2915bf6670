import numpy as np
import pytest

from floodline_agent.detect.measure.ticks import Step, Ticker
from floodline_agent.packets.columns import Packets, address_text
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_training.lab.simulated.stage import EPOCH
from support.witness import first_verdict, hear, in_order, scattered_floods, syn_flood


@pytest.mark.parametrize(("weight", "from_flows", "seconds"), [(1, False, 0.25), (100, False, 1), (1, True, 1)])
def test_steady_heavy_traffic_is_judged_each_tick_unless_its_rows_are_sparse(weight, from_flows, seconds):
    packets = Packets.zeros(800_000)
    packets.time[:], packets.weight[:], packets.from_flows = np.arange(800_000) / 100_000, weight, from_flows
    steps = [event for event in Ticker().feed(packets) if isinstance(event, Step)]
    assert steps[0].end <= 0.25
    assert [step.end - step.start for step in steps[-2:]] == [seconds] * 2


def test_a_heavy_flood_is_judged_before_its_first_tick_ends_and_then_each_second():
    evidence = hear(syn_flood(150_000, 4))
    assert first_verdict(evidence) == pytest.approx(6000 / 150_000, rel=0.1)
    assert (evidence[1].start, evidence[1].end) == (evidence[0].end, EPOCH + 0.25)
    assert evidence[-2].end - evidence[-2].start == 1


def test_the_rate_of_a_floods_first_moment_is_soon_put_right():
    pacer = Pacer(VoteSettings())
    reports = pacer.add(packets=hear(syn_flood(200_000, 0.3)))
    rates = [report.packets[0].targets[0].attack_packets_per_second for report in reports]
    assert rates == pytest.approx([6000, 50_000], rel=0.05)


def test_a_flood_lends_nothing_to_the_rates_of_quiet_addresses():
    quiet, _ = scattered_floods([200] * 8, 4, protocol=17, sampling=20)
    quiet.src_lo[:], quiet.src_port[:] = quiet.src_lo[0], 40000
    flood = syn_flood(10_000, 4)
    flood.weight[:] = 20
    evidence = hear(in_order(flood, quiet), allow_sources=[address_text(0, quiet.src_lo[0])])
    busiest = [item.targets[1].packets_per_second for item in evidence[4:-1]]
    assert np.mean(busiest) == pytest.approx(200, rel=0.25)

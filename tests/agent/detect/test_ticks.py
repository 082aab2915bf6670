import numpy as np
import pytest

from floodline_agent.detect.measure.ticks import Step, Ticker
from floodline_agent.packets.columns import Packets
from support.witness import hear, syn_flood


@pytest.mark.parametrize(("weight", "from_flows", "seconds"), [(1, False, 0.25), (100, False, 1), (1, True, 1)])
def test_steady_heavy_traffic_is_judged_each_tick_unless_its_rows_are_sparse(weight, from_flows, seconds):
    packets = Packets.zeros(800_000)
    packets.time[:], packets.weight[:], packets.from_flows = np.arange(800_000) / 100_000, weight, from_flows
    steps = [event for event in Ticker().feed(packets) if isinstance(event, Step)]
    assert steps[0].end == 0.25
    assert [step.end - step.start for step in steps[-2:]] == [seconds] * 2


def test_a_heavy_flood_is_judged_at_once_and_then_each_second():
    spans = [evidence.end - evidence.start for evidence in hear(syn_flood(80_000, 5))]
    assert (spans[0], spans[-2]) == (0.25, 1)

"""A file's flows are judged a whole window at a time while they are calm, which hides nothing."""

from itertools import pairwise

import numpy as np
import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts
from floodline_training.lab.simulated.stage import EPOCH
from support.witness import attacks, first_verdict, hear, in_order, syn_flood

SECONDS, RATE = 30, 2500


@pytest.fixture(scope="module")
def downloads():
    """Too many rows for a lull, to networks that are each too quiet to be judged."""
    rng, rows = np.random.default_rng(0), Packets.zeros(SECONDS * RATE)
    rows.time[:] = EPOCH + np.arange(len(rows)) / RATE
    rows.src_lo[:] = address_parts("198.18.0.1")[1]
    rows.dst_lo[:] = address_parts("100.64.0.0")[1] + rng.integers(1 << 22, size=len(rows))
    rows.protocol[:], rows.tcp_flags[:], rows.src_port[:], rows.dst_port[:] = 6, 0x1B, 443, 40_000
    rows.length[:], rows.payload[:], rows.weight[:], rows.from_flows = 1400, 1348, 1, True
    return rows


def read(packets, **settings):
    witness = PacketWitness(PacketSettings(**settings))
    witness.reads_file = True
    return hear(packets, witness)


def test_calm_flows_take_few_windows_which_leave_no_time_out(downloads):
    evidence, by_second = read(downloads), hear(downloads)
    assert len(evidence) < len(by_second) / 2
    assert all(earlier.end == later.start for earlier, later in pairwise(evidence))
    assert (evidence[0].start, evidence[-1].end) == pytest.approx((EPOCH, EPOCH + SECONDS), abs=0.01)
    assert evidence[-2].packets_per_second == pytest.approx(by_second[-2].packets_per_second)


@pytest.mark.parametrize("start", [16.3, 17.3, 18.3, 19.3])
def test_a_short_flood_is_convicted_as_soon_wherever_it_falls(downloads, start):
    packets = in_order(downloads, syn_flood(400, 2, epoch=EPOCH + start))
    evidence = read(packets)
    assert first_verdict(evidence) <= first_verdict(hear(packets)) + 1
    assert [window.first_packet for window in attacks(evidence).values()] == [pytest.approx(EPOCH + start, abs=0.3)]


def test_with_a_ceiling_every_second_is_judged(downloads):
    assert max(item.end - item.start for item in read(downloads, ceilings=[{"packets_per_second": 9000}])) == 1

"""An exception covers a vector only up to its rates."""

import numpy as np
import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_proto.reports import attack_rates
from floodline_proto.v1.report_pb2 import TrafficException
from floodline_training.lab.simulated import honest_tcp
from floodline_training.lab.simulated.stage import EPOCH, PREFIXES, TARGETS, Stage
from support.witness import attacks, first_verdict, hear, send_syns, suspects, syn_flood

TARGET = TARGETS[4]


def excepting(target=TARGET, **caps):
    witness = PacketWitness(PacketSettings())
    witness.set_exceptions([TrafficException(target=target, vector="syn-flood", expires=EPOCH + 600, **caps)])
    return witness


@pytest.mark.parametrize("cap", [{"max_packets_per_second": 600}, {"max_bits_per_second": 600 * 320}])
def test_a_flood_that_outgrows_its_exception_is_reported_whole_and_at_once(cap):
    stage = send_syns(send_syns(Stage(1, 10), 300), 30_000, 8)
    stage.play(honest_tcp.download, rate=5000)
    evidence = hear(stage.traffic().packets, excepting(**cap))
    assert 8 < first_verdict(evidence) <= 8.25
    window = attacks(evidence)[TARGET]
    assert attack_rates(window)[0] == pytest.approx(30_300, rel=0.05)
    assert window.first_packet - EPOCH == pytest.approx(8, abs=0.1)


def test_the_addresses_in_an_excepted_prefix_share_its_rate():
    packets = syn_flood(8000, 2)
    packets.dst_lo += np.arange(len(packets), dtype=np.uint64) % 4
    assert not suspects(hear(packets, excepting(PREFIXES[4], max_packets_per_second=9000)))
    assert len(attacks(hear(packets, excepting(PREFIXES[4], max_packets_per_second=3000)))) == 4


def test_an_excepted_carpet_is_not_learnt_as_the_usual_traffic():
    witness = excepting(PREFIXES[4], max_packets_per_second=6000)
    assert not suspects(hear(syn_flood(3000, 15, spread=200), witness))
    window = attacks(hear(syn_flood(9000, 2, spread=200, epoch=EPOCH + 15), witness))[PREFIXES[4]]
    assert window.usual_packets_per_second < 500


def test_a_ruling_on_outbound_traffic_hides_no_inbound_flood():
    assert not suspects(hear(syn_flood(3000, 2), excepting(max_packets_per_second=9000)))
    assert TARGET in attacks(hear(syn_flood(3000, 2), excepting(max_packets_per_second=9000, outbound=True)))

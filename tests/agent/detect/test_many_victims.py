"""Thousands of scattered victims, from their packets to what a collector takes."""

from dataclasses import replace

import numpy as np
import pytest

from floodline_agent.detect.measure.conntrack import Conntrack
from floodline_agent.detect.measure.hashing import row_keys
from floodline_agent.detect.measure.traffic_class import TrafficClass, classes_of
from floodline_agent.packets.columns import Packets, address_parts
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.throttle import Throttle
from floodline_proto.reports import attack_rates
from floodline_training.lab.simulated import honest_tcp, honest_udp
from floodline_training.lab.simulated.stage import EPOCH, Stage
from support.fleet import clean_report
from support.witness import ACK, attacks, hear, in_order, scattered_floods, suspects, syn_flood, vectors


def paced(evidence):
    pacer = Pacer(VoteSettings())
    return pacer.add(evidence) + pacer.flush()


def test_each_of_2000_victims_reaches_the_collector_within_seconds_and_then_every_two():
    packets, rates = scattered_floods(np.linspace(300, 1300, 2000), 7, sampling=10)
    ends = {
        "src_lo": packets.dst_lo,
        "dst_lo": packets.src_lo,
        "src_port": packets.dst_port,
        "dst_port": packets.src_port,
    }
    packets = in_order(packets, replace(packets, time=packets.time + 1e-5, tcp_flags=packets.tcp_flags | ACK, **ends))
    throttle, heard = Throttle(), {target: [] for target in rates}
    reports = paced(hear(packets))
    for sequence, report in enumerate(reports, 1):
        report.sequence, [evidence] = sequence, report.packets
        assert clean_report(report, 0, evidence.end, 60) == [] and not evidence.targets_cut
        found = attacks([evidence])
        assert throttle.delay(FleetSettings(), evidence.end, 1, report.ByteSize(), 0, found) == 0
        for target, window in found.items():
            assert vectors(window) == ["syn-flood"]
            heard[target].append((evidence.end - EPOCH, attack_rates(window)[0] / rates[target]))
    for times, shares in (zip(*sightings, strict=True) for sightings in heard.values()):
        assert times[0] < 5.5 and np.diff([*times, 7]).max() <= 2
        assert shares[-1] == pytest.approx(1, abs=0.3)
    assert sum(report.ByteSize() for report in reports) / 7 < 200_000


@pytest.mark.parametrize(("vector", "shape"), [("udp-flood", {"protocol": 17}), ("ack-flood", {"flags": 16})])
@pytest.mark.parametrize("apart", [256, 20_011])
def test_200_victims_get_their_own_rates_and_their_fingerprints_in_turn(vector, shape, apart):
    packets, rates = scattered_floods(np.linspace(300, 1300, 200), 5, apart=apart, **shape)
    evidence = hear(packets)
    found = attacks(evidence)
    assert {target: attack_rates(window)[0] for target, window in found.items()} == pytest.approx(rates, rel=0.25)
    assert {tuple(vectors(window)) for window in found.values()} == {(vector,)}
    described = [{window.target for window in item.targets if window.fingerprint.matches} for item in evidence]
    assert max(map(len, described)) == 48 and len(set().union(*described)) > 120


def test_a_crowd_of_busy_servers_is_not_accused_and_hides_no_victims():
    crowd = []
    for number in range(120):
        stage = Stage(number, 6)
        stage.play((honest_tcp.website, honest_udp.calls, honest_tcp.file_server)[number % 3], rate=1000)
        packets = stage.traffic().packets
        server = address_parts(stage.target)[1]
        for column in (packets.src_lo, packets.dst_lo):
            column[column == server] = address_parts(f"10.{number}.0.1")[1]
        crowd.append(packets)
    flood, rates = scattered_floods([400] * 100, 4)
    flood.time[:] += 2
    assert attacks(hear(in_order(*crowd, flood), protect=["10.0.0.0/7"])).keys() == rates.keys()


def test_victims_far_past_the_cap_are_counted():
    packets, _ = scattered_floods([1000] * 8000, 1.5, sampling=20)
    assert max(part.targets_cut for report in paced(hear(packets)) for part in report.packets) > 3000


def test_every_address_over_a_ceiling_is_reported():
    packets, rates = scattered_floods([400] * 300, 2)
    found = suspects(hear(packets, ceilings=[{"packets_per_second": 200}])[-1:])
    assert {window.target for window in found if window.over_ceiling} == rates.keys()


def test_each_of_many_inside_sources_of_a_flood_is_reported():
    packets = syn_flood(40_000, 3)
    packets.src_lo[:] = address_parts("192.0.2.1")[1] + np.arange(len(packets), dtype=np.uint64) % 40
    assert len(attacks(hear(packets, protect=["192.0.2.0/24"]))) == 40


def test_next_to_no_flood_passes_for_the_replies_to_the_traffic_of_other_hosts():
    rows = Packets.zeros(4000)
    rows.src_lo[:] = address_parts("198.51.100.1")[1]
    rows.dst_lo[:] = address_parts("10.0.0.1")[1] + np.arange(4000, dtype=np.uint64) * 251
    rows.time[:], rows.weight[:], rows.protocol[:], rows.src_port[:], rows.dst_port[:] = EPOCH, 1, 17, 123, 4000
    rows.length[:], rows.payload[:] = 468, 440
    classes = classes_of(rows)
    Conntrack().sort(rows, row_keys(rows), classes, EPOCH)
    assert np.count_nonzero(classes != TrafficClass.REFLECTED) <= 2

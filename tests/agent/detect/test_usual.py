"""What becomes the usual, and what must not."""

import struct
import zlib

import numpy as np
import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.candidates import find_candidates
from floodline_agent.detect.measure.sample import ROW
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_agent.detect.measure.usual.baseline import Baseline, subject_keys
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import address_parts
from floodline_common.times import DAY, HOUR
from floodline_proto.v1.report_pb2 import TrafficException
from floodline_training.lab.simulated import honest_udp
from floodline_training.lab.simulated.stage import EPOCH, TARGETS, Peers, Stage
from support.witness import attacks, hear, in_order, suspects, syn_flood

TARGET = TARGETS[4]
MIDNIGHT = EPOCH // DAY * DAY


def replies(start, end, rate=400, devices=1):
    """A second of SNMP replies in every four, with the questions unseen. `devices` seeds who sends them."""
    stage = Stage(start, end)
    times = stage.rng.uniform(0, 1, rate * (end - start) // 4)
    times += np.resize(np.arange(start, end, 4), len(times))
    remote = np.resize(Stage(devices, 1).strangers(150), (len(times), 2))[stage.rng.permutation(len(times))]
    stage.send(Peers(remote, stage.targets(len(times)), 161, stage.ports(len(times))), times, 700, lead=0x30820100)
    return stage.traffic().packets


@pytest.fixture(scope="module")
def polled():
    witness = PacketWitness(PacketSettings())
    evidence = hear(replies(0, 700), witness)
    return evidence, witness.dump_state()


def restarted(state):
    witness = PacketWitness(PacketSettings())
    witness.load_state(state)
    return witness


def test_a_poller_that_was_always_there_stops_being_suspect_and_stays_so_after_a_restart(polled):
    evidence, state = polled
    assert attacks(evidence[:50])
    assert not suspects(item for item in evidence if item.start > EPOCH + 610)
    later = hear(replies(900, 940), restarted(state))
    assert not suspects(later)
    assert any("the usual traffic" in reason for item in later for reason in item.targets[0].reasons)


@pytest.mark.parametrize("change", [{"rate": 4000}, {"devices": 2}])
def test_the_usual_covers_neither_more_traffic_nor_other_sources(polled, change):
    assert attacks(hear(replies(900, 940, **change), restarted(polled[1])))


@pytest.mark.parametrize("is_ruled", [False, True])
def test_suspect_traffic_that_begins_later_becomes_the_usual_only_by_a_ruling(is_ruled):
    before = Stage(1, 200)
    before.play(honest_udp.background_scans)
    witness = PacketWitness(PacketSettings())
    ruling = TrafficException(target=TARGET, vector="snmp-amplification", expires=EPOCH + 850)
    witness.set_exceptions([ruling] * is_ruled)
    evidence = hear(in_order(before.traffic().packets, replies(200, 900)), witness)
    assert bool(attacks(evidence[-10:])) != is_ruled


def test_a_long_flood_that_was_always_there_does_not_become_the_usual():
    assert attacks(hear(syn_flood(150, 700))[-1:])


def datagrams(addresses, rate, time):
    rows = np.zeros(16 * len(addresses), ROW)
    rows["dst_lo"] = rows["destination"] = np.repeat(np.asarray(addresses, np.uint64), 16)
    rows["time"], rows["class"], rows["weight"], rows["records"] = time + 0.5, TrafficClass.UDP, rate / 16, 1
    return rows


def teach(baseline, start, end, rate):
    """In steps of 30 s. Returns what is usual at the end."""
    for time in np.arange(start, end, 30):
        second = datagrams([address_parts(TARGET)[1]], rate(time), time)
        candidates, _ = find_candidates(second, time, time + 1, 8)
        step = np.tile(second, 30)
        baseline.learn(step, time, time + 30, np.zeros(len(step), bool))
        baseline.learn_busy(candidates, np.ones(1, bool))
    return baseline.past(candidates)


def test_a_nightly_peak_is_usual_at_night_only():
    def rate(time):
        return 20_000 if 4 * HOUR <= time % DAY < 5 * HOUR else 200

    baseline = Baseline()
    assert teach(baseline, MIDNIGHT, MIDNIGHT + 5 * HOUR, rate).peak_packets_per_second < 250
    assert teach(baseline, MIDNIGHT + 13 * HOUR, MIDNIGHT + 14 * HOUR, rate).peak_packets_per_second < 250
    next_night = teach(baseline, MIDNIGHT + DAY + 3 * HOUR, MIDNIGHT + DAY + 3.1 * HOUR, rate)
    assert next_night.peak_packets_per_second == pytest.approx(20_000, rel=0.1)


def test_a_slow_ramp_does_not_become_the_usual():
    past = teach(Baseline(), MIDNIGHT, MIDNIGHT + 3 * HOUR, lambda time: 200 + 7 * max(time - MIDNIGHT - HOUR, 0))
    assert past.peak_packets_per_second < 250 and past.packets_per_second < 50_000 / 10


def test_each_address_of_a_slash_16_has_its_own_usual_rate():
    rows = datagrams([0], 0, 0)[:1].repeat(1 << 16)
    rows["dst_lo"] = np.uint64(address_parts("10.7.0.0")[1]) + np.arange(1 << 16, dtype=np.uint64)
    rows["weight"] = 20 * (1 + np.arange(1 << 16) % 100)
    baseline, loaded = Baseline(), Baseline()
    baseline.learn(rows, 0, 20, np.zeros(len(rows), bool))
    loaded.load(baseline.dump())
    assert loaded.usual_in_classes(rows) == pytest.approx(rows["weight"] / 20, rel=0.01)


def test_baselines_saved_in_the_first_format_are_loaded():
    packets = [0] * 4 + [200 * 1000] + [0] * 11
    entry = struct.pack("<3Q?7xd2f16f", 12345, *address_parts(TARGET), False, 1000, 1000, 5e7, *packets)
    baseline = Baseline()
    baseline.load(struct.pack("<IId", 1, zlib.crc32(entry), 1000) + entry)
    usual = baseline.usual(subject_keys(datagrams([address_parts(TARGET)[1]], 0, 0))[0])
    assert (usual.packets_per_second, usual.bits_per_second) == (200, 400_000)

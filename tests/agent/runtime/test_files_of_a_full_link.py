"""A link that is full of what no forest convicts, from a file to its reports."""

import time

import pytest
from scapy.layers.inet import IP, UDP
from scapy.utils import RawPcapWriter

from floodline_agent.offline import FileOptions, judge_files
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.runtime.playback import Playback
from floodline_agent.settings import AgentSettings
from floodline_agent.uplink.full_links import congestion_in
from floodline_common.inputs import InputTally
from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED
from support.evidence import T0, VICTIM

RATE, SECONDS, MEGABITS = 50, 8, 0.5


@pytest.fixture
def capture(tmp_path):
    packet = bytes(IP(src="198.18.0.1", dst=VICTIM) / UDP(sport=40_000, dport=5004) / bytes(1200))
    with RawPcapWriter(str(tmp_path / "full.pcap"), linktype=101) as writer:
        writer.write_header(None)
        for n in range(RATE * SECONDS):
            writer.write_packet(packet, sec=T0 + n // RATE, usec=n % RATE * 10**6 // RATE)
    return tmp_path / "full.pcap"


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_file_that_is_read_in_one_batch_tells_of_it(capture, is_kept):
    options = FileOptions(link_bits_per_second=MEGABITS * 1e6, is_kept=is_kept)
    reports = [report for _, report in judge_files([InputTally(capture, "packets")], options)]
    full = [one for report in reports for one in report.conditions if one.state == STATE_CONGESTED]
    assert len(full) > 2
    assert {one.lasting_since for one in full} == {T0}


class Listener:
    def __init__(self):
        self.exceptions, self.attacked, self.conditions = [], [], []

    def add(self, now, packets=(), conditions=()):
        self.conditions += [one for evidence in packets for one in congestion_in(evidence)]

    def add_counts(self, reports):
        pass


def test_in_playback_it_has_been_full_since_the_playing_began(capture, monkeypatch):
    now = began = T0 + 3600
    monkeypatch.setattr(time, "time", lambda: now)
    settings, listener = AgentSettings(capture=CaptureSettings(link_megabits=MEGABITS)), Listener()
    playback = Playback(settings, listener, [capture], [])
    playback.start()
    for pause in playback.pauses():
        now += pause + 0.001
    assert listener.conditions[-1].lasting_since == pytest.approx(began, abs=1)

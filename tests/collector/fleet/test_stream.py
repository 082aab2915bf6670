import math
import shutil
import time
import zlib
from contextlib import closing

import grpc
import pytest

from floodline_agent.uplink.channel import open_channel
from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_collector.fleet import session, throttle
from floodline_collector.store import agents
from floodline_proto.link import MAX_UPLOAD_BYTES
from floodline_proto.v1.report_pb2 import Health, Report, TrafficException
from floodline_proto.v1.uplink_pb2 import TimedReport, Upload
from floodline_proto.v1.uplink_pb2_grpc import UplinkStub
from support.evidence import sequences
from support.fleet import ServerThread, attack_report, quiet_report
from support.waiting import wait_for


def receipts(collector, identity, *uploads):
    with open_channel(collector.address, identity) as channel:
        return [n.receipt for n in UplinkStub(channel).Stream(iter(uploads), timeout=60) if n.HasField("receipt")]


def numbered(sequence, report):
    report.sequence = sequence
    return TimedReport(report=report)


def test_an_hour_of_reports_is_stored_once_with_the_latest_health(collector, tmp_path, start_uplink):
    collector.enrol("web1", tmp_path / "a")
    uplink, now = start_uplink(tmp_path / "a"), time.time()
    for age in range(3600, 0, -3):
        report = (attack_report if age < 600 else quiet_report)(now - age)
        report.health.version = str(age)
        uplink.send(report)
    assert uplink.flush(90)
    assert sequences(collector.store, "web1") == list(range(1, 1201))
    agent = collector.store.agents.get("web1")
    assert (agent.connected, agent.address, agent.clock_offset) == (True, "127.0.0.1", 0)
    assert (agent.health.version, agent.health.spooled_reports, agent.faulty_reports) == ("3", 0, 0)
    assert collector.notable_commits > 0
    assert [path.name for path in (tmp_path / "a" / "spool").iterdir()] == ["lock"]
    uplink.close()
    wait_for(lambda: not collector.store.agents.get("web1").connected)


def test_after_an_outage_the_present_goes_first(collector, tmp_path, start_uplink, monkeypatch):
    offline, now = Uplink(UplinkSettings(), tmp_path / "a"), time.time()
    for age in range(500, 0, -1):
        offline.send((attack_report if age > 250 else quiet_report)(now - age))
    offline.close()
    batches, add = [], collector.store.reports.add
    monkeypatch.setattr(collector.store.reports, "add", lambda batch: batches.append(batch) or add(batch))
    uplink = start_uplink(tmp_path / "a")
    uplink.send(quiet_report(now))
    collector.enrol("web1", tmp_path / "a")
    assert uplink.flush(90)
    ages = [round(now - delivery.report.packets[0].end) for batch in batches for delivery in reversed(batch)]
    assert ages == list(range(501))


def test_receipts_are_ranges_and_repeats_are_stored_once(collector, tmp_path):
    identity, now = collector.enrol("web1", tmp_path / "a"), time.time()
    reports = [numbered(sequence, quiet_report(now - sequence)) for sequence in (7, 2, 1, 3, 9, 8)]
    upload = Upload(epoch="ab", reports=[*reports, numbered(5, quiet_report(now + 3600))])
    for receipt in receipts(collector, identity, upload, upload):
        assert [(span.first, span.last) for span in receipt.stored] == [(1, 3), (7, 9)]
        assert [(span.first, span.last) for span in receipt.refused] == [(5, 5)]
        assert "future" in receipt.fault
    assert len(sequences(collector.store, "web1")) == 6


def test_a_flawed_report_is_counted_and_does_not_block_the_spool(collector, tmp_path, start_uplink):
    collector.enrol("web1", tmp_path / "a")
    uplink, flawed = start_uplink(tmp_path / "a"), attack_report()
    flawed.packets[0].targets[0].bits_per_second = math.nan
    for report in (quiet_report(1e6), flawed, quiet_report()):
        uplink.send(report)
    assert uplink.flush(90)
    assert sequences(collector.store, "web1") == [2, 3]
    assert (uplink._outbox.spool.dropped, collector.store.agents.get("web1").faulty_reports) == (1, 2)


@pytest.mark.parametrize(
    "upload",
    [
        Upload(epoch="x" * 100),
        Upload(epoch="ab", reports=[TimedReport()] * 101),
        Upload(epoch="ab", health=Health(version="v" * MAX_UPLOAD_BYTES)),
    ],
)
def test_an_upload_past_the_limits_ends_only_its_own_stream(collector, tmp_path, upload):
    identity = collector.enrol("web1", tmp_path / "a")
    # Often, since the upload races with the collector's first notice.
    for _ in range(10):
        with pytest.raises(grpc.RpcError) as ended:
            receipts(collector, identity, upload)
        assert ended.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
    assert receipts(collector, identity, Upload(epoch="ab", reports=[numbered(1, quiet_report())]))[0].stored


def test_a_fast_sender_is_slowed_and_loses_nothing(store, tmp_path, start_uplink, monkeypatch):
    monkeypatch.setattr(throttle, "_BURST", 0.1)
    with ServerThread(store, tmp_path / "collector", reports_per_second=400) as collector:
        collector.enrol("web1", tmp_path / "a")
        uplink, began = start_uplink(tmp_path / "a"), time.time()
        for age in range(440):
            uplink.send(quiet_report(began - age))
        assert uplink.flush(90)
        assert time.time() - began > 1
    assert len(sequences(store, "web1")) == 440


def test_exceptions_reach_the_agent_with_their_caps_until_they_are_removed(collector, tmp_path, start_uplink):
    collector.enrol("web1", tmp_path / "a")
    heard, exception = [], TrafficException(target="203.0.113.10", vector="udp-flood", expires=time.time() + 600)
    exception.max_packets_per_second, exception.max_bits_per_second = 450, 3_000_000
    start_uplink(tmp_path / "a", heard.append)
    wait_for(lambda: heard == [[]])
    collector.store.exceptions.grant(1, exception.target, exception.vector, exception.expires, 300, 2_000_000)
    wait_for(lambda: heard == [[], [exception]])
    collector.store.exceptions.remove(1)
    wait_for(lambda: heard == [[], [exception], []])


def test_exceptions_reach_an_agent_that_always_has_a_report_waiting(collector, tmp_path, monkeypatch):
    """As on a flooded link, where a round trip outlasts the time between reports."""
    collector.enrol("web1", tmp_path / "a")
    spooled_when_heard, add, more = [], collector.store.reports.add, iter(range(5))

    def add_as_another_is_made(batch):
        if next(more, None) is not None:
            uplink.send(attack_report())
        return add(batch)

    monkeypatch.setattr(collector.store.reports, "add", add_as_another_is_made)
    uplink = Uplink(UplinkSettings(timeout=60), tmp_path / "a", lambda _: spooled_when_heard.append(uplink.spooled))
    with closing(uplink):
        uplink.send(attack_report())
        uplink.start()
        wait_for(lambda: spooled_when_heard)
    assert spooled_when_heard[0] > 0


def test_a_clone_is_noticed_and_a_restart_is_not(collector, tmp_path, start_uplink, monkeypatch):
    monkeypatch.setattr(agents, "_HANDOVER", 0)
    collector.enrol("web1", tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "clone")

    def speak(uplink):
        uplink.send(quiet_report(moment))
        assert uplink.flush(90)
        return uplink

    moment = time.time()
    speak(start_uplink(tmp_path / "a")).close()
    original = speak(start_uplink(tmp_path / "a"))
    assert not collector.store.agents.get("web1").duplicate
    speak(start_uplink(tmp_path / "clone"))
    speak(original)
    assert collector.store.agents.get("web1").duplicate
    assert len(sequences(collector.store, "web1")) == 4


def test_a_report_arrives_whole(collector, tmp_path, start_uplink):
    collector.enrol("web1", tmp_path / "a")
    uplink, report = start_uplink(tmp_path / "a"), attack_report()
    report.delay = 60
    uplink.send(report)
    assert uplink.flush(90)
    (heard,) = collector.store.reports.latest("web1")
    heard.report.ClearField("sequence")
    assert heard.report == report


def test_health_alone_is_delivered_and_not_spooled(collector, tmp_path, start_uplink):
    collector.enrol("web1", tmp_path / "a")
    uplink = start_uplink(tmp_path / "a")
    uplink.send(Report(health=Health(version="1.2")))
    assert uplink.spooled == 0
    assert uplink.flush(90)
    assert collector.store.agents.get("web1").health.version == "1.2"


def test_in_a_large_fleet_a_count_of_traffic_waits_for_the_next_report(collector, tmp_path, start_uplink, monkeypatch):
    monkeypatch.setattr(session, "_COUNTS_PER_SECOND", 1e-9)
    collector.enrol("web1", tmp_path / "a")
    uplink, now = start_uplink(tmp_path / "a"), time.time()
    uplink.send(quiet_report(now - 1))
    assert uplink.flush(90)
    uplink.send(Report(traffic=[{"start": now - 60, "end": now, "rows": zlib.compress(b"")}]))
    time.sleep(0.3)
    assert uplink.spooled == 1
    uplink.send(quiet_report(now))
    wait_for(lambda: collector.store.traffic.waiting(1))

import time

import pytest

from floodline_agent.uplink.clock import Offset, measure
from floodline_agent.uplink.outbox import Outbox
from floodline_common.boot import steady_time
from floodline_proto.v1.uplink_pb2 import Receipt, Timing
from support.fleet import quiet_report

BOOT = 1_800_000_000.0


def round_trip(previous, true_offset, there, back):
    arrival = BOOT + 100 + there + true_offset
    return measure(previous, 100, Timing(received=arrival, answered=arrival + 5), 105 + there + back, BOOT).seconds


def test_a_lopsided_round_trip_does_not_move_the_offset():
    assert round_trip(None, 0, there=3, back=0.001) == 0
    assert round_trip(Offset(3600, BOOT), 3600.02, there=0.001, back=2) == 3600


def test_a_real_difference_does():
    assert round_trip(None, -3600, there=0.01, back=0.01) == -3600
    assert round_trip(Offset(3600, BOOT), 3600.2, there=0.01, back=0.01) == 3600.2
    assert round_trip(Offset(0.3, BOOT), 0.01, there=0.01, back=0.01) == 0


def test_reports_keep_the_offset_of_when_they_were_made(tmp_path, monkeypatch):
    true_time, outbox = time.time, Outbox(tmp_path, 100_000)

    def set_clock(error):
        monkeypatch.setattr(time, "time", lambda: true_time() + error)

    def measure_clock():
        parcel = outbox.next_parcel(even_empty=True)
        assert not parcel.upload.reports
        sent, receipt = steady_time(), Receipt(timing=Timing(received=true_time(), answered=true_time()))
        outbox.settle(parcel, receipt, sent, steady_time())

    for error in (-86_400, 3600):
        set_clock(error)
        outbox.add(quiet_report())
    measure_clock()
    outbox.add(quiet_report())
    set_clock(0)
    outbox.add(quiet_report())
    measure_clock()
    offsets = [timed.clock_offset for timed in outbox.next_parcel(even_empty=False).upload.reports]
    outbox.spool.close()
    assert offsets == pytest.approx([86_400, -3600, -3600, 0], abs=1)

"""Reports and exceptions keep their true times, however wrong the agent's clock is and whenever it is set."""

import time
from contextlib import closing

import pytest

from floodline_agent.uplink import clock, outbox
from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_collector.store import open_store
from floodline_common.times import DAY, HOUR
from floodline_proto.v1.uplink_pb2 import Receipt, Timing
from support.fleet import ServerThread, attack_report
from support.waiting import wait_for

NOW = 1_800_000_000


class Machine:
    """Its clocks stand still until the test moves them."""

    def __init__(self, monkeypatch, folder):
        self.true_time, self.error, self.outbox = float(NOW), 0.0, None
        self._folder = folder
        monkeypatch.setattr(time, "time", lambda: self.true_time + self.error)
        monkeypatch.setattr(time, "clock_gettime", lambda _: self.true_time - self._booted)
        monkeypatch.setattr(outbox, "boot_id", lambda: str(self._booted))

    def boot(self, error):
        """A clock that is wrong by "1970" starts from 0."""
        self._booted, self.error = self.true_time, -self.true_time if error == "1970" else error
        self.true_time += 20
        if self.outbox:
            self.outbox.spool.close()
        self.outbox = outbox.Outbox(self._folder, 100_000)

    def report(self, after=0):
        self.true_time += after
        self.outbox.add(attack_report(time.time()))
        return self.true_time

    def measure(self, mistake=0):
        answer = Receipt(timing=Timing(received=self.true_time + mistake, answered=self.true_time + mistake))
        self.outbox.settle(outbox.Parcel(self.outbox.greeting()), answer, clock.steady_time(), clock.steady_time())

    def true_ends(self):
        reports = self.outbox.next_parcel(even_empty=True).upload.reports
        return [timed.report.packets[0].end + timed.clock_offset for timed in reports]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    made = Machine(monkeypatch, tmp_path)
    yield made
    made.outbox.spool.close()


@pytest.mark.parametrize("error", ["1970", -HOUR, HOUR, 10])
@pytest.mark.parametrize("measured", [False, True])
def test_evidence_that_was_held_while_the_clock_was_set(machine, error, measured):
    machine.boot(error)
    if measured:
        machine.measure()
    held, made = attack_report(time.time()), machine.true_time
    machine.true_time, machine.error = made + 1, 0
    machine.outbox.add(held)
    later = machine.report(after=1)
    machine.measure()
    assert machine.true_ends() == [made, later]


@pytest.mark.parametrize("next_error", ["1970", 0, HOUR])
@pytest.mark.parametrize("put_right_by", ["a collector", "NTP"])
def test_a_boots_early_reports_go_by_what_it_later_learnt(machine, put_right_by, next_error):
    machine.boot("1970")
    made = [machine.report()]
    if put_right_by == "NTP":
        machine.error = 0
    else:
        machine.measure()
    made.append(machine.report(after=100))
    machine.true_time += 600
    machine.boot(next_error)
    machine.measure()
    # With no collector's word, a clock is taken to have been as wrong as it is after the reboot, where that can be.
    doubt = HOUR if (put_right_by, next_error) == ("NTP", HOUR) else 0
    assert machine.true_ends() == [moment - doubt for moment in made]


@pytest.mark.parametrize(("error", "next_error"), [("1970", 0), ("1970", "1970"), (400 * DAY, 0)])
def test_reports_whose_time_cannot_be_known_end_ten_minutes_before_the_restart(machine, error, next_error):
    machine.boot(error)
    machine.report()
    machine.report(after=5000)
    machine.boot(next_error)
    started = machine.true_time
    machine.true_time += 300
    machine.measure()
    assert machine.true_ends() == [started - 5600, started - 600]


@pytest.mark.parametrize(("error", "off_for"), [(0, 600), (HOUR, 2 * HOUR), (-HOUR, 600), (0, 400 * DAY)])
def test_a_clock_that_is_as_wrong_after_a_reboot_is_corrected(machine, error, off_for):
    machine.boot(error)
    made = machine.report()
    machine.true_time += off_for
    machine.boot(error)
    machine.measure()
    assert machine.true_ends() == [made]


def test_a_report_is_sent_again_with_the_same_offset(machine):
    machine.boot("1970")
    made = machine.report()
    for mistake in (0, 0.3):
        machine.measure(mistake)
        assert machine.true_ends() == [made]


@pytest.mark.parametrize("connected", [True, False])
def test_an_exception_ends_on_time_after_the_clock_is_set(tmp_path, monkeypatch, connected):
    error, heard, expires = -DAY, [], time.time() + 600
    true_boot_time = clock.boot_time
    monkeypatch.setattr(outbox, "boot_time", lambda: true_boot_time() + error)

    def ends_at(moment):
        uplink.reconfigure(UplinkSettings())  # Wakes its thread.
        return heard and [exception.expires for exception in heard[-1]] == [pytest.approx(moment, abs=60)]

    with closing(open_store(":memory:")) as store, closing(Uplink(UplinkSettings(), tmp_path, heard.append)) as uplink:
        store.exceptions.grant(1, "192.0.2.7", "udp-flood", expires, 300, 2e6)
        with ServerThread(store, tmp_path / "collector") as collector:
            collector.enrol("edge", tmp_path)
            uplink.start()
            wait_for(lambda: ends_at(expires - DAY), "the exception")
            if connected:
                error = 0
                wait_for(lambda: ends_at(expires), "its new end", seconds=20)
        error = 0
        wait_for(lambda: ends_at(expires), "its new end", seconds=20)

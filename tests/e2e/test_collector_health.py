"""A real collector whose store or jobs are broken says so: to its destinations, on /healthz and by its heartbeat."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

import httpx
import pytest

from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_collector.model.ban import Ban
from support.alerting import VICTIM, Hook, receiver
from support.damage import damaged_page
from support.faults import filled, small_disk
from support.fleet import Collector, attack_report, quiet_report
from support.needs import needs_root
from support.waiting import wait_for

BANS = 'networks = ["203.0.113.0/24"]\nmin_packets_per_second = 100'


@pytest.fixture
def pager():
    with receiver() as state:
        yield state


def paging(pager):
    return f'[[alerts.destination]]\nname = "pager"\nwebhook = "{pager.url}"\n'


def blind_alert(pager, saying="", event=None):
    def find():
        blind = (alert for alert in pager.documents if alert["kind"] == "blind" and event in (None, alert["event"]))
        return next((alert for alert in blind if saying in alert["summary"]), None)

    return wait_for(find, f"a blind alert ({event}) that says {saying!r}")


def health(collector):
    return httpx.get(f"http://127.0.0.1:{collector.web_port}/healthz", trust_env=False).status_code


@contextmanager
def reporting(state_dir, make_report):
    stop = threading.Event()

    def report():
        while not stop.wait(0.2):
            uplink.send(make_report())

    with closing(Uplink(UplinkSettings(timeout=3), state_dir)) as uplink:
        uplink.start()
        (thread := threading.Thread(target=report)).start()
        try:
            yield uplink
        finally:
            stop.set()
            thread.join()


def assert_pages_through(fault, cause, collector, pager, tmp_path):
    """The agent first connects, and the flood begins, when the collector is already blind."""
    collector.enrol("web1", tmp_path / "web1")
    assert health(collector) == 200
    with collector.store() as store:
        # A collector notes who is enrolled each time that it signs in.
        before = store.agents.collectors()[0].last_heard
        wait_for(lambda: store.agents.collectors()[0].last_heard > before)
    with fault:
        opened = blind_alert(pager, cause, "open")
        assert (opened["level"], health(collector)) == ("critical", 503)
        with reporting(tmp_path / "web1", attack_report) as uplink:
            named = blind_alert(pager, f"Voting attack: web1 ({VICTIM}")
        assert list(named["agents"]) == ["web1"]
        assert uplink.spooled > 0
    with reporting(tmp_path / "web1", quiet_report):
        assert blind_alert(pager, event="close")["key"] == named["key"] == opened["key"]
    assert health(collector) == 200
    with collector.store() as store:
        assert len(store.reports.notable(0, 2**40)) == uplink.spooled
        assert [incident.finding.target for incident in store.incidents.between(0, 2**40)] == [VICTIM]
    assert "Traceback" not in collector.log.read_text()


@needs_root
def test_a_full_disk(tmp_path, pager):
    with small_disk(tmp_path / "disk") as disk, Collector(tmp_path, paging(pager), state_dir=disk) as collector:

        @contextmanager
        def full():
            # Or the log would have room of its own to use again.
            with collector.store() as store:
                store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with filled(disk):
                yield

        assert_pages_through(full(), "disk", collector, pager, tmp_path)


def test_a_damaged_page(tmp_path, pager):
    with Collector(tmp_path, paging(pager)) as collector:
        assert_pages_through(damaged_page(collector.db, "incidents"), "is damaged", collector, pager, tmp_path)


def test_postgresql_away(tmp_path, pager, own_postgres):
    @contextmanager
    def away():
        own_postgres.stop()
        try:
            yield
        finally:
            own_postgres.start()

    with Collector(tmp_path, paging(pager), db=own_postgres.new_location()) as collector:
        assert_pages_through(away(), "connection failed", collector, pager, tmp_path)
    assert "s3cret" not in str(pager.documents)


def test_postgresql_frozen(tmp_path, pager, own_postgres):
    @contextmanager
    def frozen():
        tell([server := own_postgres.pid], signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(server)], capture_output=True).stdout.split()
        tell(processes := [server, *map(int, children)], signal.SIGSTOP)
        try:
            yield
        finally:
            tell(processes, signal.SIGCONT)

    def tell(processes, number):
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, number)

    with Collector(tmp_path, paging(pager), db=own_postgres.new_location()) as collector:
        assert_pages_through(frozen(), "postgresql:", collector, pager, tmp_path)


def test_a_deleted_state_folder_acknowledges_nothing(tmp_path, pager):
    with Collector(tmp_path, paging(pager)) as collector:
        collector.enrol("web1", tmp_path / "web1")
        with reporting(tmp_path / "web1", quiet_report) as uplink:
            wait_for(lambda: uplink.collector)
            shutil.rmtree(collector.state_dir)
            blind_alert(pager, "was deleted", "open")
            assert health(collector) == 503
            assert uplink.spooled > 5


def test_a_failing_job_alerts_and_a_restart_that_mends_it_closes_the_alert(tmp_path, pager):
    with Collector(tmp_path, paging(pager)) as collector, collector.store() as store:
        store.database.execute("ALTER TABLE incidents RENAME TO mislaid")
        opened = blind_alert(pager, "job fails", "open")
        assert health(collector) == 503
        collector.kill()
        store.database.execute("ALTER TABLE mislaid RENAME TO incidents")
        collector.start()
        assert blind_alert(pager, event="close")["key"] == opened["key"]
        wait_for(lambda: not list(collector.state_dir.glob("blind-*")))


def test_a_ban_ends_on_time_though_the_store_is_damaged(tmp_path):
    hook = Hook(tmp_path)
    with Collector(tmp_path, f'[bans]\nhook = "{hook.path}"\narmed = true\n{BANS}') as collector:
        with collector.store() as store:
            store.bans.add(Ban(VICTIM, time.time(), time.time() + 8))
            wait_for(lambda: any(ban.placed for ban in store.bans.since(0)), "the ban")
        with damaged_page(collector.db, "incidents"):
            wait_for(lambda: health(collector) == 503)
            wait_for(lambda: hook.actions[-1] == "unban", "the unban")


@pytest.mark.parametrize("recorded", [True, False])
def test_a_ban_ends_on_time_though_the_state_folder_is_deleted(tmp_path, recorded):
    hook = Hook(tmp_path)
    with Collector(tmp_path, f'[bans]\nhook = "{hook.path}"\narmed = true\n{BANS}') as collector:
        if not recorded:
            hook.first_runs(f"rm -rf {collector.state_dir}")
        with collector.store() as store:
            store.bans.add(Ban(VICTIM, time.time(), time.time() + 8))
            wait_for(lambda: hook.calls and (not recorded or store.bans.live()[0].placed), "the ban")
        shutil.rmtree(collector.state_dir, ignore_errors=True)
        wait_for(lambda: hook.actions[-1] == "unban", "the unban")

"""Faults with real processes. FLOODLINE_FAULTS=500 makes the random test longer."""

import json
import os
import random
import subprocess
import time
from collections import Counter

import pytest

from support.alerting import receiver
from support.faults import Link, Reporter, filled, small_disk, tear_spool
from support.fleet import FLOODLINE, FLOODLINE_AGENT, Collector
from support.needs import needs_root
from support.waiting import free_port, wait_for

HOUR = 3600


@pytest.fixture
def agent(tmp_path):
    with Reporter(tmp_path / "agent") as reporter:
        yield reporter


def test_random_faults_lose_and_repeat_nothing(tmp_path, agent):
    chance = random.Random(7)

    def kill_agent():
        agent.kill()
        agent.start()

    def kill_collector():
        collector.kill()
        collector.start()

    def cut_link():
        link.cut()

    def stall(*directions):
        link.stall(*directions)
        connections = link.connections
        wait_for(lambda: link.connections > connections, "the agent to give up on the stalled link")
        link.resume()

    def stall_link():
        stall("up", "down")

    def lose_receipts():
        stall("down")

    def tear_spool_files():
        link.stall("up")
        agent.spool_more(5)
        agent.kill()
        tear_spool(agent.state_dir, chance)
        link.cut()
        link.resume()
        agent.start()

    def set_clock_an_hour_off():
        link.stall("up")
        agent.kill()
        agent.start(clock_error=chance.choice([-HOUR, HOUR]))
        link.resume()

    kinds = [kill_agent, kill_collector, cut_link, stall_link, lose_receipts, tear_spool_files, set_clock_an_hour_off]
    faults = (kinds * 1000)[: int(os.environ.get("FLOODLINE_FAULTS", 14))]
    chance.shuffle(faults)
    with Collector(tmp_path / "collector") as collector, Link(collector.address) as link, collector.store() as store:
        collector.enrol("web1", agent.state_dir, [link.address])
        agent.start()
        for fault in faults:
            # Most faults hit a working link; the rest hit the recovery from the fault before.
            if chance.random() < 0.7:
                agent.wait_for_delivery(store)
            time.sleep(chance.uniform(0, 0.2))
            fault()
        reports = agent.finish_and_check(store)
    assert "is torn" in agent.log.read_text()
    assert "Traceback" not in collector.log.read_text()
    print(reports, "reports through", dict(Counter(fault.__name__ for fault in faults)))


@needs_root
def test_a_full_collector_disk_acknowledges_nothing_until_there_is_room(tmp_path, agent):
    with (
        small_disk(tmp_path / "disk") as disk,
        Collector(tmp_path / "collector", state_dir=disk) as collector,
        collector.store() as store,
    ):
        collector.enrol("web1", agent.state_dir)
        agent.start()
        agent.wait_for_delivery(store)
        with filled(disk):
            agent.says("cannot store anything at present")
            assert "acknowledging nothing" in collector.log.read_text()
        agent.finish_and_check(store)


@needs_root
def test_a_full_agent_disk_loses_nothing(tmp_path):
    with (
        small_disk(tmp_path / "agent") as disk,
        Reporter(disk) as agent,
        Collector(tmp_path / "collector") as collector,
        collector.store() as store,
    ):
        collector.enrol("web1", disk)
        collector.stop()
        agent.start()
        with filled(disk):
            agent.says("holding reports in memory")
            agent.spool_more(20)
            collector.start()
            agent.wait_for_delivery(store)
        agent.finish_and_check(store)


def test_two_collectors_on_postgresql(tmp_path, agent, own_postgres):
    db = own_postgres.new_location()
    with (
        Collector(tmp_path / "first", db=db) as first,
        Collector(tmp_path / "second", db=db, state_dir=first.state_dir) as second,
    ):
        first.enrol("web1", agent.state_dir, [first.address, second.address])
        agent.start()
        agent.says(f"connected to collector {first.address}")
        first.kill()
        agent.says(f"connected to collector {second.address}")
        own_postgres.stop()
        agent.says("cannot store anything at present")
        own_postgres.start()
        with second.store() as store:
            agent.finish_and_check(store)
            agent.start()
            agent.wait_for_delivery(store)
        first.run("agents", "revoke", "web1")
        agent.says(f"collector {second.address}: the certificate of web1 was revoked")
    assert "Traceback" not in first.log.read_text() + second.log.read_text()


def test_the_commands_enrol_list_and_revoke(tmp_path, agent):
    config = tmp_path / "agent.toml"
    config.write_text(f'state_dir = "{agent.state_dir}"')

    def enroll(*arguments, **options):
        command = [FLOODLINE_AGENT, "enroll", "--config", config, *arguments]
        return subprocess.run(command, capture_output=True, text=True, **options)

    with Collector(tmp_path / "collector") as collector, collector.store() as store:
        token = collector.run("agents", "invite", "web1")
        assert "Enrolled as web1" in enroll(input=token).stderr
        for spent in (enroll(token.strip()), enroll(env={**os.environ, "FLOODLINE_TOKEN": token})):
            assert spent.returncode == 1 and len(spent.stderr.splitlines()) == 1
            assert "already been used" in spent.stderr
        agent.start(clock_error=HOUR)
        agent.wait_for_delivery(store)
        (listed,) = json.loads(collector.run("agents", "list", "--json"))["agents"]
        assert (listed["name"], listed["state"]) == ("web1", "connected")
        assert listed["clock_offset"] == pytest.approx(-HOUR, abs=5)
        collector.run("agents", "revoke", "web1")
        agent.says("was revoked")
        assert collector.run("agents", "list").splitlines()[1].split()[:2] == ["web1", "revoked"]


def test_a_second_collector_on_the_same_file_says_so(tmp_path):
    with Collector(tmp_path) as collector:
        other = tmp_path / "other.toml"
        other.write_text(collector.config.read_text().replace(collector.address, f"127.0.0.1:{free_port()}"))
        second = subprocess.run([FLOODLINE, "serve", "--config", other], capture_output=True, text=True, timeout=90)
    assert second.returncode == 1
    assert "another collector is running on this file" in second.stderr


@needs_root
def test_a_collector_that_starts_on_a_full_disk_stays_up_and_says_that_it_is_blind(tmp_path):
    with small_disk(tmp_path / "disk") as disk, receiver() as pager:
        config = f'[[alerts.destination]]\nname = "pager"\nwebhook = "{pager.url}"'
        with Collector(tmp_path, config, state_dir=disk) as collector, collector.store() as store:
            collector.kill()
            # Or the log would have room of its own to use again.
            store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with filled(disk):
                collector.start()
                wait_for(lambda: any(alert["kind"] == "blind" for alert in pager.documents), "a blind alert")

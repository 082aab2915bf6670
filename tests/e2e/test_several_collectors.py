"""Two real collectors on one PostgreSQL, while an agent reports a flood."""

import math
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_collector.store import open_store
from support.alerting import VICTIM, Hook, receiver
from support.evidence import sequences, symptoms
from support.fleet import Collector, attack_report
from support.postgres import PASSWORD
from support.waiting import wait_for


@contextmanager
def flood(uplink):
    """Yields the end times of the reports sent so far, one a second. It stops by itself after five minutes."""
    ends, over = [], threading.Event()

    def report():
        first = math.ceil(time.time())
        for end in range(first, first + 300):
            if over.wait(max(0, end - time.time())):
                return
            uplink.send(attack_report(end))
            ends.append(end)

    (sender := threading.Thread(target=report)).start()
    try:
        yield ends
    finally:
        over.set()
        sender.join()


@pytest.fixture
def site(own_postgres, tmp_path):
    """The first collector owns every job that is not shared, and the agent knows both."""
    with ExitStack() as stack:
        webhook, hook = stack.enter_context(receiver()), Hook(tmp_path)
        config = (
            f'[[alerts.destination]]\nname = "ops"\nwebhook = "{webhook.url}"\n'
            f'[bans]\nhook = "{hook.path}"\narmed = true\nnetworks = ["{VICTIM}"]\nmin_packets_per_second = 1\n'
        )
        shared = {"db": own_postgres.url, "state_dir": tmp_path / "keys"}
        collectors = [stack.enter_context(Collector(tmp_path / name, config, **shared)) for name in ("a", "b")]
        collectors[0].enrol("edge", tmp_path / "agent", [collector.address for collector in collectors])
        uplink = stack.enter_context(closing(Uplink(UplinkSettings(), tmp_path / "agent")))
        uplink.start()
        store = stack.enter_context(closing(open_store(own_postgres.url)))
        yield SimpleNamespace(collectors=collectors, uplink=uplink, store=store, webhook=webhook, hook=hook)
    assert not any(PASSWORD in collector.log.read_text() for collector in collectors)


def fused_past(store, moment):
    return any(incident.finding.end > moment for incident in store.incidents.open_ones())


def assert_nothing_was_lost(site, ends):
    store = site.store
    assert site.uplink.flush(90)
    assert len(sequences(store, "edge")) == len(ends)

    def has_no_gap():
        points = store.timeline.read("default", ends[0], ends[-1] - 1, 1000)
        attacked = {second for p in points if p.severity for second in range(p.start, p.start + p.seconds)}
        return attacked >= set(range(ends[0], ends[-1] - 1))

    wait_for(has_no_gap, "a timeline with no gap")
    assert len(store.incidents.between(0, time.time())) == 1
    wait_for(lambda: len(site.webhook.documents) >= 2 and not store.alerts.waiting(), "the alerts")
    assert sorted((alert["kind"], alert["event"]) for alert in site.webhook.documents) == [
        ("attack", "open"),
        ("ban", "open"),
    ]


def test_killing_either_collector_loses_no_evidence_alert_or_unban(site):
    first, second = site.collectors
    site.webhook.status = 503
    with flood(site.uplink) as ends:
        wait_for(lambda: site.webhook.refusals and any(ban.placed for ban in site.store.bans.live()), "the ban")
        first.kill()
        site.webhook.status = 200
        killed = time.time()
        wait_for(lambda: fused_past(site.store, killed + 1), "the second collector to take over")
        wait_for(lambda: len(site.webhook.documents) == 2 and not site.store.alerts.waiting(), "the alerts")
        first.start()
        second.kill()
        killed = time.time()
        wait_for(lambda: fused_past(site.store, killed + 1), "the first collector to take over")
    assert_nothing_was_lost(site, ends)
    site.store.bans.lift(VICTIM, time.time(), by_hand=True)
    wait_for(lambda: not site.store.bans.live(), "the unban")
    assert [call.split()[-1] for call in site.hook.calls] == ["ban", "unban"]


def test_while_postgres_is_away_agents_spool_and_then_everything_resumes(site, own_postgres):
    with flood(site.uplink) as ends:
        wait_for(lambda: len(site.webhook.documents) == 2 and not site.store.alerts.waiting(), "the alerts")
        own_postgres.stop()
        wait_for(lambda: site.uplink.spooled >= 3, "the agent to spool")
        wait_for(lambda: any("postgresql://" in c.log.read_text() for c in site.collectors), "a collector to say so")
        own_postgres.start()
        restarted = time.time()
        wait_for(lambda: fused_past(site.store, restarted + 1), "fusion to resume")
    assert_nothing_was_lost(site, ends)
    assert [collector.process.poll() for collector in site.collectors] == [None, None]


def test_two_collectors_share_the_services_and_find_what_one_does_though_one_is_killed(postgres, tmp_path):
    """A router reports both services' victims together, and a host of one suffers from the attack on the other."""
    shop, mail, start = "203.0.113.10", "198.51.100.10", int(time.time()) - 60
    config = (
        f'[[service]]\nname = "shop"\nnetworks = ["{shop}"]\n'
        f'[[service]]\nname = "mail"\nnetworks = ["{mail}"]\nagents = ["edge"]\n'
    )

    def send(uplink, store, seconds):
        for end in seconds:
            report = attack_report(end, shop)
            report.packets[0].targets.extend(attack_report(end, mail).packets[0].targets)
            report.MergeFrom(symptoms(end - 1, shop).report)
            uplink.send(report)
        assert uplink.flush(90)
        wait_for(lambda: not store.database.query("SELECT 1 FROM stale_spans"), "fusion")

    def run(folder, count):
        shared = {"db": postgres.new_location(), "state_dir": folder / "keys"}
        with ExitStack() as stack:
            collectors = [stack.enter_context(Collector(folder / str(n), config, **shared)) for n in range(count)]
            collectors[0].enrol("edge", folder / "agent")
            uplink = stack.enter_context(closing(Uplink(UplinkSettings(), folder / "agent")))
            uplink.start()
            store = stack.enter_context(collectors[0].store())
            if count > 1:
                wait_for(lambda: all("of 2 on this store" in one.log.read_text() for one in collectors), "the deal")
            send(uplink, store, range(start, start + 5))
            for other in collectors[1:]:
                other.kill()
            send(uplink, store, range(start + 5, start + 10))
            findings = {(one.finding, one.part_of is None) for one in store.incidents.unjoined(0, math.inf)}
            return findings, [store.timeline.read(name, start - 30, start + 30) for name in ("shop", "mail")]

    findings, timelines = run(tmp_path / "two", 2)
    assert (findings, timelines) == run(tmp_path / "one", 1)
    assert {(finding.service, finding.kind, finding.end, stands) for finding, stands in findings} == {
        ("shop", "attack", start + 9, True),
        ("mail", "attack", start + 9, True),
        ("mail", "overload", start + 9, False),
    }

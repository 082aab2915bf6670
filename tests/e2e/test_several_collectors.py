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
    """The first collector owns every job, and the agent knows both."""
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
    assert len(store.reports.sequences("edge")) == len(ends)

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

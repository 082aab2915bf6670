"""An agent with thousands of victims holds up no other. These count rows and order, never time."""

from contextlib import contextmanager
from functools import partial

import pytest

from floodline_collector.alerts.outbox import Planner
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.mitigation.reconcile import Reviewer
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.clock import Moment
from floodline_collector.model.service import Service
from support.evidence import T0, VICTIM, Feeder, flood, symptoms

PAGER = {"apprise": "pagerduty://key@token"}
WEBHOOK = {"webhook": "http://127.0.0.1:9"}


def crowd(at, first, count, target="10.{}.{}.1", **options):
    heard = flood(at, agent="noisy")
    windows = [flood(at, target.format(*divmod(n, 250)), **options) for n in range(first, first + count)]
    heard.report.packets[0].ClearField("targets")
    heard.report.packets[0].targets.extend(one.report.packets[0].targets[0] for one in windows)
    return heard


def planner_for(store, destination):
    return Planner(store, AlertSettings(destination=[{"name": "ops", **destination}]), [Service()], T0)


def plan_all(planner, now):
    for _ in range(10):
        planner.queue_alerts(now)


@pytest.fixture
def rows_read(store, monkeypatch):
    """Gives how many rows a call reads."""
    counts, query = [], store.database.query
    monkeypatch.setattr(store.database, "query", lambda *sql: counts.append(len(rows := query(*sql))) or rows)

    def count(call):
        counts.clear()
        call()
        return sum(counts)

    return count


@pytest.mark.parametrize("noisy_target", ["10.{}.{}.1", "10.{}.{}.0/24"])
@pytest.mark.parametrize("victim", [VICTIM, "192.0.2.0/24"])
def test_no_pass_reads_the_open_incidents_of_a_noisy_agent(store, rows_read, noisy_target, victim):
    feeder, planner = Feeder(store), planner_for(store, WEBHOOK)
    reviewer = Reviewer(store, BanSettings(hook="/bin/true"), "keeper")
    feeder.feed(crowd(T0, 0, 300, noisy_target), symptoms(T0, "10.0.0.0/8", agent="noisy"), now=T0 + 1)
    for now in (T0 + 1, T0 + 60):
        reviewer.review(Moment(now, now))
        plan_all(planner, now)
    now = T0 + 200
    feeder.add(flood(now, victim), symptoms(now))
    passes = [feeder.urgent_pass, feeder.engine.thorough_pass, planner.queue_alerts]
    passes.append(lambda now: reviewer.review(Moment(now, now)))
    assert max(rows_read(partial(one, now + 1)) for one in passes) < 30
    assert victim in {message.alert.target for message in store.alerts.latest(3)}


def test_another_agents_flood_is_recorded_first_and_every_victim_after_it(store):
    feeder = Feeder(store)
    feeder.add(crowd(T0, 0, 300), flood(T0 + 1))
    assert feeder.urgent_pass(T0 + 2)
    assert [incident.finding.target for incident in store.incidents.open_ones()] == [VICTIM]
    assert feeder.engine.crowd_pass(T0 + 2)
    assert len(store.incidents.open_ones()) == 301


def test_a_flood_in_the_crowd_still_takes_the_blame_for_its_hosts_symptoms(store):
    feeder = Feeder(store)
    feeder.add(crowd(T0, 0, 100), flood(T0, a=False), symptoms(T0, "10.0.0.1"), symptoms(T0, "0.0.0.0/1", agent="fw"))
    feeder.add(flood(T0, "10.9.9.9", a=False), symptoms(T0, VICTIM, agent="web2"))
    feeder.urgent_pass(T0 + 2)
    targets = {incident.finding.target for incident in store.incidents.open_ones()}
    assert VICTIM in targets and "10.9.9.9" not in targets


def test_new_victims_are_recorded_ahead_of_those_that_have_an_incident(store):
    feeder = Feeder(store)
    feeder.feed(crowd(T0, 0, 60), now=T0 + 1)
    feeder.feed(crowd(T0 + 1, 0, 70), now=T0 + 2)
    assert sorted(n for (n,) in store.database.query("SELECT id FROM incidents ORDER BY revision LIMIT 10")) == [
        *range(61, 71)
    ]


def test_a_restart_between_the_passes_loses_no_victim(store):
    feeder = Feeder(store)
    feeder.add(crowd(T0, 0, 100))
    feeder.urgent_pass(T0 + 1)
    assert len(Feeder(store).feed(now=T0 + 2)) == 100


def test_victims_are_recorded_in_small_transactions_and_never_ahead_of_their_prefix(store, monkeypatch):
    feeder, listed, transaction = Feeder(store), set(), store.database.transaction
    sizes, depth = set(), []

    @contextmanager
    def watching(lock=None):
        if not depth:
            listed.update(incident.finding.target for incident in store.incidents.open_ones())
            sizes.add(store.incidents.newest_id())
        depth.append(lock)
        with transaction(lock):
            yield
        depth.pop()

    monkeypatch.setattr(store.database, "transaction", watching)
    feeder.feed(crowd(T0, 0, 200), flood(T0 + 0.5, "10.0.0.0/16", agent="noisy"), now=T0 + 2)
    assert listed == {"10.0.0.0/16"}
    assert len(sizes) > 4


def test_another_agents_page_is_sent_ahead_of_older_and_newer_victims(store):
    feeder, planner = Feeder(store), planner_for(store, WEBHOOK)
    planner.queue_alerts(T0)
    feeder.feed(crowd(T0, 0, 300), now=T0 + 1)
    feeder.feed(flood(T0 + 1), now=T0 + 2)
    planner.queue_alerts(T0 + 2)
    assert store.alerts.waiting()["ops"] < 300
    feeder.feed(crowd(T0 + 2, 300, 100), now=T0 + 3)
    plan_all(planner, T0 + 3)
    sent = [store.alerts.claim("ops", T0 + 4, T0 + 20).alert.target for _ in range(401)]
    assert (sent[0], len(set(sent))) == (VICTIM, 401)


def test_victims_that_keep_changing_do_not_starve_those_behind_them(store):
    feeder, planner = Feeder(store), planner_for(store, WEBHOOK)
    for second in range(3):
        feeder.feed(crowd(T0 + second, 0, 250), now=T0 + second + 1)
        planner.queue_alerts(T0 + second + 1)
    assert store.alerts.waiting() == {"ops": 250}
    feeder.feed(symptoms(T0 + 2, "10.0.0.0/8"), crowd(T0 + 3, 0, 250, rate=5e7, link=1e9), now=T0 + 4)
    plan_all(planner, T0 + 4)
    assert store.alerts.waiting() == {"ops": 500}


def test_a_noisy_agents_storm_does_not_swallow_another_agents_page(store):
    feeder, planner = Feeder(store), planner_for(store, PAGER)
    for second in range(3):
        feeder.feed(crowd(T0 + second, 100 * second, 100), now=T0 + second + 1)
        plan_all(planner, T0 + second + 1)
    feeder.feed(flood(T0 + 3), crowd(T0 + 3, 300, 100), now=T0 + 4)
    plan_all(planner, T0 + 4)
    assert [message.alert.target for message in store.alerts.latest(9)] == [None, VICTIM]
    plan_all(planner_for(store, PAGER), T0 + 9)
    assert "400 in all" in store.alerts.latest(1)[0].alert.summary

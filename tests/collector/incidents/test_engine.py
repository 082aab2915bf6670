"""Fusion that fails, and what an urgent pass takes on."""

import pytest

from floodline_collector.fusion.fuse import fuse
from floodline_collector.incidents.engine import reviser
from support.evidence import T0, VICTIM, Feeder, flood, symptoms


@pytest.fixture
def fails_on(monkeypatch):
    """The agents whose reports make fusion raise; "*" for any evidence, or none."""
    agents = set()

    def failing(heard, *rest):
        if agents & {"*", *(one.agent for one in heard)}:
            raise MemoryError
        return fuse(heard, *rest)

    monkeypatch.setattr(reviser, "fuse", failing)
    return agents


def test_a_span_that_failed_is_fused_at_the_next_pass_and_still_pages(store, fails_on):
    feeder = Feeder(store)
    fails_on.add("*")
    assert feeder.feed(flood(T0), now=T0 + 1) == []
    fails_on.clear()
    assert [incident.is_open for incident in feeder.feed(now=T0 + 3)] == [True]
    assert store.unfused.between() == []


def test_one_report_that_fails_hides_no_other_attack_and_is_counted_when_given_up(store, fails_on, caplog):
    feeder = Feeder(store)
    fails_on.add("odd")
    found = feeder.feed(flood(T0), flood(T0, "192.0.2.8", agent="odd"), flood(T0 + 40), now=T0 + 41)
    assert [(incident.finding.target, incident.is_open) for incident in found] == [(VICTIM, True)]
    tries = 0
    while (next_try := store.unfused.between()[0].next_try) is not None:
        feeder.feed(now=next_try + 2)
        tries += 1
    assert 5 < tries < 15
    assert [(period.start, period.problem) for period in store.unfused.between()] == [(T0, "MemoryError()")]
    assert ["given up" in record.message for record in caplog.records] == [False, True]
    fails_on.clear()
    store.unfused.try_all_again()
    assert (len(feeder.feed(now=T0 + 10**5)), store.unfused.between()) == (2, [])


def test_a_damaged_report_holds_up_no_other(store, caplog):
    feeder = Feeder(store)
    feeder.add(flood(T0, "192.0.2.8", agent="odd"))
    store.database.execute("UPDATE notable_reports SET body = ?", (b"damaged",))
    assert [incident.finding.target for incident in feeder.feed(flood(T0 + 1), now=T0 + 2)] == [VICTIM]
    assert ["odd" in record.message for record in caplog.records] == [True]


def test_an_urgent_pass_weighs_only_the_targets_that_new_reports_tell_of(store, monkeypatch):
    feeder, recorded = Feeder(store), []
    feeder.feed(flood(T0, "192.0.2.8", agent="a"), flood(T0, "192.0.2.9", agent="b"), flood(T0), now=T0 + 1)
    monkeypatch.setattr(reviser.lifecycle, "record", lambda _, findings, *rest: recorded.extend(findings) or True)
    feeder.add(flood(T0, "192.0.2.8", agent="c"), symptoms(T0, lasting=False))
    feeder.urgent_pass(T0 + 1)
    assert {one.target: one.traffic.packets_per_second for one in recorded} == {"192.0.2.8": 100_000, VICTIM: 50_000}


def test_a_long_past_is_fused_a_few_minutes_at_a_time_into_one_incident(store, monkeypatch):
    sizes, feeder = [], Feeder(store)
    monkeypatch.setattr(reviser, "fuse", lambda heard, *rest: sizes.append(len(heard)) or fuse(heard, *rest))
    feeder.add(*(flood(T0 + second) for second in range(900)))
    feeder.engine.catch_up(T0 + 900)
    [incident] = store.incidents.between(0, 2 * T0)
    assert (incident.finding.start, incident.finding.end) == (T0, T0 + 899.9)
    assert max(sizes) < 400

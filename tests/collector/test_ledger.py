"""Incidents over time: their ids, their opening and their end."""

from floodline_collector import actions
from floodline_collector.store import open_store
from support.evidence import T0, Feeder, alarm, calm, flood, symptoms


def test_an_incident_keeps_its_id_and_notes_across_a_restart(store_location):
    first = open_store(store_location)
    [opened] = Feeder(first).feed(flood(T0), now=T0 + 1)
    actions.add_note(first, opened, "called the upstream", T0)
    Feeder(first).add(flood(T0 + 5, rate=900_000))
    first.close()
    second = open_store(store_location)
    [resumed] = Feeder(second).feed(now=T0 + 7)
    assert (resumed.id, resumed.is_open, resumed.finding.traffic.packets_per_second) == (opened.id, True, 900_000)
    assert [note.text for note in second.incidents.notes(opened.id)] == ["called the upstream"]
    second.close()


def test_a_late_report_that_bridges_two_incidents_leaves_a_pointer(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0))
    early, late = feeder.feed(flood(T0 + 500))
    actions.add_note(store, late, "second wave", T0)
    store.incidents.acknowledge(late.id, T0)
    [whole] = feeder.feed(flood(T0 + 250))
    assert (whole.id, whole.acknowledged, whole.finding.end) == (early.id, T0, late.finding.end)
    assert store.incidents.get(late.id).state(T0) == "merged"
    assert store.incidents.resolve(late.id).id == early.id
    assert [note.text for note in store.incidents.notes(early.id)] == ["second wave"]


def test_an_attack_ends_on_calm_packets_and_not_on_silence(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0), now=T0 + 1)
    assert feeder.feed(calm(T0 + 3000, agent="elsewhere"), now=T0 + 3600)[0].is_open
    assert not feeder.feed(calm(T0 + 3570), now=T0 + 3600)[0].is_open


def test_a_backlog_fills_history_without_opening_anything(store):
    [old] = Feeder(store).feed(flood(T0), now=T0 + 3600)
    assert not old.is_open


def test_flows_that_always_come_late_open_an_incident_all_the_same(store):
    late = flood(T0)
    late.report.delay = 590
    assert Feeder(store).feed(late, now=T0 + 600)[0].is_open


def test_a_ban_keeps_the_incident_whole_while_it_hides_the_attack(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0), now=T0 + 1)
    store.incidents.set_mitigated(attack.id, T0 + 1800)
    assert feeder.feed(calm(T0 + 900), now=T0 + 1000)[0].state(T0 + 1000) == "mitigated"
    assert [incident.id for incident in feeder.feed(flood(T0 + 1805), now=T0 + 1806)] == [attack.id]


def test_an_overload_is_part_of_the_attack_until_it_outlasts_it(store):
    feeder = Feeder(store)
    [overload] = feeder.feed(symptoms(T0), now=T0 + 1)
    [attack] = feeder.feed(flood(T0), now=T0 + 2)
    assert store.incidents.resolve(overload.id).id == attack.id
    both = feeder.feed(symptoms(T0 + 250), symptoms(T0 + 500), now=T0 + 501)
    assert {incident.id for incident in both} == {overload.id, attack.id}
    assert [linked.id for linked in store.incidents.linked(attack)] == [overload.id]


def test_a_false_alarm_stays_closed_but_hides_no_other_attack(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0), now=T0 + 1)
    actions.mark_false_alarm(store, attack, T0 + 2, except_for=60)
    assert [(e.target, e.vector) for e in store.incidents.exemptions(T0 + 61)] == [(attack.finding.target, "syn-flood")]
    assert store.incidents.exemptions(T0 + 63) == []
    [dismissed] = feeder.feed(flood(T0 + 3), now=T0 + 4)
    assert (dismissed.is_open, dismissed.finding.traffic.features) == (False, (1, 2, 3))
    [reopened] = feeder.feed(flood(T0 + 5, vector="udp-flood"), now=T0 + 6)
    assert (reopened.is_open, reopened.ruling) == (True, None)


def test_one_outage_lasts_through_a_lull_of_two_hours(store):
    assert len(Feeder(store).feed(alarm(T0), alarm(T0 + 7200), alarm(T0 + 40_000))) == 2

"""Incidents over time: their ids, their opening and their end."""

from floodline_collector import actions
from floodline_collector.services import Service
from floodline_collector.store import open_store
from floodline_collector.store.agents import Contact
from floodline_proto.v1.report_pb2 import Health
from support.evidence import T0, VICTIM, Feeder, alarm, calm, flood, symptoms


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


def test_a_false_alarm_does_not_swallow_a_flood_that_grows_in_small_steps(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0, rate=1000), now=T0 + 1)
    actions.mark_false_alarm(store, attack, T0 + 2)
    states = [feeder.feed(flood(T0 + n, rate=1000 * 3**n), now=T0 + 9)[0].is_open for n in (1, 2, 3)]
    assert (states[0], states[-1]) == (False, True)


def test_dismissing_an_attack_uncovers_the_overload_that_it_explained(store):
    [attack] = Feeder(store).feed(flood(T0), symptoms(T0), now=T0 + 1)
    actions.mark_false_alarm(store, attack, T0 + 2)
    assert [incident.finding.kind for incident in store.incidents.open_ones()] == ["overload"]


def test_an_attack_stays_open_while_users_complain_of_it(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0), now=T0 + 1)
    assert not feeder.feed(calm(T0 + 400), now=T0 + 430)[0].is_open
    assert [incident.is_open for incident in feeder.feed(alarm(T0 + 600), now=T0 + 601)] == [True]
    assert [incident.is_open for incident in feeder.feed(now=T0 + 1600)] == [False]


def test_a_routers_sighting_goes_to_the_service_that_names_the_victims_agent(store):
    store.agents.enrol("web1", "id", T0 + 60, T0)
    health = Health(addresses=[VICTIM]).SerializeToString()
    store.agents.record_contacts([Contact("web1", "epoch", "", "collector", T0, opens_stream=True, health=health)])
    feeder = Feeder(store, [Service(name="shop", agents=["web*"]), Service()])
    found = feeder.feed(flood(T0), flood(T0, agent="web1", local=True), now=T0 + 1)
    assert [incident.finding.service for incident in found] == ["shop"]

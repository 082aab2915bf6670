"""Incidents over time: their ids, their opening and their end."""

from floodline_agent.vote import VoteSettings
from floodline_collector.incidents.actions import Admin
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.service import Service
from floodline_collector.store import open_store
from floodline_collector.store.agents import Contact
from floodline_proto.v1.report_pb2 import Health
from support.evidence import T0, VICTIM, Feeder, alarm, calm, flood, symptoms


def test_an_incident_keeps_its_id_and_notes_across_a_restart(store_location):
    first = open_store(store_location)
    [opened] = Feeder(first).feed(flood(T0), now=T0 + 1)
    Admin(first, "alice", T0).add_note(opened.id, "called the upstream")
    Feeder(first).add(flood(T0 + 5, rate=900_000))
    first.close()
    second = open_store(store_location)
    [resumed] = Feeder(second).feed(now=T0 + 7)
    assert (resumed.id, resumed.is_open, resumed.finding.traffic.packets_per_second) == (opened.id, True, 900_000)
    assert [note.text for note in second.logbook.notes(opened.id)] == ["called the upstream"]
    second.close()


def test_a_late_report_that_bridges_two_incidents_leaves_a_pointer(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0))
    early, late = feeder.feed(flood(T0 + 500))
    Admin(store, "alice", T0).add_note(late.id, "second wave")
    store.incidents.acknowledge(late.id, T0)
    [whole] = feeder.feed(flood(T0 + 250))
    assert (whole.id, whole.acknowledged, whole.finding.end) == (early.id, T0, late.finding.end)
    assert store.incidents.get(late.id).state(T0) == "merged"
    assert store.incidents.resolve(late.id).id == early.id
    assert [note.text for note in store.logbook.notes(early.id)] == ["second wave"]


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
    assert store.incidents.resolve(overload.id).part_of == attack.id
    assert [part.id for part in store.incidents.parts(attack.id)] == [overload.id]
    both = feeder.feed(symptoms(T0 + 250), symptoms(T0 + 500), now=T0 + 501)
    assert {incident.id for incident in both} == {overload.id, attack.id}
    assert [linked.id for linked in store.incidents.linked(attack)] == [overload.id]


def test_a_false_alarm_stays_closed_but_hides_no_other_attack(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id, except_for=60)
    assert [(e.target, e.vector) for e in store.exceptions.active(T0 + 61)] == [(attack.finding.target, "syn-flood")]
    assert store.exceptions.active(T0 + 63) == []
    [dismissed] = feeder.feed(flood(T0 + 3), now=T0 + 4)
    assert (dismissed.is_open, dismissed.finding.traffic.features) == (False, (1, 2, 3))
    [reopened] = feeder.feed(flood(T0 + 5, vector="udp-flood"), now=T0 + 6)
    assert (reopened.is_open, reopened.ruling) == (True, None)


def test_one_outage_lasts_through_a_lull_of_two_hours(store):
    assert len(Feeder(store).feed(alarm(T0), alarm(T0 + 7200), alarm(T0 + 40_000))) == 2


def test_a_false_alarm_does_not_swallow_a_flood_that_grows_in_small_steps(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0, rate=1000), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id)
    states = [feeder.feed(flood(T0 + n, rate=1000 * 3**n), now=T0 + 9)[0].is_open for n in (1, 2, 3)]
    assert (states[0], states[-1]) == (False, True)


def test_dismissing_an_attack_uncovers_the_overload_that_it_explained(store):
    [attack] = Feeder(store).feed(flood(T0), symptoms(T0), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id)
    assert [incident.finding.kind for incident in store.incidents.open_ones()] == ["overload"]


def test_an_attack_stays_open_while_users_complain_of_it(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0), now=T0 + 1)
    assert not feeder.feed(calm(T0 + 400), now=T0 + 430)[0].is_open
    assert [incident.is_open for incident in feeder.feed(alarm(T0 + 600), now=T0 + 601)] == [True]
    assert [incident.is_open for incident in feeder.feed(now=T0 + 1600)] == [False]


SHOP = [Service(name="shop", agents=["web*"]), Service()]


def enrol_victim(store):
    store.agents.enrol("web1", "id", T0 + 60, T0)
    health = Health(addresses=[VICTIM]).SerializeToString()
    store.agents.record_contacts([Contact("web1", "epoch", "", "collector", T0, opens_stream=True, health=health)])


def test_a_routers_sighting_goes_to_the_service_that_names_the_victims_agent(store):
    enrol_victim(store)
    found = Feeder(store, SHOP).feed(flood(T0), flood(T0, agent="web1", local=True), now=T0 + 1)
    assert [incident.finding.service for incident in found] == ["shop"]


def test_a_restart_that_begins_with_a_thorough_pass_keeps_the_incident_and_its_service(store):
    enrol_victim(store)
    before = Feeder(store, SHOP)
    before.add(flood(T0))
    before.urgent_pass(T0 + 1)
    Feeder(store, SHOP).engine.thorough_pass(T0 + 2)
    assert [(one.id, one.finding.service) for one in store.incidents.open_ones()] == [(1, "shop")]
    assert store.timeline.peak("default", T0, T0 + 1).severity == 0


def test_a_live_attack_follows_its_address_to_another_service(store):
    feeder = Feeder(store, SHOP)
    [before] = feeder.feed(flood(T0), now=T0 + 1)
    enrol_victim(store)
    [after] = feeder.feed(flood(T0 + 40), now=T0 + 41)
    assert (after.id, before.finding.service, after.finding.service) == (before.id, "default", "shop")
    assert [one.id for one in store.incidents.between(0, 2 * T0, "shop")] == [before.id]


def test_two_sites_with_one_private_address_have_an_incident_each(store):
    feeder = Feeder(store, SHOP)
    feeder.feed(flood(T0, "10.0.0.1"), now=T0 + 1)
    assert len(feeder.feed(flood(T0, "10.0.0.1", agent="web2"), now=T0 + 1)) == 2


def test_an_attack_ends_after_its_lull_once_every_agent_that_saw_it_is_revoked(store):
    feeder = Feeder(store)
    for name in ("edge", "edge2"):
        store.agents.enrol(name, name, T0 + 10**6, T0)
    feeder.feed(flood(T0), flood(T0, agent="edge2"), now=T0 + 1)
    store.agents.revoke("edge", T0 + 2)
    assert feeder.feed(now=T0 + 400)[0].is_open
    store.agents.revoke("edge2", T0 + 400)
    assert not feeder.feed(now=T0 + 401)[0].is_open


def test_a_later_carpet_leaves_earlier_floods_as_they_were(store):
    feeder = Feeder(store)
    earlier = feeder.feed(*(flood(T0, f"192.0.2.{n}", rate=6000, vector="udp-flood") for n in (1, 2, 3)), now=T0 + 1)
    *kept, carpet = feeder.feed(flood(T0 + 60, "192.0.2.0/24", rate=5900), now=T0 + 61)
    assert (kept, carpet.finding.target) == (earlier, "192.0.2.0/24")


def test_an_incident_that_turns_out_to_be_part_of_a_carpet_stays_in_the_list(store):
    feeder = Feeder(store)
    [first] = feeder.feed(flood(T0, rate=1000), now=T0 + 1)
    [carpet] = feeder.feed(flood(T0, "192.0.2.0/24"), flood(T0, "192.0.2.8", rate=1000), now=T0 + 1)
    listed = {one.id: (one.finding, one.part_of) for one in store.incidents.between(0, 2 * T0)}
    assert listed == {first.id: (first.finding, carpet.id), carpet.id: (carpet.finding, None)}
    assert len(store.incidents.parts(carpet.id)) == 2


def test_symptoms_that_outlast_a_flood_convict_no_other_address_of_its_host(store):
    feeder = Feeder(store)
    feeder.feed(flood(T0, "192.0.2.8"), now=T0 + 1)
    feeder.feed(symptoms(T0 + 55, "192.0.2.0/24"), now=T0 + 56)
    found = feeder.feed(flood(T0 + 110, a=False, vector="http-flood"), now=T0 + 111)
    assert [one.finding.target for one in found] == ["192.0.2.8"]


def test_a_carpet_that_grows_leaves_a_flood_of_long_ago_in_the_list(store):
    feeder = Feeder(store)
    for second in range(0, 1500, 250):
        feeder.feed(flood(T0 + second, "192.0.2.0/24", rate=500), now=T0 + second + 1)
        if not second:
            feeder.feed(flood(T0, rate=6000), now=T0 + 1)
        feeder.feed(calm(T0 + second + 100), now=T0 + second + 131)
    feeder.feed(flood(T0 + 1500, "192.0.2.0/24", rate=90_000), now=T0 + 1501)
    assert VICTIM in [one.finding.target for one in store.incidents.between(0, 2 * T0)]


def test_an_analysis_that_is_added_to_the_store_takes_nothing_out_of_the_list(store):
    [first] = Feeder(store).feed(flood(T0, rate=1000), now=T0 + 1)
    analysis = Feeder(store)
    analysis.engine = Engine(store, [Service()], VoteSettings(), live=False)
    analysis.feed(flood(T0, "192.0.2.8", rate=1000))
    [carpet] = analysis.feed(flood(T0, "192.0.2.0/24"))
    assert [one.id for one in store.incidents.between(0, 2 * T0)] == [first.id, carpet.id]


def test_a_flood_that_passes_its_exception_opens_the_false_alarm_again(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0, rate=30_000), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id, except_for=3600)
    assert not feeder.feed(flood(T0 + 2, rate=40_000), now=T0 + 3)[0].is_open
    assert feeder.feed(flood(T0 + 60, rate=50_000), now=T0 + 61)[0].is_open


def test_a_false_alarm_that_came_with_symptoms_hides_no_heavier_flood(store):
    feeder = Feeder(store)
    [attack] = feeder.feed(flood(T0, rate=300), symptoms(T0), now=T0 + 1)
    Admin(store, "alice", T0 + 2).mark_false_alarm(attack.id)
    feeder.feed(flood(T0 + 200, rate=300_000), now=T0 + 201)
    assert store.incidents.get(attack.id).is_open


def test_an_overload_keeps_its_id_when_its_agent_moves_to_another_service(store):
    enrol_victim(store)
    [before] = Feeder(store).feed(symptoms(T0), now=T0 + 1)
    [after] = Feeder(store, SHOP).feed(symptoms(T0 + 5), now=T0 + 6)
    assert (after.id, after.finding.service) == (before.id, "shop")


def late(heard):
    heard.report.delay = 60
    return heard


def test_symptoms_convict_no_ended_traffic_while_late_flows_have_yet_to_show_their_cause(store):
    feeder = Feeder(store)
    feeder.feed(symptoms(T0 + 45, "192.0.2.0/24"), now=T0 + 46)
    feeder.feed(late(flood(T0, a=False, vector="http-flood")), now=T0 + 61)
    found = feeder.feed(late(flood(T0 + 45, "192.0.2.8")), now=T0 + 106)
    assert [one.finding.target for one in found] == ["192.0.2.8"]


def test_symptoms_convict_late_flows_that_last_until_them(store):
    feeder = Feeder(store)
    feeder.feed(symptoms(T0 + 45), now=T0 + 46)
    for second in (0, 45):
        found = feeder.feed(late(flood(T0 + second, a=False)), now=T0 + second + 61)
    assert [(one.finding.kind, one.finding.start) for one in found] == [("attack", T0)]

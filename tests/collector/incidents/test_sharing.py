"""Engines that share the services give what one gives alone."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_collector.incidents.engine import reviser
from floodline_collector.model.service import Service
from floodline_collector.store import open_store
from support.evidence import T0, VICTIM, Feeder, alarm, calm, clients, flood, symptoms

SHOP, MAIL, OTHER = VICTIM, "192.0.2.130", "198.51.100.1"
# The shop's address is on a host that belongs to the mail service, and the router to neither.
SERVICES = [
    Service(name="shop", networks=["192.0.2.0/25"]),
    Service(name="mail", networks=["192.0.2.128/25"], agents=["web*"]),
    Service(),
]
NOW = T0 + 100


def feeders(store, count, services=SERVICES):
    all_of_them = [Feeder(store, services) for _ in range(count)]
    for place, feeder in enumerate(all_of_them):
        feeder.engine.take_place(place, count, NOW)
    return all_of_them


def result(store):
    incidents = {one.id: one for one in store.incidents.unjoined(0, 2 * T0)}
    facts = {(one.finding, one.is_open, one.part_of and incidents[one.part_of].finding) for one in incidents.values()}
    return facts, [store.timeline.read(service.name, T0 - 60, NOW + 60, 300) for service in SERVICES]


def services_with_incidents(store):
    return {incident.finding.service for incident in store.incidents.open_ones()}


def marks_left(store):
    return store.marks.waiting(urgent=True) + store.marks.waiting(urgent=False)


times = st.integers(T0, T0 + 40)
targets = st.sampled_from([SHOP, MAIL, OTHER, "192.0.2.0/24"])
agents = st.sampled_from(["edge", "web1"])
evidence = st.one_of(
    st.builds(flood, times, targets, agent=agents, a=st.booleans(), link=st.sampled_from([0, 3e7])),
    st.builds(symptoms, times, targets, agent=agents),
    st.builds(lambda at, failed, address: clients(at, [failed] * 14, address)[-1], times, st.integers(0, 10), targets),
    st.builds(calm, times),
    st.just(alarm(T0 + 60)),
)


@settings(max_examples=40)
@given(st.lists(evidence, min_size=3, max_size=10), st.sampled_from([[0, 1], [1, 0], [2, 0, 1], [1, 3, 2, 0]]))
def test_any_evidence_gives_the_same_incidents_and_timelines(items, turns):
    results, listed = [], []
    for order in ([0], turns):
        with closing(open_store(":memory:")) as store:
            sharing = feeders(store, len(order))
            sharing[0].add(*items)
            for place in order:
                sharing[place].urgent_pass(NOW)
            for place in order:
                sharing[place].engine.thorough_pass(NOW)
            assert not marks_left(store)
            results.append(result(store))
            listed.append({incident.finding for incident in store.incidents.between(0, 2 * T0)})
    assert results[0] == results[1]
    # One that was recorded ahead of its cause stays in the list. Sharing must make no more of those.
    assert listed[0] >= listed[1]


def test_each_fuses_only_its_own_services_of_a_routers_report(store):
    first, second = feeders(store, 2)
    report = flood(T0, SHOP)
    report.report.packets[0].targets.extend(flood(T0, MAIL).report.packets[0].targets)
    second.feed(report, now=NOW)
    assert services_with_incidents(store) == set(store.timeline.services()) == {"mail"}
    first.feed(now=NOW)
    second.feed(now=NOW)
    assert (services_with_incidents(store), marks_left(store)) == ({"shop", "mail"}, [])


def test_a_hosts_trouble_is_never_listed_ahead_of_the_attack_on_another_service_that_explains_it(store):
    _, of_mail = feeders(store, 2)
    [attack] = of_mail.feed(flood(T0, SHOP), symptoms(T0, SHOP), now=NOW)
    assert [part.finding.service for part in store.incidents.parts(attack.id)] == ["mail"]
    assert store.incidents.between(0, NOW) == [attack]


def test_a_survivor_fuses_what_the_other_had_left(store):
    first, _ = feeders(store, 2)
    first.feed(flood(T0, SHOP), flood(T0, MAIL), now=NOW)
    first.engine.take_place(0, 1, NOW)
    first.feed(now=NOW)
    assert (services_with_incidents(store), marks_left(store)) == ({"shop", "mail"}, [])


def test_nothing_falls_between_two_configs(store):
    """Each takes the target for one of the other's."""
    first, second = feeders(store, 2)[0], feeders(store, 2, [SERVICES[1], SERVICES[0]])[1]
    assert first.feed(flood(T0, MAIL), now=NOW) == []
    assert [incident.finding.target for incident in second.feed(now=NOW)] == [MAIL]


def test_one_share_does_not_strike_off_the_failure_of_another(store, monkeypatch):
    first, second = feeders(store, 2)
    record = reviser.lifecycle.record

    def failing(store, findings, *rest):
        if any(finding.service == "mail" for finding in findings):
            raise MemoryError
        return record(store, findings, *rest)

    monkeypatch.setattr(reviser.lifecycle, "record", failing)
    first.add(flood(T0, SHOP), flood(T0, MAIL))
    for feeder in (first, second, first):
        feeder.feed(now=NOW)
    assert [period.start for period in store.unfused.between()] == [T0]
    monkeypatch.undo()
    first.feed(now=NOW + 5)
    assert (services_with_incidents(store), store.unfused.between()) == ({"shop", "mail"}, [])


@pytest.mark.parametrize("place", [0, 1])
def test_an_incident_is_closed_by_the_one_that_fuses_it(store, place):
    Feeder(store, SERVICES).feed(symptoms(T0, SHOP, agent="edge"), symptoms(T0, MAIL), now=NOW)
    feeders(store, 2)[place].feed(calm(T0 + 900), now=T0 + 1000)
    assert services_with_incidents(store) == [{"mail"}, {"shop"}][place]


@pytest.mark.parametrize("is_heard", [False, True])
def test_an_incident_is_closed_though_each_config_leaves_it_to_the_other(store, is_heard):
    first, second = feeders(store, 2)[0], feeders(store, 2, [SERVICES[1], SERVICES[0]])[1]
    Feeder(store, SERVICES).feed(symptoms(T0, MAIL), now=NOW)
    if is_heard:
        first.add(calm(T0 + 900))
    for feeder in (first, second):
        feeder.feed(now=T0 + 1000)
    assert services_with_incidents(store) == set()

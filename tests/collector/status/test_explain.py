"""The reasons that `explain` gives, and the warning of `analyze`, where a cap or an exception had a part."""

from ipaddress import ip_network
from pathlib import Path

from floodline_agent.vote import VoteSettings
from floodline_collector.runtime.judging import _noting_cuts
from floodline_collector.status.explain import busiest, explain
from floodline_common.inputs import InputTally
from support.evidence import T0, VICTIM, Feeder, calm, clients, flood, symptoms


def verdict(store, target=VICTIM, at=T0):
    return explain(store, ip_network(target), at, VoteSettings()).verdict


def test_a_target_that_a_cap_may_have_cut_is_not_called_calm(store):
    wide = flood(T0)
    wide.report.packets[0].targets_cut = 900
    Feeder(store).feed(wide)
    assert "a cap cut about 900 suspect targets" in verdict(store, "192.0.2.200")
    assert "The vote was for an attack" in verdict(store)


def test_an_exception_is_given_as_the_reason_with_its_cap(store):
    excepted = calm(T0 + 100, rate=300)
    excepted.report.packets[0].targets[0].forest_a.score = 0.99
    [incident] = Feeder(store).feed(flood(T0, rate=300), excepted, flood(T0 + 2000))[:1]
    store.exceptions.grant(incident.id, VICTIM, "syn-flood", T0 + 3600, 300, 96_000)
    covered, outgrown = verdict(store, at=T0 + 110), verdict(store, at=T0 + 2000)
    assert "beyond its exception" in covered and "within 450 packets a second and 144" in covered
    assert "The vote was for an attack" in outgrown and "within 450 packets" in outgrown


def test_symptoms_that_another_attack_explains_are_said_to(store):
    logs = symptoms(T0)
    logs.report.conditions[0].speaks_for.append("192.0.2.8")
    Feeder(store).feed(flood(T0, a=False), flood(T0, "192.0.2.8", vector="udp-flood"), logs)
    assert "other traffic explains the symptoms" in verdict(store)


def test_an_address_whose_clients_fail_is_not_said_to_have_fired_nothing(store):
    Feeder(store).feed(calm(T0), *clients(T0, [10] * 30, cause="refuses connections"))
    assert verdict(store, at=T0 + 20).startswith("No attack was voted, but port 443 refuses connections; every visitor")
    assert verdict(store, "192.0.2.8", at=T0 + 20).startswith("Nothing fired")


def test_a_reading_gives_the_attacks_own_rate_beside_the_total(store):
    Feeder(store).feed(flood(T0, rate=80_000, attack_packets_per_second=300))
    [reading] = busiest(store, T0 + 2, 5)
    assert (reading.packets_per_second, reading.attack_packets_per_second) == (80_000, 300)


def test_the_file_in_which_a_cap_cut_targets_gets_a_warning():
    tallies = [InputTally(Path(name), "packets", first=at, last=at + 9) for name, at in (("a", T0 - 99), ("b", T0))]
    reports = [("the capture", flood(T0 + second).report) for second in range(3)]
    reports[1][1].packets[0].targets_cut = 404
    assert list(_noting_cuts(reports, tallies)) == reports
    assert not tallies[0].notes and "404 suspect targets" in tallies[1].notes[0]

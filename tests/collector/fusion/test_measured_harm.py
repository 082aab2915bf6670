"""Severity follows what clients met: counts go through the pacer, the store and the engine."""

import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.severity import points
from floodline_collector.incidents.describe import finding_evidence, headline, incident_summary
from floodline_collector.model.evidence import Heard
from floodline_collector.store import open_store
from floodline_proto.reports import is_notable
from floodline_proto.service import REFUSED, UNANSWERED, measured
from floodline_proto.v1.conditions_pb2 import (
    STATE_CONGESTED,
    STATE_DEGRADED,
    STATE_DOWN,
    STATE_SERVED,
    STATE_SUFFERING,
    Condition,
)
from support.evidence import T0, VICTIM, Feeder, clients, flood, symptoms

COOKIES = "TCP: Possible SYN flooding on port 443. Sending cookies."


@pytest.fixture
def feeder():
    with closing(open_store(":memory:")) as store:
        yield Feeder(store)


def floods(seconds, **options):
    return [flood(T0 + second, **options) for second in range(seconds)]


def test_a_flood_that_chokes_an_unseen_link_is_critical(feeder):
    timeouts = clients(T0 - 30, [0] * 30 + [10] * 30, cause=UNANSWERED)
    [attack] = feeder.feed(*floods(30, rate=900, vector="udp-flood"), *timeouts)
    assert (attack.finding.kind, attack.finding.level, attack.finding.harm) == ("attack", "critical", "down")
    assert headline(attack.finding).endswith("; port 443 does not answer; every visitor fails")


def test_a_stopped_server_is_an_incident_that_says_so_and_no_attack(feeder):
    retries = floods(60, a=False)
    [down] = feeder.feed(*retries, *clients(T0 - 5, [0] * 5 + [2] * 60 + [0] * 20, tried=2, cause=REFUSED))
    summary = incident_summary(down, T0)
    assert (summary["kind"], summary["level"], down.finding.start) == ("overload", "critical", T0)
    assert summary["headline"] == f"Service down on {VICTIM}; port 443 refuses connections; every visitor fails"
    assert (summary["minutes_down"], summary["minutes_degraded"]) == (1, 0)


@pytest.mark.parametrize("tried", [1, 1000])
def test_a_deploy_of_some_seconds_is_no_incident(feeder, tried):
    failures = [0] * 5 + [tried] * 8 + [0] * 9 + [1] + [0] * 30
    assert feeder.feed(*clients(T0, failures, tried=tried, cause=REFUSED)) == []


@pytest.mark.parametrize("witness", ["packets", "probes"])
def test_syn_cookies_with_clients_served_are_absorbed_also_as_reports_come(feeder, witness):
    served = clients(T0 - 40, [0] * 70, witness=witness, agent="watcher", latency=0.01)
    if witness == "packets":
        # An agent with symptoms sends its served clients each second.
        served = [one for second in range(-1, 30) for one in clients(T0 + second, [0], latency=0.01)]
    cookies = [symptoms(T0 + second, count=5000, line=COOKIES) for second in range(5, 30)]

    def sent(heard):
        return max(part.end for part in [*heard.report.packets, *heard.report.conditions])

    for heard in sorted([*served, *floods(30, rate=5_000_000), *cookies], key=sent):
        incidents = feeder.feed(heard)
    [attack] = incidents
    assert (attack.finding.level, attack.finding.harm) == ("medium", "absorbed")
    assert headline(attack.finding).endswith("out of room for half-open connections; absorbed, with clients served")
    assert feeder.store.timeline.peak("default", T0 - 60, T0 + 60).severity < 50


def test_a_few_clients_that_each_wait_out_a_timeout_are_harm(feeder):
    [incident] = feeder.feed(*clients(T0, [1] * 11, tried=1, step=5, witness="requests"))
    assert (incident.finding.level, incident.finding.witnesses) == ("critical", ["requests"])


def test_symptoms_beside_served_clients_page_nobody(feeder):
    limited = [symptoms(T0 + second, line="limiting requests, excess: 20.5 by zone") for second in range(20)]
    [overload] = feeder.feed(*limited, *clients(T0, [0] * 20, witness="requests"))
    assert (overload.finding.level, overload.finding.harm) == ("low", "host suffering")
    assert headline(overload.finding).endswith('; "limiting requests, excess: 20.5 by zone"; clients are served')


def test_an_overload_names_what_ran_out(feeder):
    [overload] = feeder.feed(symptoms(T0, line="768 worker_connections are not enough"))
    assert headline(overload.finding) == "Overload on web1; out of worker connections"


@pytest.mark.parametrize(
    ("failed", "words"), [(30, "3 in 10 visitors fail"), (50, "1 in 2 visitors fails"), (75, "3 in 4 visitors fail")]
)
def test_over_a_fifth_failing_makes_the_least_flood_high(feeder, failed, words):
    [attack] = feeder.feed(*floods(30, rate=100), *clients(T0, [failed] * 30, tried=100))
    assert (attack.finding.severity >= 50, attack.finding.harm) == (True, "degraded")
    assert headline(attack.finding).endswith(words)
    assert incident_summary(attack, T0)["minutes_degraded"] == 0.5


def test_the_first_few_failures_do_not_stand_for_all(feeder):
    [incident] = feeder.feed(*clients(T0, [1, 1, 1, 0] * 15, tried=1))
    assert headline(incident.finding).endswith(("3 in 4 visitors fail", "4 in 5 visitors fail"))


def test_a_twentieth_failing_by_chance_is_served(feeder):
    chance = random.Random(1)
    failures = [sum(chance.random() < 0.05 for _ in range(3)) for _ in range(120)]
    [attack] = feeder.feed(*floods(120, rate=100), *clients(T0, failures, tried=3))
    assert (attack.finding.level, attack.finding.harm) == ("low", "absorbed")


@pytest.mark.parametrize(("latency", "level"), [(1.5, "medium"), (6, "high")])
def test_waiting_is_degraded_and_as_bad_as_failing_once_clients_would_give_up(feeder, latency, level):
    [slow] = feeder.feed(*clients(T0, [0] * 20, latency=latency, usual_latency=0.02))
    assert (slow.finding.harm, slow.finding.level) == ("degraded", level)
    assert headline(slow.finding).endswith("s (usually 20 ms)")


def test_clients_that_were_served_only_as_the_flood_began_do_not_make_it_absorbed(feeder):
    [attack] = feeder.feed(*floods(30), *clients(T0 - 20, [0] * 22), *clients(T0, [0] * 30, "192.0.2.99"))
    assert attack.finding.harm == "unknown"


@pytest.mark.parametrize("seen_by", [{"witness": "probes", "inside": True}, {"witness": "requests"}])
@pytest.mark.parametrize(
    ("rate", "vector", "harm"),
    [(900, "udp-flood", "absorbed"), (120_000, "udp-flood", "unknown"), (120_000, "http-flood", "absorbed")],
)
def test_a_witness_inside_the_host_cannot_tell_that_no_link_is_choked(feeder, seen_by, rate, vector, harm):
    [attack] = feeder.feed(*floods(30, rate=rate, vector=vector), *clients(T0, [0] * 30, **seen_by))
    assert attack.finding.harm == harm


@pytest.mark.parametrize(("seconds", "step", "harm"), [(25, 5, "unknown"), (25, 1, "absorbed"), (90, 5, "absorbed")])
def test_a_handful_of_probes_cannot_show_that_few_clients_fail(feeder, seconds, step, harm):
    probes = clients(T0 - 60, [0] * (200 // step), witness="probes", agent="far", tried=1, step=step)
    [attack] = feeder.feed(*floods(seconds), *probes)
    assert attack.finding.harm == harm


def test_a_probe_that_fails_once_in_a_few_tries_cannot_show_that_either(feeder):
    probes = clients(T0 + 8, [0] * 5 + [1] + [0] * 6, witness="probes", agent="far", tried=1)
    [attack] = feeder.feed(*floods(25), *probes)
    assert attack.finding.harm == "unknown"


@pytest.mark.parametrize(("step", "level"), [(5, "high"), (1, "medium")])
def test_it_takes_many_probes_to_outweigh_packets_that_are_lost(feeder, step, level):
    lost = [symptoms(T0 + second) for second in range(25)]
    for heard in lost:
        heard.report.conditions[0].MergeFrom(Condition(witness="packets", state=STATE_SUFFERING))
    probes = clients(T0 - 15, [0] * (40 // step), witness="probes", agent="far", tried=1, step=step)
    [attack] = feeder.feed(*floods(25), *lost, *probes)
    assert attack.finding.level == level


def test_probers_that_disagree_are_each_shown_and_the_worse_counts(feeder):
    probes = {"witness": "probes", "tried": 1}
    [down] = feeder.feed(*clients(T0, [1] * 20, agent="far", **probes), *clients(T0, [0] * 20, agent="near", **probes))
    readings = finding_evidence(down.finding)["clients"]
    assert [(one["seen_by"], one["outcome"]) for one in readings] == [("far", "down"), ("near", "served")]


def test_a_blind_prober_counts_only_beside_a_flood_and_where_nobody_else_is_served(feeder):
    def blind(at):
        return clients(at, [1] * 20, witness="probes", agent="far", tried=1, blind=True)

    assert feeder.feed(*blind(T0 - 9000)) == []
    later = [flood(T0 + 9000 + second) for second in range(20)]
    alone, gainsaid = feeder.feed(*floods(20), *blind(T0), *later, *blind(T0 + 9000), *clients(T0 + 9000, [0] * 20))
    assert (alone.finding.harm, gainsaid.finding.harm) == ("down", "absorbed")


@pytest.mark.parametrize(("blind", "incidents"), [([0] * 8 + [1] * 4 + [0] * 8, 1), ([0] + [1] * 40 + [0] * 5, 0)])
def test_a_moments_blindness_hides_no_failing_service_and_a_cut_off_prober_accuses_none(feeder, blind, incidents):
    pacer = Pacer(VoteSettings())
    for second, is_blind in enumerate(blind):
        counts = measured("probes", [VICTIM], T0 + second, T0 + second + 1, tried=1, failed=1, cause=UNANSWERED)
        counts.blind = is_blind
        reports = pacer.add(conditions=[counts], now=counts.end)
        found = feeder.feed(*(Heard("far", 0, report) for report in reports))
    assert len(found) == incidents


@pytest.mark.parametrize("seen_by", [{"witness": "probes", "inside": True}, {"witness": "requests"}])
def test_a_witness_inside_the_host_does_not_gainsay_a_blind_prober_beside_a_flood(feeder, seen_by):
    outside = clients(T0, [1] * 20, agent="far", blind=True, witness="probes", tried=1)
    [attack] = feeder.feed(*floods(20, rate=900), *outside, *clients(T0, [0] * 20, tried=1, **seen_by))
    assert attack.finding.harm == "down"


def test_two_probers_that_a_flood_cuts_off_do_not_gainsay_each_other(feeder):
    heard = floods(30, rate=900)
    for agent in ("east", "west"):
        probes = {"witness": "probes", "tried": 1, "agent": agent}
        heard += clients(T0 - 30, [0] * 30, **probes) + clients(T0, [1] * 30, blind=True, **probes)
    [attack] = feeder.feed(*heard)
    assert (attack.finding.harm, attack.finding.level) == ("down", "critical")


@pytest.mark.parametrize("at_once", [True, False])
def test_an_overloads_symptoms_and_waiting_clients_add_up(feeder, at_once):
    waiting = clients(T0, [0] * 20, witness="requests", host="web1", latency=3, usual_latency=0.02)
    workers = [symptoms(T0 + second, line="768 worker_connections are not enough") for second in range(20)]
    if not at_once:
        assert feeder.feed(*waiting)[0].finding.level == "medium"
    [overload] = feeder.feed(*waiting, *workers)
    assert overload.finding.level == "high"
    assert overload.finding.parts.host and overload.finding.parts.clients


@pytest.mark.parametrize(
    ("failing", "targets"), [([VICTIM], [VICTIM]), ([VICTIM, "192.0.2.8"], ["", VICTIM, "192.0.2.8"]), ([], [""])]
)
def test_log_files_tell_of_the_one_address_that_fails_in_a_capture_of_their_time(feeder, failing, targets):
    of_files = {"address": "0.0.0.0/0", "agent": "the host"}
    heard = [*clients(T0, [10] * 20, witness="requests", port=0, **of_files), symptoms(T0, **of_files)]
    heard += clients(T0 - 1000, [10] * 20, "192.0.2.9", agent="the capture")
    for address in failing:
        heard += clients(T0 + 2, [9] * 20, address, agent="the capture")
    assert sorted(one.finding.target for one in feeder.feed(*heard) if one.finding.end > T0) == targets


def test_a_router_that_protects_every_address_is_overloaded_under_its_own_name(feeder):
    full_table = symptoms(T0, "192.0.2.1", agent="edge")
    full_table.report.conditions[0].speaks_for.append("0.0.0.0/0")
    found = feeder.feed(full_table, *clients(T0, [10] * 20, agent="far", witness="probes"))
    assert {one.finding.target for one in found} == {"edge", VICTIM}


def test_served_clients_go_only_with_ordinary_reports():
    reports = [heard.report for heard in clients(T0, [0, 0, 0, 3, 0, 0] * 50 + [0])]
    assert len(reports) == 11
    assert not any(map(is_notable, reports))
    assert sum(one.tried for report in reports for one in report.conditions) == 3010


def test_the_timeline_keeps_the_worst_share_and_latency(feeder):
    feeder.feed(*clients(T0, [0] * 30, latency=0.012), *clients(T0 + 30, [75] * 30, tried=100, latency=0.8))
    lane = feeder.store.timeline.read("default", T0, T0 + 90, 3)
    assert [(p.failing_percent, p.latency_milliseconds) for p in lane] == [(0, 12), (75, 800), (None, None)]


def test_the_timeline_shows_no_recovery_between_two_failing_probes(feeder):
    probes = clients(T0, [1] * 20, witness="probes", tried=1, step=3)
    feeder.feed(*clients(T0, [0] * 60, "192.0.2.8", agent="web2"), *probes)
    assert {point.failing_percent for point in feeder.store.timeline.read("default", T0 + 20, T0 + 55, 35)} == {100}


states = st.fixed_dictionaries(
    {},
    optional={
        STATE_CONGESTED: st.floats(0, 1),
        STATE_SUFFERING: st.floats(0, 10_000),
        STATE_DEGRADED: st.floats(0.25, 0.74),
        STATE_DOWN: st.floats(0.75, 0.85),
    },
)


@settings(max_examples=100)
@given(states, states, st.booleans(), st.floats(0.15, 0.4))
def test_more_evidence_of_harm_never_lowers_severity(some, more, served, size):
    both = {state: max(some.get(state, 0), more.get(state, 0)) for state in some | more}
    before, after = (
        points("attack", {**one, **({STATE_SERVED: 1} if served else {})}, None, size) for one in (some, both)
    )
    assert after.total >= before.total
    if served and both.keys() <= {STATE_SUFFERING, STATE_CONGESTED} and both.get(STATE_CONGESTED, 0) < 0.9:
        assert after.total < 50

"""What a given set of evidence amounts to."""

import pytest

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.fuse import fuse
from floodline_collector.fusion.merging import causes
from floodline_collector.incidents.describe import headline
from floodline_collector.model.service import Directory, Service
from floodline_collector.model.signal import PublicSignal
from support.evidence import T0, VICTIM, Feeder, alarm, calm, flood, ordinary_lines, symptoms


def judge(*evidence, services=None, **vote):
    signals = [item for item in evidence if isinstance(item, PublicSignal)]
    heard = [item for item in evidence if not isinstance(item, PublicSignal)]
    span = range(T0 - 10**5, T0 + 10**5)
    found = fuse(heard, {"default": signals}, span, Directory(services or [Service()]), VoteSettings(**vote)).findings
    return [finding for place, finding in enumerate(found) if place not in causes(found)]


def kinds(*evidence, **options):
    return [finding.kind for finding in judge(*evidence, **options)]


@pytest.mark.parametrize("rate", [100, 50_000, 50_000_000])
@pytest.mark.parametrize("strength", [0.01, 1])
def test_each_further_witness_raises_severity_and_all_three_are_critical(rate, strength):
    [alone] = judge(flood(T0, rate=rate))
    [suffering] = judge(flood(T0, rate=rate), symptoms(T0))
    [noticed] = judge(flood(T0, rate=rate), symptoms(T0), alarm(T0 + 300, strength=strength))
    assert alone.severity < suffering.severity < noticed.severity
    assert noticed.level == "critical" != suffering.level
    assert noticed.witnesses == ["packets", "logs", "posts"]
    assert sum(noticed.parts.model_dump().values()) == noticed.severity


def test_a_full_link_is_critical_alone_and_other_witnesses_still_add():
    full = flood(T0, rate=2_000_000, link=1e9)
    severities = [
        judge(*more)[0].severity for more in ([full], [full, symptoms(T0)], [full, symptoms(T0), alarm(T0 + 5)])
    ]
    assert 75 <= severities[0] < severities[1] < severities[2] <= 100
    assert judge(full)[0].harm == "link full"


def test_calm_logs_do_not_show_that_a_flood_is_absorbed():
    assert judge(flood(T0))[0].harm == judge(flood(T0), ordinary_lines(T0))[0].harm == "unknown"


def test_without_an_attack_nothing_passes_high():
    [overload] = judge(symptoms(T0, count=10**6), alarm(T0 + 60, strength=1))
    [outage] = judge(alarm(T0, strength=1))
    assert (overload.kind, overload.level, outage.kind, outage.level) == ("overload", "high", "outage", "high")


def test_forest_b_convicts_only_with_lasting_symptoms_on_the_targets_own_host():
    doubtful = flood(T0, a=False)
    assert kinds(doubtful) == []
    assert kinds(doubtful, symptoms(T0, lasting=False)) == []
    assert kinds(doubtful, symptoms(T0, "192.0.2.99")) == ["overload"]
    assert kinds(doubtful, symptoms(T0, "192.0.2.0/24")) == ["attack"]
    [attack] = judge(doubtful, symptoms(T0 + 20))
    assert (attack.start, attack.detected) == (T0, T0 + 21)
    assert {(v.agent, v.forest_a, v.forest_b, v.logs) for v in attack.votes} == {
        ("edge", False, True, None),
        ("web1", None, None, True),
    }


def test_the_window_bounds_which_symptoms_count():
    assert kinds(flood(T0, a=False), symptoms(T0 + 5), window=0) == ["overload"]
    assert kinds(flood(T0, a=False), symptoms(T0 + 5), window=5) == ["attack"]


def test_chatter_vetoes_forest_a_only_under_the_literal_rule():
    evidence = flood(T0, b=False), ordinary_lines(T0)
    assert kinds(*evidence) == ["attack"]
    assert kinds(*evidence, rule="literal") == []


def test_a_ceiling_makes_an_attack_whatever_the_vote():
    [attack] = judge(flood(T0, a=False, b=False, over_ceiling=True))
    assert "over a set ceiling" in headline(attack)


def test_parallel_routers_add_and_the_host_behind_them_does_not():
    routers = [flood(T0, agent="edge1", rate=30_000), flood(T0, agent="edge2", rate=20_000)]
    [attack] = judge(*routers, flood(T0, agent="web1", rate=48_000, local=True))
    assert attack.traffic.packets_per_second == 50_000
    assert len(attack.votes) == 3


def test_pulses_merge_and_a_second_victim_gets_its_own_incident():
    found = judge(flood(T0), flood(T0 + 280), flood(T0 + 560), flood(T0 + 1000), flood(T0 + 1, "192.0.2.8"))
    assert [(f.target, f.start) for f in found] == [(VICTIM, T0), ("192.0.2.8", T0 + 1), (VICTIM, T0 + 1000)]


def test_addresses_fold_into_the_prefix_that_is_being_bombed():
    found = judge(flood(T0, "192.0.2.0/24"), flood(T0), flood(T0, "2001:db8::1"))
    assert {finding.target for finding in found} == {"192.0.2.0/24", "2001:db8::1"}


def test_an_attack_during_an_outage_is_its_own_incident_and_counts_the_posts():
    outage, attack = judge(*(alarm(T0 + 60 * n) for n in range(-60, 5)), flood(T0))
    assert (outage.kind, attack.kind, attack.start, attack.witnesses) == ("outage", "attack", T0, ["packets", "posts"])


def test_complaints_join_the_flood_that_they_follow_but_not_an_old_one():
    assert kinds(flood(T0), alarm(T0 + 600)) == ["attack"]
    assert kinds(flood(T0), alarm(T0 + 1500)) == ["attack", "outage"]


@pytest.mark.parametrize(
    ("later", "blamed"),
    [
        ([flood(T0 + 595, "192.0.2.8"), symptoms(T0 + 600, "192.0.2.8", agent="web2")], {"192.0.2.8"}),
        ([symptoms(T0 + 600, "192.0.2.8", agent="web2")], {"web2"}),
        # No harm is known of the later flood; harm follows at once; harm never pauses; harm follows the complaints.
        ([flood(T0 + 480, "192.0.2.8")], {VICTIM, "192.0.2.8"}),
        ([symptoms(T0 + 100, "192.0.2.8", agent="web2")], {VICTIM, "web2"}),
        ([symptoms(T0 + 200 * n, "192.0.2.8", agent="web2") for n in (1, 2, 3)], {VICTIM, "web2"}),
        ([symptoms(T0 + 850, "192.0.2.8", agent="web2")], {VICTIM, "web2"}),
    ],
)
def test_complaints_about_newer_harm_do_not_count_for_a_flood_that_was_long_over(store, later, blamed):
    evidence = flood(T0), symptoms(T0), *later, alarm(T0 + 900)
    feeder = Feeder(store)
    feeder.feed(*evidence[:-1])
    # The past is fused again in pieces, and the first of them does not hold the newer harm.
    feeder.add(evidence[-1])
    store.marks.finish(store.marks.waiting(urgent=False))
    for start in (T0 - 60, T0 + 60):
        store.marks.add([(start, start + (60 if start < T0 else 900))])
        stored = [incident.finding for incident in feeder.feed()]
    for found in (judge(*evidence), stored):
        assert {finding.target for finding in found if finding.public} == blamed


def test_an_outbound_flood_borrows_no_harm_from_its_own_network():
    found = judge(flood(T0, outbound=True), symptoms(T0))
    assert [(f.kind, f.witnesses) for f in found] == [("attack", ["packets"]), ("overload", ["logs"])]
    assert headline(found[0]).startswith(f"Outbound SYN flood from {VICTIM}")


def test_a_target_belongs_to_the_narrowest_network_then_to_its_agents_service():
    services = [
        Service(name="site", networks=["192.0.2.0/24"]),
        Service(name="shop", networks=[VICTIM]),
        Service(name="lab", agents=["lab-*"]),
    ]
    evidence = flood(T0), flood(T0, "192.0.2.8"), flood(T0, "10.0.0.1", agent="lab-1"), flood(T0, "10.0.0.2")
    assert {f.target: f.service for f in judge(*evidence, services=services)} == {
        VICTIM: "shop",
        "192.0.2.8": "site",
        "10.0.0.1": "lab",
        "10.0.0.2": "default",
    }


def test_times_are_corrected_by_the_clock_offset():
    [attack] = judge(flood(T0 - 3600)._replace(clock_offset=3600), symptoms(T0))
    assert (attack.start, attack.witnesses) == (T0, ["packets", "logs"])


def test_the_headline_says_what_how_hard_and_who_is_hurt():
    [attack] = judge(flood(T0, rate=412_345, usual_packets_per_second=4_580), symptoms(T0), alarm(T0 + 60))
    assert headline(attack) == (
        "SYN flood on 192.0.2.7, 410,000 packets a second, 90 times the usual;"
        " web1 shows signs of overload; 34 people report trouble"
    )


def test_a_weak_flood_on_a_prefix_hides_no_severe_one_inside_it():
    assert len(judge(flood(T0, rate=2_000_000, link=1e9), flood(T0 + 200, "192.0.2.0/24", rate=500))) == 2


def test_floods_that_fill_a_link_together_are_both_critical():
    both = flood(T0, rate=1_000_000, link=1e9)
    both.report.packets[0].targets.extend(flood(T0, "192.0.2.8", rate=1_000_000).report.packets[0].targets)
    both.report.packets[0].bits_per_second *= 2
    assert [finding.level for finding in judge(both)] == ["critical", "critical"]


def test_a_flood_that_a_nat_router_reports_on_both_sides_fills_its_link_once():
    both = flood(T0, "198.51.100.1", rate=1_000_000, link=1e9)
    both.report.packets[0].targets.extend(flood(T0, "192.168.1.8", rate=1_000_000).report.packets[0].targets)
    both.report.packets[0].bits_per_second *= 2
    assert [finding.traffic.link_share for finding in judge(both)] == [0.48, 0.48]


def test_severity_and_the_link_go_by_the_attacks_own_rate():
    [alone] = judge(flood(T0, rate=300))
    [beside] = judge(flood(T0, rate=80_300, link=4e7, attack_packets_per_second=300, attack_bits_per_second=144_000))
    assert (beside.severity, beside.harm) == (alone.severity, "unknown")
    assert (beside.traffic.packets_per_second, beside.traffic.total_packets_per_second) == (300, 80_300)


def test_traffic_that_no_vote_convicts_adds_nothing_to_another_agents_flood():
    [attack] = judge(flood(T0, rate=300), flood(T0, agent="edge2", rate=80_000, a=False, vector="udp-flood"))
    assert (attack.traffic.packets_per_second, attack.vectors) == (300, ("syn-flood",))
    [shared] = judge(flood(T0, rate=300), flood(T0, agent="edge2", rate=200, a=False))
    assert shared.traffic.packets_per_second == 500


def seen_in(view, heard, delay=0):
    heard.report.packets[0].view, heard.report.delay = view, delay
    return heard


def test_an_agents_exporters_add_up_but_not_with_its_interface():
    halves = [seen_in(view, flood(T0, rate=1_000_000, link=1e9)) for view in ("prompt", "late")]
    [attack] = judge(*halves, flood(T0, rate=1_500_000, link=1e9))
    assert (attack.traffic.packets_per_second, attack.harm) == (2_000_000, "link full")


def test_the_latest_rates_follow_each_source_at_its_own_pace():
    prompt = [flood(T0 + n, rate=900_000 if n < 10 else 100) for n in range(100)]
    late = [seen_in("late", flood(T0 + n, agent="core", rate=7000), delay=60) for n in range(40)]
    latest = judge(*prompt, *late)[0].traffic.latest
    assert [(rate.second - T0, rate.packets_per_second, rate.delay) for rate in latest] == [
        *((n, 7100, 60) for n in range(35, 40)),
        *((n, 100, 0) for n in range(95, 100)),
    ]


@pytest.mark.parametrize("rule", ["default", "literal"])
@pytest.mark.parametrize("flooded", ["192.0.2.8", VICTIM])
@pytest.mark.parametrize(("forest_a", "after"), [(True, 0), (True, 45), (False, 45)])
def test_symptoms_that_another_flood_explains_convict_nothing_else(rule, flooded, forest_a, after):
    healthy = [flood(T0 + n, rate=1700, a=False, vector="http-flood") for n in range(20)]
    syns = [flood(T0 + after + n, flooded, rate=1000, a=forest_a) for n in range(10)]
    cookies = [symptoms(T0 + after + n, "192.0.2.0/24") for n in range(5, 15)]
    [attack] = judge(*healthy, *syns, *cookies, rule=rule)
    assert (attack.target, attack.vectors, attack.start) == (flooded, ("syn-flood",), T0 + after)
    assert attack.traffic.packets_per_second == 1000


def test_a_flood_on_another_host_explains_none_of_this_ones_symptoms():
    found = judge(flood(T0, a=False), symptoms(T0), flood(T0, "192.0.2.8"))
    assert [(f.kind, f.target) for f in found] == [("attack", VICTIM), ("attack", "192.0.2.8")]


@pytest.mark.parametrize(
    "carpet",
    [
        flood(T0 + 200, "192.0.2.0/24", rate=51_000),
        flood(T0 - 200, "192.0.2.0/24", rate=51_000),
        flood(T0, "192.0.2.0/24", rate=51_000, vector="udp-flood"),
        flood(T0, "192.0.2.0/24", rate=49_000),
    ],
)
def test_a_prefix_takes_in_only_an_attack_whose_time_vector_and_peak_it_holds(carpet):
    assert len(judge(flood(T0), carpet)) == 2


def test_a_finding_names_the_witnesses_that_had_data():
    assert judge(flood(T0))[0].heard == ("packets",)
    assert judge(flood(T0), ordinary_lines(T0))[0].heard == ("packets", "logs")
    assert judge(symptoms(T0))[0].heard == ("logs",)
    assert judge(symptoms(T0), calm(T0))[0].heard == ("packets", "logs")
    assert judge(symptoms(T0, "192.0.2.99"), calm(T0))[0].heard == ("logs",)
    assert judge(symptoms(T0, "192.0.2.99"), calm(T0, agent="web1"))[0].heard == ("packets", "logs")
    assert judge(alarm(T0), calm(T0 - 600))[0].heard == ("posts",)
    assert judge(alarm(T0), calm(T0), ordinary_lines(T0))[0].heard == ("packets", "logs", "posts")


def test_floods_that_are_reported_in_parts_fill_their_link_together():
    parts = [flood(T0, target, rate=1_000_000, link=1e9) for target in (VICTIM, "192.0.2.8")]
    for part in parts:
        part.report.packets[0].bits_per_second *= 2
    assert [finding.harm for finding in judge(*parts, parts[0])] == ["link full", "link full"]


@pytest.mark.parametrize("later", [1, 200])
def test_a_busier_window_that_names_only_its_vectors_does_not_replace_a_whole_fingerprint(later):
    whole, brief = flood(T0, rate=1000), flood(T0 + later, rate=1100)
    whole.report.packets[0].targets[0].fingerprint.sizes.add(name="40", share=1)
    brief.report.packets[0].targets[0].fingerprint.ClearField("matches")
    [attack] = judge(whole, brief)
    assert (attack.traffic.packets_per_second, len(attack.traffic.fingerprint.matches)) == (1100, 1)


def test_a_stream_that_only_forest_b_suspects_adds_nothing_to_a_flood_that_the_same_agent_saw():
    [found] = judge(flood(T0 + 0.5, rate=300), flood(T0 + 1.5, rate=80_000, a=False))
    assert found.traffic.packets_per_second == 300


def test_a_murmur_counts_beside_an_attack_and_is_nothing_alone():
    murmur = alarm(T0 + 300, reporters=3).model_copy(update={"alarm": False, "murmur": True})
    [alone], [noticed] = judge(flood(T0)), judge(flood(T0), murmur)
    assert noticed.severity > alone.severity and noticed.witnesses == ["packets", "posts"]
    assert kinds(murmur) == []


def test_a_topic_s_novelty_is_a_part_of_its_own():
    [plain], [novel] = judge(alarm(T0)), judge(alarm(T0, strength=0.7, topic_strength=0.1))
    assert (plain.parts.topics, novel.parts.public) == (0, plain.parts.public)
    assert novel.severity == plain.severity + novel.parts.topics > plain.severity

import json
import math
import time
from copy import deepcopy
from dataclasses import astuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.vote import VoteSettings
from floodline_collector.fleet.fields import MAX_LIST, MAX_TEXT
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.throttle import Throttle
from floodline_collector.fleet.validation import (
    MAX_HEALTH_BYTES,
    MAX_VIEW,
    Cleaner,
    Unusable,
    clean_health,
)
from floodline_collector.incidents.describe import headline
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.service import Service
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_proto.reports import MAX_SPAN, MAX_TARGETS, attack_rates, time_span
from floodline_proto.v1.packets_pb2 import Share
from floodline_proto.v1.report_pb2 import Health, Report
from support.fleet import attack_report, clean_report, quiet_report

NOW = float(int(time.time()))


def full_report():
    report = attack_report(NOW)
    report.sequence = 1
    report.packets[0].link_bits_per_second = 1e9
    window = report.packets[0].targets[0]
    window.features[:] = [1.0, -2.0]
    window.usual_packets_per_second = window.usual_bits_per_second = 5
    window.fingerprint.matches.add(protocol=6, destination_port=80, attack_share=1, sources=["198.51.100.0/24"])
    logs = report.conditions.add(start=NOW - 1, end=NOW, lines=3, lasting=True, lasting_since=NOW - 9)
    logs.speaks_for.append("203.0.113.10")
    logs.symptoms.add(program="kernel", template="dropping", example="dropping", count=3, score=1)
    return report


def clean(report, offset=0.0):
    return clean_report(report, offset, NOW, max_age=86_400)


def test_a_sound_report_is_untouched_and_unknown_fields_are_dropped():
    report = Report.FromString(full_report().SerializeToString() + b"\xf8\x07\x01")
    assert clean(report) == []
    assert report.SerializeToString() == full_report().SerializeToString()


@pytest.mark.parametrize("offset", [math.nan, math.inf, 3600, -2 * 86_400])
def test_times_far_from_now_are_refused(offset):
    with pytest.raises(Unusable):
        clean(full_report(), offset)


@pytest.mark.parametrize("target", ["", "example.net", "1.2.3.4; reboot", "fe80::1%$(reboot)", "-rf", "1.2.3.4/33"])
def test_a_bad_target_costs_only_its_own_window(target):
    report = full_report()
    report.packets[0].targets.add(target=target, attack=True)
    assert clean(report)
    assert report == full_report()


def test_an_own_rate_that_is_no_number_does_not_become_the_total():
    report = full_report()
    report.packets[0].targets[0].attack_packets_per_second = math.nan
    assert clean(report)
    assert attack_rates(report.packets[0].targets[0]) == (0, 0)


def test_targets_get_one_spelling():
    report = attack_report(NOW, "2001:DB8:0::1/128")
    report.sequence = 1
    assert clean(report) == []
    assert report.packets[0].targets[0].target == "2001:db8::1"


def test_sizes_counts_and_spans_are_cut_to_their_limits():
    report = full_report()
    report.packets[0].start = NOW - 3600
    report.conditions[0].symptoms[0].example = "x" * 10_000
    report.packets[0].targets[0].fingerprint.matches.add(source_port=70_000)
    for number in range(2 * MAX_TARGETS):
        report.packets[0].targets.add(target=f"2001:db8::{number:x}")
    report.packets[0].view = "x" * 1000
    assert len(clean(report)) == 5
    assert len(report.packets[0].view) == MAX_VIEW
    assert time_span(report) == (NOW - MAX_SPAN, NOW)
    assert len(report.packets[0].targets) == MAX_TARGETS
    assert len(report.packets[0].targets[0].fingerprint.matches) == 1
    assert len(report.conditions[0].symptoms[0].example) == MAX_TEXT


def test_of_too_many_targets_the_heaviest_attacks_stay_and_the_rest_are_counted():
    report = attack_report(NOW)
    report.sequence = 1
    for number in range(1, MAX_TARGETS + 100):
        window = report.packets[0].targets.add(target=f"2001:db8::{number:x}", over_ceiling=True)
        window.packets_per_second, window.attack_packets_per_second = 10**6 - number, number
    assert clean(report)
    assert report.packets[0].targets_cut == 100
    assert min(attack_rates(window)[0] for window in report.packets[0].targets) == 101


def test_health_is_bounded():
    health = Health(version="1", unmatched_share=math.nan)
    for number in range(1000):
        health.sources.add(name=f"{number:200}")
    assert len(clean_health(health)) == 2
    assert (health.version, health.unmatched_share) == ("1", 0)
    assert health.sources and health.ByteSize() <= MAX_HEALTH_BYTES


def scalars(message):
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from scalars(item)
        elif not field.is_repeated and not isinstance(value, bool):
            yield message, field.name, type(value)


ODD = {
    float: st.sampled_from([math.nan, math.inf, -math.inf, -1.0, 0.0, 1e-30, 1e17, 3e38, NOW - 80_000, NOW + 50]),
    int: st.sampled_from([0, 2**32 - 1]),
    str: st.text(max_size=20) | st.sampled_from(["0.0.0.0/0", "::", "\0"]),
}


@given(st.data())
def test_whatever_is_let_in_can_be_fused(data):
    report = full_report()
    for message, name, kind in data.draw(st.lists(st.sampled_from(list(scalars(report))), max_size=6)):
        setattr(message, name, data.draw(ODD[kind]))
    try:
        clean(report)
    except Unusable:
        return
    store = open_store(":memory:")
    store.reports.add([Delivery("web1", "ab", 0.0, report)])
    Engine(store, [Service()], VoteSettings()).catch_up(NOW)
    json.dumps(list(map(astuple, store.timeline.read("default", NOW - 99, NOW + 99))), allow_nan=False)
    for incident in store.incidents.between(0, NOW + 99):
        assert "nan" not in headline(incident.finding).split()
    store.close()


@given(st.data())
def test_a_report_is_cleaned_in_an_upload_as_it_is_alone(data):
    reports = [full_report(), quiet_report(NOW), quiet_report(NOW)]
    fields = [field for report in reports for field in scalars(report)]
    for message, name, kind in data.draw(st.lists(st.sampled_from(fields), max_size=3)):
        setattr(message, name, data.draw(ODD[kind]))
    for report in reports:
        report.sequence = 1
    copies, cleaner = deepcopy(reports), Cleaner(reports, NOW, 86_400)

    def faults_of(cleaning, report):
        try:
            return cleaning(report, 0), report
        except Unusable as fault:
            return str(fault)

    assert [faults_of(cleaner.clean, one) for one in reports] == [faults_of(clean, one) for one in copies]


def test_lists_scores_and_reasons_are_held_to_their_limits():
    report = full_report()
    window = report.packets[0].targets[0]
    window.forest_b.score, window.reasons[:] = 7, ["x" * 300] * 9
    window.fingerprint.sizes.extend([Share()] * (MAX_LIST + 1))
    assert clean(report) == [f"sizes has more than {MAX_LIST} entries"]
    assert (window.forest_b.score, window.reasons, len(window.fingerprint.sizes)) == (1, ["x" * 200] * 5, MAX_LIST)


def test_a_score_that_is_no_number_does_not_hide_one_that_is_too_high():
    reports = [full_report(), full_report()]
    for report, score in zip(reports, (math.nan, 7), strict=True):
        report.packets[0].targets[0].forest_a.score = score
    cleaner = Cleaner(reports, NOW, 86_400)
    for report in reports:
        cleaner.clean(report, 0)
    assert [report.packets[0].targets[0].forest_a.score for report in reports] == [0, 1]


def test_new_targets_are_paced_and_known_ones_are_free():
    throttle, targets = Throttle(), [f"2001:db8::{number:x}" for number in range(7500)]
    assert throttle.delay(FleetSettings(), 0, 1, 0, 0, targets) == pytest.approx(10)
    assert throttle.delay(FleetSettings(), 11, 1, 0, 0, targets) == 0

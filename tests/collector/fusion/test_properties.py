"""What holds for any evidence."""

from contextlib import closing
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.vote import VoteSettings
from floodline_collector.model.signal import COMPLAINT_LAG, FRESH_HARM, PublicSignal
from floodline_collector.store import open_store
from floodline_proto.conditions import tells_of_trouble
from floodline_proto.reports import time_span
from support.evidence import T0, VICTIM, Feeder, alarm, calm, clients, flood, ordinary_lines, symptoms

times = st.one_of(st.integers(0, 90), st.integers(0, 1500), st.integers(0, 20_000)).map(lambda second: T0 + second)
addresses = st.sampled_from([VICTIM, "192.0.2.8", "192.0.2.0/24"])
alarms = st.builds(alarm, times.map(lambda time: time // 60 * 60), strength=st.floats(0.01, 1))


def failing_clients(at, failed, seconds):
    return clients(at, [failed] * seconds)[-1]


def evidence_with(targets, vectors, forest_a):
    floods = st.builds(
        flood,
        times,
        targets,
        agent=st.sampled_from(["edge1", "edge2", "web1"]),
        rate=st.integers(100, 3_000_000),
        a=forest_a,
        b=st.booleans(),
        link=st.sampled_from([0, 1e9]),
        vector=st.sampled_from(vectors),
        local=st.booleans(),
    )
    others = (
        st.builds(symptoms, times, addresses, count=st.integers(1, 500), lasting=st.booleans()),
        st.builds(ordinary_lines, times),
        st.builds(failing_clients, times, st.integers(4, 10), st.sampled_from([4, 14])),
        st.builds(calm, times, rate=st.integers(0, 1000)),
    )
    return st.lists(
        st.one_of(st.one_of(floods, *others), alarms),
        max_size=14,
        unique_by=lambda item: item.time if isinstance(item, PublicSignal) else item.report.SerializeToString(),
    )


def has_no_rival_for_complaints(items):
    """Fresh harm takes later complaints from what was long over. That rests on what was known when they came."""
    began = [item.began for item in items if isinstance(item, PublicSignal)]
    reports = [item.report for item in items if not isinstance(item, PublicSignal)]
    harm = [one.start for report in reports for one in report.conditions if tells_of_trouble(one)]
    return not any(
        start + FRESH_HARM < fresh < complaint <= end + COMPLAINT_LAG
        for (start, end), fresh, complaint in product(map(time_span, reports), harm, began)
    )


# Where forest B alone votes and another flood may explain the symptoms, a vote rests on what was known at the time.
evidence = st.one_of(
    evidence_with(addresses, ["syn-flood", "udp-flood"], st.just(True)),
    evidence_with(st.sampled_from([VICTIM, "192.0.2.0/24"]), ["syn-flood"], st.booleans()),
).filter(has_no_rival_for_complaints)


def outcome(steps, *, at_once=False, vote=None):
    with closing(open_store(":memory:")) as store:
        feeder = Feeder(store, vote=vote)
        if at_once:
            feeder.add(*steps)
            feeder.engine.catch_up(T0 + 10**6)
        for step in () if at_once else steps:
            feeder.feed(step)
        findings = [one.finding for one in store.incidents.between(0, 2 * T0) if one.merged_into is None]
        timelines = [store.timeline.read("default", T0 - 60, T0 + span, 1600) for span in (1540, 21_000)]
    return sorted(findings, key=lambda finding: (finding.start, finding.kind, finding.target)), timelines


@settings(max_examples=120)
@given(evidence, st.randoms(use_true_random=False))
def test_live_in_any_order_and_with_repeats_equals_analysis_of_the_whole(items, random):
    arriving = items + random.sample(items, len(items) // 2)
    random.shuffle(arriving)
    assert outcome(arriving) == outcome(items, at_once=True)


@given(evidence, st.integers(0, 13))
def test_more_evidence_never_lowers_severity(items, cut):
    (earlier, fewer), (findings, more) = outcome(items[:cut], at_once=True), outcome(items, at_once=True)
    for before, after in zip(fewer[0] + fewer[1], more[0] + more[1], strict=True):
        assert (after.severity or 0) >= (before.severity or 0)
    assert max((f.severity for f in findings), default=0) >= max((f.severity for f in earlier), default=0)
    assert all(0 < finding.severity <= 100 and finding.start <= finding.detected for finding in findings)


@given(evidence)
def test_the_timeline_peaks_where_its_attacks_do(items):
    findings, (_, points) = outcome(items, at_once=True, vote=VoteSettings(window=10))
    for finding in findings:
        during = [p.severity or 0 for p in points if finding.start - p.seconds < p.start <= finding.end]
        assert max(during) >= finding.severity

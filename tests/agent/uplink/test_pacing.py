from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import Logs, VoteSettings, vote
from floodline_proto.link import MAX_REPORT_BYTES
from floodline_proto.reports import MAX_SPAN, attack_rates, is_notable, time_span
from support.evidence import T0, calm, flood, ordinary_lines, symptoms


def tick(at, **options):
    evidence = (flood(at, **options) if options else calm(at)).report.packets[0]
    evidence.end = at + 0.25
    return evidence


def lines(heard):
    return heard.report.conditions[0]


def test_the_vote_in_every_case():
    for a, b in product((False, True), repeat=2):
        assert [vote(a, b, logs) for logs in Logs] == [a, a, a, a or b]
        assert [vote(a, b, logs, "literal") for logs in Logs] == [a, a and b, a or b, a or b]


def test_a_new_attack_goes_at_once_and_then_once_a_second():
    pacer = Pacer(VoteSettings())
    sent = [pacer.add([tick(T0 + n / 4, rate=1000 + n)]) for n in range(9)]
    assert [len(reports) for reports in sent] == [1, 0, 0, 0, 1, 0, 0, 0, 1]
    [window] = sent[4][0].packets[0].targets
    assert (window.attack, window.packets_per_second, window.first_packet) == (True, 1004, T0 + 0.25)


def test_a_seconds_peak_is_the_attacks_own_and_not_the_downloads():
    pacer = Pacer(VoteSettings())
    pacer.add([tick(T0, rate=1)])
    pacer.add([tick(T0 + 0.25, rate=80_000, attack_packets_per_second=300)])
    pacer.add([tick(T0 + 0.5, rate=1000, attack_packets_per_second=900)])
    [window] = pacer.flush()[0].packets[0].targets
    assert (window.attack_packets_per_second, window.packets_per_second) == (900, 1000)


def test_traffic_that_only_forest_b_suspects_does_not_take_the_verdict_of_a_small_flood():
    pacer = Pacer(VoteSettings())
    pacer.add([tick(T0, rate=300)])
    pacer.add([tick(T0 + 0.25, rate=300, attack_packets_per_second=300, attack_bits_per_second=300 * 480)])
    pacer.add([tick(T0 + 0.5, rate=80_000, attack_packets_per_second=80_000, attack_bits_per_second=9e8, a=False)])
    [window] = pacer.flush()[0].packets[0].targets
    assert (window.forest_a.attack, attack_rates(window)) == (True, (300, 300 * 480))


def test_the_widest_attack_is_sent_in_reports_that_fit_and_what_is_cut_is_counted():
    evidence = tick(T0, rate=1)
    evidence.view, [model] = "late", evidence.targets
    model.fingerprint.matches[0].sources.extend(f"2001:db8:ffff::{number:x}" for number in range(64))
    for number in range(2, 5001):
        window = evidence.targets.add()
        window.CopyFrom(model)
        window.target, window.attack_packets_per_second = f"2001:db8:1111:2222:3333:4444:5555:{number:x}", number
    reports = Pacer(VoteSettings()).add([evidence])
    parts = [part for report in reports for part in report.packets]
    windows = [window for part in parts for window in part.targets]
    assert [window.attack_packets_per_second for window in windows] == list(range(5000, 904, -1))
    assert all(window.attack and window.fingerprint.vectors for window in windows)
    assert (sum(part.targets_cut for part in parts), {part.view for part in parts}) == (904, {"late"})
    assert max(report.ByteSize() for report in reports) < MAX_REPORT_BYTES
    assert sum(report.ByteSize() for report in reports) < 700_000


def test_a_quiet_agent_sends_one_report_in_each_quiet_period():
    pacer, reports = Pacer(VoteSettings()), []
    for second in range(301):
        reports += pacer.add([tick(T0 + second)], [lines(ordinary_lines(T0 + second))], now=T0 + second + 1)
    assert len(reports) == 11
    assert sum(logs.lines for report in reports for logs in report.conditions) == 301
    assert not any(map(is_notable, reports))


def test_the_agents_own_vote_counts_its_own_symptoms():
    pacer = Pacer(VoteSettings())
    assert not pacer.add([tick(T0, a=False)])[0].packets[0].targets[0].attack
    pacer.add(conditions=[lines(symptoms(T0 + 1))], now=T0 + 2)
    pacer.add([tick(T0 + 2, a=False)])
    assert pacer.flush()[0].packets[0].targets[0].attack


@given(st.lists(st.tuples(st.floats(0, 400), st.sampled_from(["flood", "calm", "symptoms", "lines"])), max_size=40))
def test_no_line_is_lost_and_no_report_spans_too_long(events):
    pacer, reports = Pacer(VoteSettings()), []
    for at, kind in events:
        packets = [tick(T0 + at, rate=5)] if kind == "flood" else [tick(T0 + at)] if kind == "calm" else []
        logs = [] if packets else [lines(symptoms(T0 + at, count=4 * (kind == "symptoms")))]
        reports += pacer.add(packets, logs)
    reports += pacer.flush()
    assert all(end - start <= MAX_SPAN for start, end in map(time_span, reports))
    expected = sum({"symptoms": 5, "lines": 1}.get(kind, 0) for _, kind in events)
    assert sum(logs.lines for report in reports for logs in report.conditions) == expected


def test_a_full_link_is_reported_alike_however_much_evidence_comes_at_once():
    seconds = [tick(T0 + n) for n in range(8)]
    for evidence in seconds:
        evidence.full_links.add(since=T0, share=0.9, targets=["192.0.2.7"])
    at_once, in_turn = Pacer(VoteSettings()), Pacer(VoteSettings())
    assert at_once.add(seconds) == [report for evidence in seconds for report in in_turn.add([evidence])]

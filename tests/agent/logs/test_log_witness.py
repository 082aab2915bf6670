import pytest

from floodline_agent.logs.parse.formats import Record
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.symptoms.counters import CounterSignals, parse_netstat
from floodline_agent.logs.witness import LogWitness
from support.log_lines import ORDINARY, SYMPTOM

START = 1_800_000_000


@pytest.fixture
def judge(classifier):
    def judged(timed_records, **settings):
        witness = LogWitness(LogSettings(**settings), classifier, lambda host: ["203.0.113.10"])
        for second, record in timed_records:
            witness.add(record, START + second)
        return list(witness.drain())

    return judged


def said(seconds, message=SYMPTOM):
    return [(second, Record(None, "kernel", message)) for second in seconds]


@pytest.mark.parametrize("seconds", [[0], [0] * 500, [0, 1], [0, 30], [0, 600, 1200, 1800]])
def test_stray_symptoms_do_not_last(judge, seconds):
    evidence = judge(said(seconds))
    assert sum(symptom.count for one in evidence for symptom in one.symptoms) == len(seconds)
    assert not any(one.lasting for one in evidence)


@pytest.mark.parametrize("seconds", [[0, 1, 2], [0, 60, 120], [0] * 10 + [5] * 10, [2, 0, 1]])
def test_repeated_symptoms_last_from_the_first_of_them(judge, seconds):
    *earlier, last = judge(said(seconds))
    assert (last.lasting, last.lasting_since) == (True, START)
    assert not any(one.lasting for one in earlier)


def test_a_burst_at_boot_does_not_last_unless_it_goes_on(judge):
    boot = said([0], "Linux version 6.1.0")
    assert not any(one.lasting for one in judge(boot + said(range(5, 15))))
    assert judge(boot + said(range(5, 45)))[-1].lasting


def test_ordinary_lines_stay_on_the_host(judge):
    lines = said(range(3)) + said([3], ORDINARY)
    calm = judge(lines)[-1]
    assert (calm.lines, calm.lasting, list(calm.speaks_for)) == (1, False, ["203.0.113.10"])
    assert b"apt" not in calm.SerializeToString()


def test_an_example_has_no_secret_and_nothing_that_a_terminal_would_obey(judge):
    [evidence] = judge(said([0], f"{SYMPTOM} token=swordfish \x07\ud800"))
    assert evidence.symptoms[0].example == f"{SYMPTOM} token=[removed]"


def test_counters_are_judged_by_their_growth():
    def netstat(cookies, overflows):
        return parse_netstat(f"TcpExt: TCPReqQFullDoCookies ListenOverflows\nTcpExt: {cookies} {overflows}\nIpExt: A\n")

    signals = CounterSignals()
    assert signals.judge(0, netstat(10**6, 10**6), (10, 100)) == []
    found = signals.judge(1, netstat(10**6 + 500, 10**6 + 1), (95, 100))
    assert [(one.template, one.count) for one in found] == [
        ("SYN cookies sent", 500),
        ("conntrack table nearly full", 1),
    ]
    assert signals.judge(2, netstat(0, 0), None) == []


def hourly(hours):
    """A few symptom lines at the start of each of these hours."""
    return said(hour * 3600 + second for hour in hours for second in (0, 20, 40))


def lasting_hours(evidence):
    return sorted({int(one.start - START) // 3600 for one in evidence if one.lasting})


def test_a_symptom_that_comes_all_day_becomes_usual_but_a_flood_of_it_still_counts(judge):
    flood = said(second for second in range(30 * 3600 + 600, 30 * 3600 + 605) for _ in range(20))
    assert lasting_hours(judge(hourly(range(33)) + flood)) == [*range(24), 30]


def test_a_symptom_of_office_hours_becomes_usual_in_three_days(judge):
    hours = [day * 24 + hour for day in range(5) for hour in range(8)]
    assert lasting_hours(judge(hourly(hours))) == hours[:24]


def test_a_daily_attack_never_becomes_usual(judge):
    hours = list(range(0, 60 * 24, 24))
    assert lasting_hours(judge(hourly(hours))) == hours


def test_a_usual_symptom_is_forgotten_after_a_quiet_week(judge):
    assert lasting_hours(judge(hourly([*range(30), 30 + 7 * 24])))[-2:] == [23, 30 + 7 * 24]

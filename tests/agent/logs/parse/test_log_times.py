"""When a line was written, where its stamp says something else."""

import random
import re
from datetime import UTC, datetime
from itertools import count

import pytest

from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_logs
from floodline_agent.uplink.outcomes import Outcomes
from floodline_common.inputs import InputTally
from floodline_common.times import DAY, HOUR
from support.access_logs import AGENTS, ASSETS
from support.log_lines import ORDINARY, access_line, syslog_line, zoneless_line

START = 1_558_490_400


def haproxy_line(moment, status):
    stamp = f"{datetime.fromtimestamp(moment, UTC):%d/%b/%Y:%H:%M:%S.%f}"[:-3]
    return f'192.0.2.1:5 [{stamp}] web app/a 0/0/1/-1/9 {status} 194 - - sH-- 1/1/1/1/0 0/0 "GET / HTTP/1.1"\n'


def envoy_line(moment, status):
    stamp = f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3]
    return f'[{stamp}Z] "GET / HTTP/1.1" {status} UT 0 24 9 - "192.0.2.1" "curl/8.0" "1" "shop" "192.0.2.9:80"\n'


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "app.log").touch()
    return path


@pytest.fixture
def follow(watch, log):
    def start():
        watched = watch(files=[str(log)], timezone="UTC")
        watched.poll(1)
        return watched

    return start


def append(log, lines):
    with log.open("a") as file:
        file.writelines(lines)


def write_for(seconds, watched, log, lines_at):
    for _ in range(seconds):
        append(log, lines_at(watched.now))
        watched.poll(1)


def traffic(share, timeout=30, line=access_line, clock=0, rate=100):
    """The lines that a server writes in a second. It stamps a request with its start, and writes it at its end."""
    chance, numbers = random.Random(0), count()

    def lines_at(second):
        ends = (second + clock + n / rate for n in range(rate))
        lines = (line(end - timeout, 504) if chance.random() < share else line(end, 200) for end in ends)
        return [of_a_visitor(one) for one in lines]

    def of_a_visitor(line):
        """Each loads the front page and its assets."""
        visitor, step = divmod(next(numbers), 1 + len(ASSETS))
        line = line.replace("192.0.2.1", f"198.19.{visitor // 250}.{visitor % 250}")
        return line.replace("GET / ", f"GET {['/', *ASSETS][step]} ").replace("curl/8.0", AGENTS[visitor % len(AGENTS)])

    return lines_at


def failing_share(evidence):
    return 100 * evidence.failed / evidence.tried


def told(evidence):
    """The trouble with requests that the pacer would report."""
    return [one for one in map(Outcomes().add, (one for one in evidence if one.tried)) if one]


def symptom_times(evidence):
    return sorted(one.start for one in [*told(evidence), *(one for one in evidence if one.symptoms)])


SERVERS = pytest.mark.parametrize(
    ("line", "timeout", "clock"),
    [(access_line, 300, 0), (haproxy_line, 30, 0), (envoy_line, 15, 0), (haproxy_line, 60, -5 * HOUR)],
)


@SERVERS
@pytest.mark.parametrize("percent", [67, 100])
def test_timeouts_are_a_symptom_when_they_happen(follow, log, line, timeout, clock, percent):
    watched = follow()
    write_for(35, watched, log, traffic(0, timeout, line, clock))
    write_for(20, watched, log, traffic(percent / 100, timeout, line, clock))
    last = max(told(watched.evidence), key=lambda one: (one.lasting, one.start))
    assert last.lasting and last.start > watched.now - 3
    assert failing_share(last) == pytest.approx(percent, abs=6)


@SERVERS
def test_timeouts_are_a_symptom_to_an_agent_that_starts_among_them(follow, log, line, timeout, clock):
    watched = follow()
    append(log, [line(watched.now + clock - timeout, 504)])
    write_for(20, watched, log, traffic(0.67, timeout, line, clock))
    assert any(one.lasting and one.start > watched.now - 3 for one in told(watched.evidence))


@SERVERS
def test_a_few_timeouts_are_no_symptom(follow, log, line, timeout, clock):
    watched = follow()
    write_for(12, watched, log, traffic(0.065, timeout, line, clock, rate=600))
    watched.poll_until(lambda: watched.lines == 7200)
    assert symptom_times(watched.evidence) == []


def test_a_few_timeouts_are_no_symptom_in_a_backlog(follow, log):
    watched, lines_at = follow(), traffic(0.065)
    watched.stop()
    append(log, (line for second in range(90) for line in lines_at(watched.now + second)))
    watched.now += 600
    watched.start()
    watched.poll_until(lambda: watched.lines == 9000)
    assert symptom_times(watched.evidence) == []


def test_a_buffered_access_log_keeps_its_seconds(follow, log):
    watched, lines_at = follow(), traffic(0.065, timeout=0)
    for _ in range(3):
        watched.poll(45)
        append(log, (line for ago in range(45, 0, -1) for line in lines_at(watched.now - ago)))
    watched.poll_until(lambda: watched.lines == 13_500)
    assert symptom_times(watched.evidence) == []
    assert max(one.requests.requests_per_second for one in watched.evidence) <= 110


def read(log, *parts):
    log.write_text("".join(line for part in parts for line in part))
    return list(read_logs([InputTally(log, "logs")], LogSettings(timezone="UTC"), near=None))


def served(seconds, *arguments):
    lines_at = traffic(*arguments)
    return [line for second in seconds for line in lines_at(START + second)]


@pytest.mark.parametrize("line", [access_line, haproxy_line, envoy_line])
def test_a_file_does_not_begin_in_trouble_because_its_oldest_stamps_are_of_timeouts(log, line):
    assert symptom_times(read(log, served(range(60), 0.065, 30, line))) == []


@pytest.mark.parametrize("timeout", [30, 300])
def test_a_slow_server_does_not_begin_in_trouble_either(log, timeout):
    chance = random.Random(0)
    ends = (START + n / 200 for n in range(12_000))
    lines = (
        haproxy_line(end - timeout, 504) if chance.random() < 0.065 else haproxy_line(end - chance.uniform(0, 12), 200)
        for end in ends
    )
    assert not any(one.lasting for one in told(read(log, lines)))


def test_timeouts_in_a_file_come_when_they_did_to_a_running_agent(log):
    evidence = read(log, served(range(60), 0), served(range(60, 80), 0.67))
    assert START + 60 <= symptom_times(evidence)[0] < START + 68
    assert failing_share(told(evidence)[-1]) == pytest.approx(67, abs=6)


@pytest.mark.parametrize("disorder", [list.reverse, random.Random(0).shuffle, lambda lines: lines.sort(key=odd_second)])
def test_failures_keep_their_time_in_a_file_that_is_out_of_order(log, disorder):
    lines = served(range(60), 0) + served(range(60, 80), 0.67, 0) + served(range(80, 140), 0)
    expected = symptom_times(read(log, lines))
    disorder(lines)
    assert symptom_times(read(log, lines)) == expected


def odd_second(line):
    """Sorting by this gives two logs of the same minutes, one after the other."""
    return int(re.search(r":(\d\d) ", line)[1]) % 2


@pytest.mark.parametrize("hours", [-5, -0.5, -12.75, -23, 9])
def test_a_line_just_appended_is_of_now_whatever_its_zone(follow, log, hours):
    watched = follow()
    began = watched.now
    write_for(4, watched, log, lambda now: [zoneless_line(now + hours * HOUR)])
    assert len(watched.symptoms) == 4 and symptom_times(watched.evidence)[0] >= began - 1
    assert any(one.lasting for one in watched.evidence)


@pytest.mark.parametrize("behind", [437, 5 * HOUR, 3 * DAY + 100, 400 * DAY])
@pytest.mark.parametrize("shared", [False, True], ids=["alone", "beside a writer with the right time"])
def test_a_writer_with_a_wrong_clock_is_known_by_its_pace(follow, log, behind, shared):
    watched = follow()
    began = watched.now
    write_for(6, watched, log, lambda now: [syslog_line(now - behind)] * 20 + [syslog_line(now, ORDINARY)] * shared)
    lasting = [one for one in watched.evidence if one.lasting]
    assert lasting and all(one.lasting_since >= began for one in lasting)


def test_writers_in_two_zones_may_share_a_file(follow, log):
    watched = follow()
    began = watched.now
    write_for(4, watched, log, lambda now: [zoneless_line(now - 5 * HOUR), zoneless_line(now, ORDINARY)])
    assert len(watched.symptoms) == 4 and symptom_times(watched.evidence)[0] >= began - 1


@pytest.mark.parametrize("line", [syslog_line, zoneless_line])
@pytest.mark.parametrize(("oldest", "newest"), [(2 * HOUR, 2 * HOUR - 60), (HOUR + 1000, HOUR), (700, 600)])
@pytest.mark.parametrize("pieces", [1, 5])
def test_old_lines_that_are_copied_in_stay_history(follow, log, line, oldest, newest, pieces):
    watched = follow()
    times = [int(watched.now) - ago for ago in range(oldest, newest, -1)]
    size = len(times) // pieces
    for first in range(0, len(times), size):
        append(log, map(line, times[first : first + size]))
        watched.poll(1)
    watched.poll_until(lambda: watched.lines == len(times))
    assert symptom_times(watched.evidence) == times


def test_an_old_log_that_is_copied_into_a_busy_one_stays_history(follow, log):
    watched = follow()
    times = [int(watched.now) - ago for ago in range(4000, 1000, -1)]
    append(log, [*map(zoneless_line, times), zoneless_line(watched.now, ORDINARY)])
    watched.poll_until(lambda: watched.lines == len(times) + 1)
    assert symptom_times(watched.evidence) == times


def test_a_backlog_stays_history_though_it_is_a_whole_number_of_hours_old(follow, log):
    watched = follow()
    watched.stop()
    times = [int(watched.now) + second for second in range(5)]
    append(log, map(zoneless_line, times))
    watched.now += 5 * HOUR + 4
    watched.start()
    watched.poll()
    assert symptom_times(watched.evidence) == times

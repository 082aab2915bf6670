import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.parse.redaction import without_secrets
from floodline_agent.logs.parse.templates import MAX_WORDS, template_of
from floodline_agent.logs.parse.timestamps import STAMP, Calendar
from floodline_common.times import DAY, format_time, parse_time


def at(text):
    return parse_time(text, 0)


def time_of(line, zone=UTC, near="2027-03-01"):
    stamp = parse_line(line).stamp
    moment = Calendar(zone, None, at(near), 0).time_of(stamp) if stamp else None
    return moment and format_time(moment)


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("Feb  3 04:05:06 web1 sshd[12]: hello", "sshd"),
        ("feb 03 04:05:06 web1 postfix/smtpd[12]: hello", "postfix/smtpd"),
        ("<13>Feb  3 04:05:06 app: hello", "app"),
        ('<13>1 2027-02-03T05:05:06+01:00 fw charon 12 - [meta sequenceId="1"] hello', "charon"),
        ("2027-02-02T23:05:06.000000-0500 web1 kernel: [  12.345678] hello", "kernel"),
        ("2027-02-03T04:05:06,000000+00:00 hello", ""),
        ("[Wed Feb  3 04:05:06 2027] hello", ""),
        ("Wed Feb  3 04:05:06 2027 daemon.warn dnsmasq[12]: hello", "dnsmasq"),
        ("2027/02/03 04:05:06 [error] 1#1: hello", "nginx"),
        ("[Wed Feb 03 04:05:06.000000 2027] [core:error] [pid 1] hello", "apache"),
        ("2027-02-02 20:05:06.000 PST [12] LOG:  hello", "postgres"),
        ("[03-Feb-2027 04:05:06] WARNING: hello", ""),
        ("12:M 03 Feb 2027 04:05:06.000 * hello", ""),
        ("270203  4:05:06 [Warning] hello", ""),
        ("<189>52: r1: *Feb  3 06:05:06.000 CEST: %SYS-5-X: hello", ""),
        ("<190>2027 Feb  3 04:05:06 sw1 %SYS-5-X: hello", ""),
        ("Feb 03, 2027 4:05:06 AM hello", ""),
        ("E0203 04:05:06.000000 12 main.go:1] hello", ""),
        ('date=2027-02-03 time=04:05:06 msg="hello"', ""),
        ('time="2027-02-03T04:05:06Z" level=info msg="hello"', ""),
        ('app  | {"ts": 1801627506.0, "msg": "hello"}', ""),
        ('{"log": "hello\\n", "time": "2027-02-03T04:05:06Z"}', ""),
        ("2027-02-03T04:05:06Z stdout F \x1b[31mhello\x1b[0m", ""),
        ('{"__REALTIME_TIMESTAMP": "1801627506000000", "_COMM": "a", "MESSAGE": [104, 101, 108, 108, 111]}', "a"),
    ],
)
def test_each_format_gives_its_time_program_and_message(line, program):
    record = parse_line(line)
    assert (time_of(line), record.program) == ("2027-02-03T04:05:06Z", program)
    assert "hello" in template_of("", record.message).split()


@pytest.mark.parametrize(
    "line",
    [
        '192.0.2.1 - - [03/Feb/2027:05:05:06 +0100] "GET /a\\"b HTTP/1.1" 503 0 "-" "x"',
        'site:443 192.0.2.1 - a [b] c [03/Feb/2027:04:05:06 +0000] "GET / HTTP/1.1" 503 0',
        'Feb  3 04:05:06 lb haproxy[1]: 192.0.2.1:5 [03/Feb/2027:04:05:06.123] a b/c 0/-1/-1/-1/2 503 0 - - "GET /"',
        '{"ts": 1801627506, "request": {"uri": "/"}, "status": 503}',
    ],
)
def test_access_lines_give_a_status_and_no_text(line):
    record = parse_line(line)
    assert (time_of(line), record.status, record.message) == ("2027-02-03T04:05:06Z", 503, "")


@pytest.mark.parametrize(
    "line", ["[  12.345678] eth0: up", "no stamp", "Feb 30 04:05:06 a b: c", "2027-13-01 00:00:00 a"]
)
def test_no_time_is_invented(line):
    assert time_of(line) is None


def test_a_user_name_cannot_forge_a_failed_request():
    forged = '- [03/Feb/2027:04:05:06 +0000] "GET / HTTP/1.1" 503 0'
    assert parse_line(f"Feb  3 04:05:06 web1 sshd[1]: Invalid user {forged} from 192.0.2.1").status is None


def test_a_missing_zone_follows_summer_time():
    assert time_of("Jul  1 12:00:00 a b: c", ZoneInfo("Europe/Oslo")) == "2027-07-01T10:00:00Z"
    assert time_of("Jan  1 12:00:00 a b: c", ZoneInfo("Europe/Oslo")) == "2027-01-01T11:00:00Z"


@pytest.mark.parametrize(
    ("year", "near", "latest"), [(2019, None, 0), (None, "2020-01-01", 0), (None, None, 1580000000)]
)
def test_a_missing_year_turns_at_new_year(year, near, latest):
    calendar = Calendar(UTC, year, near and at(near), latest)
    times = [calendar.time_of(stamp) for stamp in ("Dec 31 23:59:59", "Jan  1 00:00:00")]
    assert times == [at("2020-01-01") - 1, at("2020-01-01")]


def test_a_leap_day_finds_a_leap_year():
    assert Calendar(UTC, None, None, at("2027-06-01")).time_of("Feb 29 00:00:00") == at("2024-02-29")


def test_only_the_kernel_or_root_may_sign_as_the_kernel():
    entry = {"MESSAGE": "table full", "SYSLOG_IDENTIFIER": "kernel"}
    assert parse_line(json.dumps(entry | {"_TRANSPORT": "kernel"})).message == "table full"
    assert parse_line(json.dumps(entry | {"_TRANSPORT": "syslog", "_UID": "1000"})).message == ""


def test_values_do_not_change_a_template():
    one = template_of("app", "lost 0x1f from 192.0.2.1:80 (a.example.org) at /srv/a for 00:00:5e:00:53:01")
    assert one == template_of("app", "lost 0xe2 from 2001:db8::1 (b.example.net) at /opt/b/c for 00:00:5e:00:53:af")


def test_deep_nesting_does_no_harm():
    for line in ("kernel: " * 2000, '{"a":' * 9000, "a[1]: " * 2000 + "x"):
        assert parse_line(line).status is None


PIECES = st.sampled_from(
    ['"', "'", "\\", "{", "}", "[", "]", ": ", "=", " ", "<13>", "1 ", "Feb  3 ", "04:05:06", "2027-02-03T"]
)
JSON_VALUES = st.recursive(st.none() | st.integers() | st.floats() | st.text(), lambda inner: st.lists(inner))
JSON_KEYS = st.sampled_from(["MESSAGE", "__REALTIME_TIMESTAMP", "_COMM", "ts", "msg", "log", "status", "request"])


@given(
    st.lists(PIECES | st.text(max_size=4)).map("".join)
    | st.from_regex(STAMP)
    | st.dictionaries(JSON_KEYS, JSON_VALUES).map(json.dumps)
)
def test_any_line_can_be_read(line):
    record = parse_line(line)
    moment = Calendar(None, None, None, 1.8e9).time_of(record.stamp or "")
    assert moment is None or at("1970-01-01") - DAY <= moment < at("2199-12-31") + 2 * DAY
    assert len(template_of(record.program, record.message).split()) <= MAX_WORDS
    without_secrets(record.message)


@given(
    st.integers(int(at("1971-01-01")), int(at("2199-01-01"))),
    st.integers(-12 * 4, 14 * 4),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "[%d/%b/%Y:%H:%M:%S %z]", "%b %d, %Y %I:%M:%S %p %z"]),
)
def test_any_time_is_read_back_from_any_zone(moment, quarter_hours, layout):
    stamp = datetime.fromtimestamp(moment, timezone(timedelta(minutes=15 * quarter_hours))).strftime(layout)
    assert time_of(f"{stamp} hello") == format_time(moment)


@pytest.mark.parametrize(("name", "zone"), [("CST", "Asia/Shanghai"), ("HKT", "UTC")])
def test_only_an_ambiguous_abbreviation_yields_to_the_given_zone(name, zone):
    assert time_of(f"2027-02-03 12:05:06 {name} hello", ZoneInfo(zone)) == "2027-02-03T04:05:06Z"


def test_nearly_every_public_line_with_a_date_gets_its_time(shared_data):
    for path in sorted((shared_data / "logs").glob("*/**/*.*")):
        if "dmesg" not in path.name:
            lines = [line for line in path.read_text(errors="replace").splitlines()[:200] if line.strip()]
            assert sum(time_of(line) is None for line in lines) <= 2, path

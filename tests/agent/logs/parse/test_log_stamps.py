"""Stamps in other languages, as devices write them, and in a line's own fields."""

from datetime import UTC, datetime

import pytest
from babel.dates import format_date
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.parse.timestamps import Calendar

WHEN = 1_792_402_200  # 2026-10-19T09:30:00Z
FORTIGATE = 'date=2026-10-19 time=02:30:00 devname="fw a" {} type="utm" msg="udp_flood"'


def times_of(*lines, latest=WHEN + 600):
    calendar = Calendar(UTC, None, None, latest)
    return [calendar.time_of(parse_line(line).stamp or "") for line in lines]


@pytest.mark.parametrize(
    "stamp",
    [
        *("Okt 19 09:30:00", "oct. 19 09:30:00", "<4>ott 19 09:30:00", "out 19 09:30:00", "paź 19 09:30:00"),
        *("окт 19 09:30:00", "loka 19 09:30:00", "Eki 19 09:30:00", "říj 19 09:30:00", "10月 19 09:30:00"),
        *("[Mo Okt 19 09:30:00 2026]", "[lun. oct. 19 09:30:00 2026]", "19-Okt-2026 09:30:00", "lis 19 09:30:00"),
        *("10/19/2026-09:30:00.000000  [**]", "10/19-09:30:00.000000  [**]", "10/19/26-09:30:00.000000  [**]"),
        *("19/10/2026 -- 09:30:00 - <Warning> -", "10/19/2026 9:30:00 AM", "19/10/2026 09:30:00"),
        *("Mo 19. Okt 09:30:00 UTC 2026", "lun. 19 oct. 2026 11:30:00 CEST"),
        *("oct/19 09:30:00", "Oct/19/2026 09:30:00", "10-19 09:30:00", "09:30:00 firewall,info"),
        *(f"{WHEN},fw1,", f'"fw1";"{WHEN}000";', f"7\tfw1\t{WHEN}.0\t", f"fw1 {WHEN}.000000000", f"{WHEN}|"),
    ],
)
def test_spellings_of_a_stamp(stamp):
    assert times_of(line := f"{stamp} web1 kernel: table full") == [WHEN]
    assert parse_line(line).message.endswith("table full")


@pytest.mark.parametrize(
    "line",
    [
        FORTIGATE.format('tz="-0700"'),
        FORTIGATE.format('tz="America/Los_Angeles"'),
        FORTIGATE.format(f"eventtime={WHEN}000000000"),
        "<189>" + FORTIGATE.format(f"eventtime={WHEN}").replace(" ", ","),
        "Oct 19 11:30:02 10.0.0.1 " + FORTIGATE.format('tz="UTC-7:00"'),
        "2026-10-19T09:30:00Z 10.0.0.1 " + FORTIGATE.format("eventtime=1000000000"),
        'device="SFW" date=2026-10-19 time=11:30:00 timezone="CEST" log_type="Firewall"',
        f"Oct 19 02:30:00 fw CEF:0|Maker|Wall|7|18|a flood|7|src=198.18.0.1 rt={WHEN}000 act=drop",
    ],
)
def test_a_line_that_states_its_zone_or_epoch(line):
    assert times_of(line) == [WHEN]


@pytest.mark.parametrize(
    "message", ["sshd[1]: Invalid user eventtime=1500000000 from", 'fw: a=1 url="/ ts=1500000000 " b=2']
)
def test_a_client_cannot_move_a_line_in_time(message):
    assert times_of(f"Oct 19 09:30:00 web1 {message}") == [WHEN]


@pytest.mark.parametrize(
    "row",
    [
        '"2026-10-19T09:30:00.000Z","web1","{}"',
        '2026-10-19 09:30:00;10.0.0.1;warning;"{}"',
        f'web1,{WHEN},kernel,"{{}}"',
        '"{}","web1","2026-10-19T09:30:00Z",',
        '"Oct 19 09:30:00 web1 kernel: {}"',
    ],
)
def test_a_tables_quotes_are_no_part_of_its_message(row):
    assert times_of(line := row.format('table ""a"" full, dropping packet')) == [WHEN]
    assert parse_line(line).message == 'table "a" full, dropping packet'


@pytest.mark.parametrize("cells", ["GET", "/index.html", "404", '"POST"', "app: no such name x"])
def test_the_last_cell_of_a_table_of_requests_stays_a_clients_text(cells):
    assert '"table full"' in parse_line(f'2026-10-19 09:30:00,198.18.0.1,{cells},"table full"').message


def test_a_month_that_two_languages_differ_on_is_noted():
    calendar = Calendar(UTC, None, None, WHEN + 600)
    calendar.time_of("Okt 19 09:30:00")
    assert not calendar.assumed_months
    calendar.time_of("lis 19 09:30:00")
    assert calendar.assumed_months == {10}


def test_routeros_prints_todays_lines_without_a_date():
    lines = "# oct/19/2026  9:35: 0 by RouterOS 6.49", "09:30:00 firewall,info drop"
    assert times_of(*lines, latest=WHEN + 10**6) == [WHEN + 300, WHEN]


def test_the_order_of_day_and_month_is_never_guessed():
    doubtful = "03/10/2026 09:30:00 down"
    assert times_of(doubtful, "19/10/2026 09:30:00 up", doubtful) == [None, WHEN, WHEN - 16 * 86400]


@settings(max_examples=60)
@given(
    st.dates(datetime(2020, 1, 1).date(), datetime(2030, 1, 1).date()),  # noqa: DTZ001
    st.sampled_from(["de", "es", "fr", "it", "nl", "pt", "pl", "ru", "sv", "tr", "hu", "uk", "ja", "ko"]),
)
def test_any_day_in_a_language(day, language):
    moment = datetime(day.year, day.month, day.day, 9, 30, tzinfo=UTC).timestamp()
    line = f"{format_date(day, 'LLL', language)} {day.day:02} 09:30:00 web1 kernel: hello"
    assert times_of(line, latest=moment + 60) == [moment]


@given(st.lists(st.sampled_from([*"/-.,=:[ ", "10", "99", "2026", " 09:30:00", "Okt", "月", "tz=", "# ", "--"])))
def test_a_damaged_stamp_raises_nothing(pieces):
    [moment] = times_of("".join(pieces))
    assert moment is None or moment > 0


@pytest.mark.parametrize("stamp", ["2026-10-19T09:30:00?.5+00:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00"])
def test_a_syslog_header_with_an_impossible_stamp_has_no_time(stamp):
    assert times_of(f"<4>1 {stamp} web1 kernel - - - hello") == [None]

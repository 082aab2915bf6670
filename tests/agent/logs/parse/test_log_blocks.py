"""A block of lines gives what its lines give one by one."""

import json
import math
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from floodline_agent.logs.parse.blocks import LogReader, OrdinaryShapes
from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.parse.timestamps import Calendar
from support.log_lines import ORDINARY, SYMPTOM, access_line, syslog_line, zoneless_line

START = 1_790_000_000


def iso(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


def request(moment):
    """Its own stamp is older than a wrapper's."""
    return access_line(moment - 30, path=f"/{moment}")


WRITERS = [
    request,
    lambda moment: syslog_line(moment, request(moment), "nginx"),
    lambda moment: f"{iso(moment)} stdout F {request(moment)}",
    lambda moment: json.dumps({"log": request(moment), "time": iso(moment)}),
    lambda moment: json.dumps({"ts": moment, "request": {"method": "GET", "uri": f"/{moment}"}, "status": 200}),
    lambda moment: syslog_line(moment, ORDINARY),
    lambda moment: zoneless_line(moment, ORDINARY),
    lambda moment: syslog_line(moment, SYMPTOM),
    lambda moment: ORDINARY,
    lambda moment: " ",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(WRITERS), min_size=1, max_size=8), min_size=2, max_size=4))
def test_formats_may_be_mixed_in_any_way(blocks):
    reader = LogReader(ordinary=OrdinaryShapes(lambda record: record.message == ORDINARY))
    for writers in blocks:
        lines = [write(START + place).rstrip("\n") for place, write in enumerate(writers)]
        block, expected = reader.block(lines), list(map(parse_line, lines))
        assert block.stamps == [record.stamp or "" for record in expected]
        places = [place for place, record in enumerate(expected) if record.request]
        assert block.request_places.tolist() == places
        assert block.requests.field("target") == [f"/{START + place}" for place in places]
        messages = dict.fromkeys(block.ordinary, ORDINARY) | {at: one.message for at, one in block.records.items()}
        assert messages == {place: record.message for place, record in enumerate(expected) if record.message}


def test_a_known_shape_is_only_counted():
    reader = LogReader(ordinary=OrdinaryShapes(lambda record: "session" in record.message))
    lines = [syslog_line(START + n, f"{words} {n:x}").strip() for n in (7, 4711) for words in ("session", "full")]
    reader.block(lines[:2])
    block = reader.block(lines[2:])
    assert (block.ordinary, list(block.records)) == ([0], [1])


SPELLINGS = ["%b %e %H:%M:%S", "%d/%b/%Y:%H:%M:%S +0100", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S,%f", "%s.%f", ""]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(SPELLINGS),
    st.lists(
        st.tuples(st.floats(0, 130), st.integers(0, 99), st.text("019:. x\ud800", max_size=3), st.integers(0, 3)),
        min_size=1,
        max_size=8,
    ),
)
def test_a_column_of_stamps_gives_the_time_of_each_however_damaged(spelling, rows):
    stamps = []
    for seconds, place, junk, cut in rows:
        stamp = datetime.fromtimestamp(START + seconds, UTC).strftime(spelling)
        stamps.append(stamp[:place] + junk + stamp[place + cut :] if place < len(stamp) else stamp)
    calendar = Calendar(UTC, 2026, None, START, day_first=True)
    expected = [math.nan if time is None else time for time in map(calendar.time_of, stamps)]
    assert calendar.times_of(stamps).tolist() == pytest.approx(expected, abs=1e-5, nan_ok=True)

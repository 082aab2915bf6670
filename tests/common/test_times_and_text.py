import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_common.text import format_bit_rate, parse_bit_rate, printable
from floodline_common.times import format_time, parse_duration, parse_time


@given(st.integers(0, 7 * 10**12))
def test_a_time_survives_being_written_and_read(milliseconds):
    assert parse_time(format_time(milliseconds / 1000), 0) == pytest.approx(milliseconds / 1000, abs=1e-4)


@given(st.text() | st.from_regex(r"[0-9]{1,14}[-:. TZ+smhdwy0-9]{0,24}", fullmatch=True))
def test_any_text_is_a_time_that_can_be_shown_or_is_refused_by_name(text):
    try:
        moment = parse_time(text, 1e9)
    except ValueError as error:
        assert repr(text.strip()) in str(error)
    else:
        assert format_time(moment).endswith("Z")


@pytest.mark.parametrize("text", ["2027-01-15T08:00:00Z", "2027-01-15 08:00", "2027-01-15t09:00+01:00", "2H", "120m"])
def test_spellings_of_one_time(text):
    assert parse_time(text, 1_800_007_200) == 1_800_000_000


def test_a_bare_number_is_seconds():
    assert [parse_duration(text) for text in ("90", "1.5m", " 90 s")] == [90, 90, 90]


@given(st.text())
def test_printable_text_keeps_its_length_and_holds_no_control(text):
    assert printable(text).isprintable()
    assert len(printable(text)) == len(text)


@given(st.floats(1e5, 1e13), st.sampled_from(["bit/s", "bps", ""]), st.sampled_from([" ", ""]))
def test_a_link_speed_reads_back_as_it_is_written(rate, unit, space):
    text = format_bit_rate(rate).replace("bit/s", unit).replace(" ", space)
    assert parse_bit_rate(text) == parse_bit_rate(text.lower()) == pytest.approx(rate, rel=0.051)


@pytest.mark.parametrize("text", ["", "100", "0G", "-1G", "1,5G", "100MB", "nan", "fast"])
def test_what_is_no_link_speed_is_refused(text):
    with pytest.raises(ValueError, match="such as 100M"):
        parse_bit_rate(text)

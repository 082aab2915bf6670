from datetime import datetime
from zoneinfo import ZoneInfo

from hypothesis import example, given
from hypothesis import strategies as st

from floodline_collector.web.charts.ticks import ticks
from floodline_common.times import DAY, HOUR

ZONES = ["UTC", "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]
# When Berlin's clocks go back in 2026.
CHANGE = 1_792_890_000


@given(st.sampled_from(ZONES), st.integers(CHANGE - 400 * DAY, CHANGE), st.floats(1, 8.4).map(lambda power: 10**power))
@example("Europe/Berlin", CHANGE - 3 * DAY, 7 * DAY)
@example("Europe/Berlin", CHANGE - 2 * HOUR, 5 * HOUR)
@example("Europe/Berlin", CHANGE - 100 * DAY, 365 * DAY)
def test_each_label_is_the_local_time_at_its_mark_and_a_date_stands_at_its_midnight(name, start, seconds):
    zone = ZoneInfo(name)
    marks = ticks(start, start + seconds, zone)
    assert 1 <= len(marks) <= 9
    for moment, label in marks:
        local = datetime.fromtimestamp(moment, zone)
        assert label in true_labels(local)


def true_labels(local):
    layouts = ["%H:%M:%S"]
    layouts += ["%H:%M"] * (local.second == 0)
    layouts += ["%b %d"] * (f"{local:%H%M%S}" == "000000")
    layouts += ["%b %Y"] * (f"{local:%d%H%M%S}" == "01000000")
    return [local.strftime(layout) for layout in layouts]

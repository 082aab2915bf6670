from floodline_collector.model.series import Point
from floodline_common.times import DAY
from support.evidence import T0


def test_a_one_second_peak_shows_at_every_zoom(store):
    store.timeline.raise_to("shop", [Point(T0, 1, 88, 1e6), Point(T0 - 600, 30, 0, 50.0)])
    for span in (2, 100, 3600, DAY, 30 * DAY, 365 * DAY):
        points = store.timeline.read("shop", T0 - span / 2, T0 + span / 2)
        assert len(points) <= 602
        assert [(p.severity, p.packets_per_second) for p in points if p.start <= T0 < p.start + p.seconds] == [
            (88, 1e6)
        ]


def test_silence_is_no_data_and_calm_is_zero(store):
    store.timeline.raise_to("shop", [Point(T0, 30, 0, symptoms_per_second=0.0)])
    points = store.timeline.read("shop", T0 - 1, T0 + 31)
    assert [point.symptoms_per_second for point in points] == [None, *[0] * 30, None]
    assert {point.packets_per_second for point in points} == {None}


def test_nothing_is_ever_lowered(store):
    store.timeline.raise_to("shop", [Point(T0, 1, 60, 10.0)])
    store.timeline.raise_to("shop", [Point(T0, 1, 20, None, reporters=3)])
    assert store.timeline.read("shop", T0, T0 + 1) == [Point(T0, 1, 60, 10.0, reporters=3)]


def test_expiry_coarsens_calm_and_keeps_an_incident_to_the_second(store):
    store.timeline.raise_to("shop", [Point(T0 - 30, 30, 0, 50.0), Point(T0 + 3, 1, 70, 9e5)])
    store.timeline.expire(T0 + 5 * DAY)
    points = store.timeline.read("shop", T0 - 2, T0 + 6)
    assert [point.severity for point in points] == [0, 0, 0, 0, 0, 70, 0, 0]
    assert points[0].packets_per_second == 50
    store.timeline.expire(T0 + 100 * DAY)
    assert max(point.severity for point in store.timeline.read("shop", T0 - 2, T0 + 6)) == 70
    store.timeline.expire(T0 + 2000 * DAY)
    assert store.timeline.services() == []


def test_a_calm_period_alone_is_found_at_every_zoom_until_it_expires(store):
    store.timeline.raise_to("shop", [Point(T0, 30, 0, 1234.4, 99.5)])
    assert store.timeline.default_range(["shop"], T0 + DAY) == (T0, T0 + 30)
    for span in (30, 3600, DAY, 365 * DAY):
        peak = store.timeline.peak("shop", T0, T0 + span)
        assert (peak.packets_per_second, peak.bits_per_second) == (1234, 99.5)
    store.timeline.expire(T0 + 15 * DAY)
    assert store.database.query("SELECT step FROM timeline ORDER BY step") == [(600,), (7200,)]

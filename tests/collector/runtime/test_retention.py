from contextlib import closing

from floodline_collector.incidents.engine import Engine
from floodline_collector.runtime.retention import expire
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_collector.store.settings import RetentionSettings
from floodline_common.times import DAY, HOUR
from support.fleet import attack_report, quiet_report

START = 20_000 * DAY
SETTINGS = CollectorSettings()


def live_through(store, reports, now):
    store.reports.add([Delivery("edge", "e", 0, report) for report in reports])
    Engine(store, SETTINGS.services, SETTINGS.vote).catch_up(now)


def test_quiet_reports_go_first_and_incidents_and_peaks_outlive_their_evidence(store):
    live_through(store, [quiet_report(START + 10), attack_report(START + HOUR)], START + DAY)
    kept = []
    for days in (7.5, 8, 90.5, 91):
        expire(store, RetentionSettings(), START + days * DAY)
        kept.append(len(store.reports.between(START, START + DAY)))
    assert kept == [2, 1, 1, 0]
    [incident] = store.incidents.between(START, START + DAY)
    peak = max(point.severity or 0 for point in store.timeline.read("default", START, START + DAY, 100))
    assert peak == incident.finding.severity > 0


def test_every_area_that_can_expire_is_asked_to(monkeypatch):
    with closing(open_store(":memory:")) as store:
        areas = {name: area for name, area in vars(store).items() if name != "database" and hasattr(area, "expire")}
        asked = set()
        for name, area in areas.items():
            monkeypatch.setattr(area, "expire", lambda *times, name=name: asked.add(name))
        expire(store, RetentionSettings(), START)
    assert asked == set(areas)


def test_the_file_stops_growing(tmp_path):
    file, sizes = tmp_path / "floodline.db", []
    with closing(open_store(str(file))) as store:
        for day in range(8):
            moments = range(START + day * DAY + 1, START + day * DAY + 2000)
            live_through(store, [quiet_report(moment) for moment in moments], moments.stop)
            expire(store, RetentionSettings(quiet="1d"), moments.stop)
            sizes.append(file.stat().st_size)
    # What is left of a day is its roll-ups.
    assert sizes[7] - sizes[3] < sizes[1] - sizes[0]

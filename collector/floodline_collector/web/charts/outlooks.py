"""The timeline's outlook row."""

from collections.abc import Sequence

from floodline_collector.forecast.history import OutlookDay
from floodline_collector.store import Store
from floodline_collector.web.charts.chart import Row, chart_row, place
from floodline_collector.web.queries import Range
from floodline_common.times import DAY


def outlook_row(days: Sequence[OutlookDay], span: Range) -> Row | None:
    """The forecast where a model has earned one, and otherwise the share of negative posts. Only for days on end."""
    chances = [day.outlook.probability if day.outlook else None for day in days]
    forecast = any(chance is not None for chance in chances)
    if not days or not (forecast or span.seconds > DAY):
        return None
    values: list[float | None] = []
    edges = [0.0]
    for day, chance in zip(days, chances, strict=True):
        negative_share = (day.negative or 0) / day.posts if day.posts else None
        values += [None, chance if forecast else negative_share]
        edges += [place(span, day.start), place(span, day.start + DAY)]
    what = "chance of an attack, as said the day before" if forecast else "of a day's posts negative"
    return chart_row("Outlook", [*values, None], [*edges, 100.0], lambda peak: f"peak {peak:.0%} {what}")


def outcome(store: Store, service: str, day: OutlookDay, now: float) -> str:
    """What became of a day's outlook."""
    if day.attacked:
        return "an attack came"
    if day.start > now:
        return "still to come"
    if store.timeline.read(service, day.start, day.start + DAY, 1)[0].packets_per_second is None:
        return "no data on packets"
    return "no attack was seen" if day.start + DAY <= now else "no attack seen so far"

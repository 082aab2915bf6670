"""Forecasting on a store: its days of posts, the outlooks that follow, and what then happened."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from floodline_collector.forecast.days import HISTORY_DAYS, digest
from floodline_collector.forecast.outlook import make_outlook
from floodline_collector.model.outlook import Day, Outlook, day_number
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.times import DAY


@dataclass(frozen=True)
class OutlookDay:
    """One day of the timeline's outlook row."""

    start: float
    # None is "no data".
    posts: int | None
    negative: int | None
    outlook: Outlook | None
    # An attack began on this day, and nobody has called it a false alarm.
    attacked: bool


def read_days(store: Store, service: str, first: int, stop: int) -> dict[int, Day]:
    """The days with posts from `first` up to, but without, `stop`, whether or not a collector has kept them."""
    return store.forecasts.days(service, first, stop) | dict(_unkept_days(store, service, first, stop))


def keep_days(store: Store, service: str, now: float) -> None:
    """Keep the digest of every whole day, since its posts will expire long before there is enough to train on."""
    for number, day in _unkept_days(store, service, 0, day_number(now)):
        store.forecasts.keep_day(service, number, day, now)


def outlook_services(store: Store, settings: CollectorSettings) -> list[str]:
    """Those that are configured, and those that the store knows: it may be read without its collector's config."""
    names = [*(service.name for service in settings.service), *store.timeline.services(), *store.forecasts.services()]
    return list(dict.fromkeys(names)) or [service.name for service in settings.services]


def current_outlooks(store: Store, services: Iterable[str], now: float) -> list[Outlook]:
    today, model = day_number(now), store.forecasts.model()
    return [make_outlook(name, read_days(store, name, today - HISTORY_DAYS, today), model, now) for name in services]


def store_outlooks(store: Store, services: Iterable[str], now: float) -> None:
    for service in services:
        keep_days(store, service, now)
        store.forecasts.add(current_outlooks(store, [service], now)[0])


def attack_days(store: Store, service: str, start: float, end: float) -> tuple[set[int], set[int]]:
    """The days on which an inbound attack began: those marked as real, and those that nobody has ruled on."""
    attacks = [(ruling, day_number(began)) for ruling, began in store.incidents.inbound_attacks(start, end, service)]
    return {day for ruling, day in attacks if ruling == "real"}, {day for ruling, day in attacks if ruling is None}


def outlook_days(store: Store, service: str, start: float, end: float) -> list[OutlookDay]:
    """Past forecasts beside what happened, for the days in the span that have posts or an outlook."""
    first, stop = day_number(start), day_number(end) + 1
    counts = store.forecasts.counts(service, first, stop)
    outlooks = {day_number(outlook.issued) + 1: outlook for outlook in store.forecasts.between(service, start, end)}
    real, unsure = attack_days(store, service, first * DAY, stop * DAY)
    days = []
    for day in sorted({*counts, *outlooks}):
        posts, negative = counts.get(day, (None, None))
        days.append(OutlookDay(day * DAY, posts, negative, outlooks.get(day), day in real or day in unsure))
    return days


def _unkept_days(store: Store, service: str, first: int, stop: int) -> Iterator[tuple[int, Day]]:
    """A day is digested again when late posts have made it larger, and never because its posts are expiring."""
    kept = store.forecasts.counts(service, first, stop)
    time = store.posts.first_time(service, first * DAY)
    while time is not None and day_number(time) < stop:
        day = day_number(time)
        if store.forecasts.count_public_posts(service, day) > kept.get(day, (0, 0))[0]:
            posts = store.posts.between(service, day * DAY, (day + 1) * DAY)
            yield day, digest([post.text for post in posts if not post.by_company])
        time = store.posts.first_time(service, (day + 1) * DAY)

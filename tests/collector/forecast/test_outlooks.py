import asyncio
import time

import pytest

from floodline_collector.forecast.history import attack_days, current_outlooks, outlook_days, read_days, store_outlooks
from floodline_collector.forecast.jobs import forecast_jobs
from floodline_collector.forecast.wording import describe_outlook
from floodline_collector.model.outlook import day_number
from floodline_collector.model.service import Service
from floodline_collector.store.forecasts import KEEP_DAYS
from floodline_common.times import DAY
from support.forecasts import add_incident, add_posts, constant_model

TODAY = 20_000
NOW = TODAY * DAY + 5000


def talk(first, stop, negative=1):
    return {TODAY + day: ["awful"] * negative + ["lovely"] * (10 - negative) for day in range(first, stop)}


def outlook_of(store):
    return current_outlooks(store, ["default"], NOW)[0]


@pytest.mark.parametrize(
    ("posts", "direction"),
    [
        (talk(-30, -7) | talk(-7, 0, negative=5), "rising"),
        (talk(-30, -7, negative=5) | talk(-7, 0), "falling"),
        (talk(-30, -1) | talk(-1, 0, negative=4), "steady"),
        (talk(-30, 0, negative=0), "steady"),
        (talk(-3, 0), "too little history"),
        (talk(-30, -7), "no data"),
    ],
)
def test_without_a_model_there_is_a_trend_and_a_reason(store, posts, direction):
    add_posts(store, posts)
    outlook = outlook_of(store)
    assert (outlook.day, outlook.probability, outlook.reason) == ("2024-10-05", None, "no model has passed the gate")
    assert outlook.trend.direction == direction
    assert direction in describe_outlook(outlook)[1]


def test_the_companys_own_posts_are_left_out(store):
    add_posts(store, talk(-30, 0, negative=10), by_company=True)
    assert outlook_of(store).trend.direction == "no data"


def test_a_passed_model_gives_a_number_with_its_skill(store):
    add_posts(store, talk(-30, 0))
    store.forecasts.set_model(model := constant_model(0.25))
    outlook = outlook_of(store)
    assert (outlook.probability, outlook.reason, outlook.skill) == (0.25, None, model.card.skill)
    assert describe_outlook(outlook)[0] == "Probability of an attack: 25% (usually 5.0%)."


@pytest.mark.parametrize(
    ("posts", "model", "reason"),
    [
        (talk(-30, -7), constant_model(0.25), "no posts in the last 7 days"),
        (talk(-10, 0), constant_model(0.25), "do not reach back"),
        (talk(-30, 0), constant_model(0.25, services=("shop",)), "not measured on this service"),
        (talk(-30, 0), constant_model(0.25).model_copy(update={"onnx": b"damaged"}), "does not match its checksum"),
    ],
)
def test_a_model_is_not_used_beyond_what_it_earned(store, posts, model, reason):
    add_posts(store, posts)
    store.forecasts.set_model(model)
    outlook = outlook_of(store)
    assert outlook.probability is None
    assert reason in outlook.reason


def test_days_outlive_their_posts_and_take_in_late_ones(store):
    add_posts(store, talk(-50, 1))
    store_outlooks(store, ["default"], NOW)
    add_posts(store, {TODAY - 1: ["awful"] * 15})
    store_outlooks(store, ["default"], NOW)
    store.posts.delete([f"{day}-{place}" for day in range(TODAY - 50, TODAY) for place in range(9)])
    store_outlooks(store, ["default"], NOW)

    days = read_days(store, "default", 0, TODAY)
    assert [days[day].posts for day in sorted(days)] == [10] * 49 + [15]
    assert TODAY not in store.forecasts.days("default", 0, TODAY + 1)
    assert len(store.forecasts.between("default", 0, NOW + DAY)) == 1

    store.forecasts.expire(NOW + (KEEP_DAYS + 2) * DAY)
    assert not store.forecasts.days("default", 0, TODAY)
    assert not store.forecasts.between("default", 0, NOW + DAY)


def test_only_real_inbound_attacks_are_labels(store):
    add_incident(store, 10)
    add_incident(store, 11, ruling=None)
    add_incident(store, 12, ruling="false alarm")
    add_incident(store, 13, kind="outage")
    add_incident(store, 14, outbound=True)
    add_incident(store, 15, service="shop")
    assert attack_days(store, "default", 0, NOW) == ({10}, {11})


def test_past_forecasts_stand_beside_what_happened(store):
    add_posts(store, talk(-40, 0))
    for days_ago, probability in ((3, 0.125), (2, 0.75), (0, 0.5)):
        store.forecasts.set_model(constant_model(probability))
        store_outlooks(store, ["default"], NOW - days_ago * DAY)
    add_incident(store, TODAY - 1)
    assert [
        (day.start / DAY - TODAY, day.posts, day.outlook and day.outlook.probability, day.attacked)
        for day in outlook_days(store, "default", NOW - 3 * DAY, NOW + DAY)
    ] == [(-3, 10, None, False), (-2, 10, 0.125, False), (-1, 10, 0.75, True), (1, None, 0.5, False)]


def test_the_job_stores_an_outlook_for_each_service(store):
    today = day_number(time.time())
    add_posts(store, {today - 1: ["awful"]}, service="shop")
    (job,) = forecast_jobs(store, [Service(name="mail"), Service(name="shop")])

    async def until_stored():
        running = asyncio.ensure_future(job.run())
        async with asyncio.timeout(60):
            while not store.forecasts.between("shop", 0, time.time() + DAY):
                await asyncio.sleep(0.02)
        running.cancel()

    asyncio.run(until_stored())
    stored = [store.forecasts.between(name, 0, time.time() + DAY)[0] for name in ("mail", "shop")]
    assert [outlook.trend.negative for outlook in stored] == [0, 1]

"""The counting, on simulated streams and with a filter that is never wrong."""

from dataclasses import replace
from itertools import count, pairwise

import pytest
from scipy.stats import nbinom

from floodline_collector.model.service import Service
from floodline_collector.social.detect.bursts import stands_out, surprise
from floodline_collector.social.detect.detector import PublicWitness
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.replay import replay
from floodline_collector.social.settings import SocialSettings
from floodline_common.times import DAY, HOUR, MINUTE
from support.posts import START, KnownTexts, ordinary, outage, posts_of

EVENT = START + 7 * DAY + 10 * HOUR
SERVICE = Service(accounts=("@Helpdesk",))


def alarms(posts):
    witness = PublicWitness(SERVICE, SocialSettings(), KnownTexts())
    witness.feed(posts)
    return [one for one in witness.advance(max(post.time for post in posts) + 3 * HOUR, topics=False) if one.alarm]


def outages(posts):
    return sorted({signal.first_report for signal in alarms(posts)})


@pytest.mark.parametrize(("count", "expected", "spread"), [(12, 0.5, 0.2), (40, 9, 0.12), (7, 0.4, 1.7)])
def test_surprise_is_a_close_and_cautious_tail(count, expected, spread):
    exact = -nbinom.logsf(count - 1, 1 / spread, 1 / (1 + expected * spread)) / 2.302585
    assert exact - 0.1 < surprise(count, expected, spread) <= exact


@pytest.mark.parametrize("per_day", [2, 50, 300])
def test_a_dozen_reports_in_half_an_hour_are_an_outage(per_day):
    found = alarms(ordinary(per_day, 9) + outage(12, EVENT))
    assert len({signal.first_report for signal in found}) == 1
    assert EVENT < found[0].time <= EVENT + 31 * MINUTE
    assert abs(found[0].first_report - EVENT) < 20 * MINUTE
    assert found[0].examples and not found[0].caution and found[-1].time < EVENT + 2 * HOUR


def test_at_100_000_a_day_a_dozen_is_nothing_and_thousands_are_found_in_minutes():
    busy, event = ordinary(100_000, 0.3), START + 6 * HOUR
    found = alarms(busy + outage(12, event - HOUR) + outage(4000, event))
    assert event < found[0].time <= event + 10 * MINUTE
    assert max(signal.strength for signal in found) == 1


@pytest.mark.parametrize(
    "surge",
    [
        posts_of(Kind.OTHER, 2000, EVENT, 2 * HOUR) + posts_of(Kind.TROUBLE, 40, EVENT, 2 * HOUR),
        ordinary(5000, 1, EVENT),
        ordinary(1000, 1, EVENT, trouble=0.16),
    ],
    ids=["a promotion", "fifty times the users", "a storm, with twice the share of trouble"],
)
def test_more_talk_is_no_outage(surge):
    assert not alarms(ordinary(100, 9) + surge)


def test_an_outage_is_found_in_the_midst_of_viral_growth():
    assert len(outages(ordinary(100, 9) + ordinary(2000, 1, EVENT) + outage(150, EVENT + 12 * HOUR))) == 1


def test_a_busy_hour_that_comes_every_day_is_usual():
    evenings = [post for day in range(14) for post in posts_of(Kind.TROUBLE, 5, START + day * DAY + 20 * HOUR, HOUR)]
    assert not [signal for signal in alarms(ordinary(20, 14) + evenings) if signal.time > START + 3 * DAY]


@pytest.mark.parametrize(
    "fields",
    [
        {"author": "angry"},
        {"by_company": True},
        {"author": "helpdesk"},
        {"text": "RT @ann: is the network down?", "repost": True},
        {"text": "wow, it looks as if the servers are down again all over town https://a.example"},
    ],
)
def test_one_voice_counts_once(fields):
    assert not alarms(ordinary(20, 9) + posts_of(Kind.OUTAGE, 60, EVENT, HOUR, **fields))


def test_posts_without_authors_each_count():
    assert alarms([replace(post, author="") for post in ordinary(20, 9) + outage(12, EVENT)])


def test_with_no_history_it_says_so_and_needs_more():
    few = posts_of(Kind.OUTAGE, 6, EVENT, 10 * MINUTE)
    assert alarms(ordinary(2, 7) + few) and not alarms(few)
    assert "history" in alarms(outage(12, EVENT))[0].caution
    assert not alarms(ordinary(3000, 0.5, trouble=0.4))


def test_an_outage_does_not_become_normal():
    posts = ordinary(50, 16) + outage(1500, EVENT, 20 * HOUR) + outage(12, EVENT + 7 * DAY)
    assert [round((start - EVENT) / DAY) for start in outages(posts)] == [0, 7]


def test_one_outage_lasts_through_a_lull_but_not_through_a_night():
    posts = ordinary(10, 9) + outage(20, EVENT) + outage(6, EVENT + 150 * MINUTE) + outage(20, EVENT + 12 * HOUR)
    found = alarms(posts)
    assert len(outages(posts)) == 2
    assert any(EVENT + 150 * MINUTE < signal.time < EVENT + 4 * HOUR for signal in found)


def test_replay_never_looks_ahead_and_skips_empty_time():
    posts = ordinary(25, 2) + outage(20, START + 40 * HOUR) + ordinary(25, 1, START + 3650 * DAY)
    whole = list(replay(posts, SERVICE, SocialSettings(), classifier=KnownTexts()))
    first = next(signal for signal in whole if signal.alarm)
    known = [post for post in posts if post.time < first.time]
    assert list(replay(known, SERVICE, SocialSettings(), classifier=KnownTexts()))[:-1] == whole[: whole.index(first)]
    assert all(one.time < one.until <= following.time for one, following in pairwise(whole))
    assert not [signal for signal in whole if START + 3 * DAY < signal.time < START + 3650 * DAY]


def test_an_alarm_shows_the_topics_of_its_reports_and_not_of_a_promotion():
    promotion = posts_of(Kind.OTHER, 150, START + 45 * HOUR, HOUR, text="win free concert tickets")
    posts = ordinary(30, 2) + promotion + posts_of(Kind.OUTAGE, 30, START + 47 * HOUR, 600, text="no internet in Leeds")
    alarm = next(signal for signal in replay(posts, SERVICE, SocialSettings(), classifier=KnownTexts()) if signal.alarm)
    assert set(alarm.topics[0].words[:2]) == {"internet", "leeds"}
    assert alarm.topic_anomaly > 0


@pytest.mark.parametrize("spread", [0.12, 0.3, 0.6, 1.3])
def test_a_count_that_does_not_stand_out_could_not_have_called_the_reader(spread):
    for expected in (0.001 * 1.2**step for step in range(80)):
        highest = next(people for people in count() if stands_out(people + 1, expected, spread))
        assert surprise(highest, expected, spread) < 2

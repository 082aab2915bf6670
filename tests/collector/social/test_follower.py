"""Live running against replay, and what the store keeps."""

import asyncio
import random
import time

import pytest

from floodline_collector.model.post import Post
from floodline_collector.model.service import Service
from floodline_collector.social.feeds.inbox import Inbox
from floodline_collector.social.follower import Follower
from floodline_collector.social.jobs import social_jobs
from floodline_collector.social.replay import replay
from floodline_collector.social.settings import SocialSettings
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, HOUR, MINUTE
from support.posts import START, KnownTexts, ordinary, outage

SERVICE, SETTINGS = Service(), SocialSettings()
EVENT = START + 2 * DAY + 3 * HOUR


def follower(store):
    return Follower(store, SERVICE, SETTINGS, KnownTexts)


def stored(store):
    return store.signals.between("default", 0, 4e9)


def replayed(posts):
    return list(replay(posts, SERVICE, SETTINGS, classifier=KnownTexts()))


def test_posts_that_come_late_and_out_of_order_give_the_signals_of_a_replay(store):
    history, live = ordinary(8, 2), outage(24, EVENT) + ordinary(100, 0.1, EVENT)
    store.posts.add("default", history)
    chance, running = random.Random(1), follower(store)
    arrivals = {post: post.time + chance.uniform(0, 20 * MINUTE) for post in live}
    for now in range(int(EVENT), int(EVENT + 3 * HOUR), 5 * MINUTE):
        store.posts.add("default", [post for post, arrival in arrivals.items() if now - 5 * MINUTE < arrival <= now])
        running.step(now + 5)
    assert any(signal.alarm for signal in stored(store))
    assert stored(store) == replayed(history + live)
    assert not store.posts.changes("default")


def test_a_restart_goes_on_with_the_same_outage(store):
    posts = ordinary(8, 2) + outage(40, EVENT, HOUR)
    for now in (EVENT + 30 * MINUTE, EVENT + 2 * HOUR):
        store.posts.add("default", [post for post in posts if post.time < now])
        follower(store).step(now)
    assert [(s.time, s.first_report) for s in stored(store)] == [(s.time, s.first_report) for s in replayed(posts)]


def test_an_old_export_fills_the_history_of_a_running_collector(store):
    running, now = follower(store), START + 400 * DAY
    store.posts.add("default", ordinary(8, 1, now - DAY))
    running.step(now)
    recent = stored(store)
    posts = ordinary(8, 3) + outage(20, EVENT)
    store.posts.add("default", posts)
    running.step(now + 1)
    assert stored(store) == replayed(posts) + recent


def test_a_quiet_feed_is_calm_and_a_dead_one_is_no_data(store):
    running, began = follower(store), START + 10
    for minute in range(70):
        now = began + minute * MINUTE
        if minute < 65:
            store.posts.feed_heard("x", "default", now, now + 2 * MINUTE)
        running.step(now)
    signals = stored(store)
    assert [(s.time - START, s.until - START, s.alarm) for s in signals] == [(60, HOUR, False), (HOUR, 3960, False)]
    store.posts.feed_heard("x", "default", now, now + 2 * MINUTE)
    running.step(now + MINUTE)
    assert stored(store)[-1].until == START + 2 * HOUR


def test_a_deleted_post_leaves_the_signals_that_quoted_it(store):
    now = time.time()
    store.posts.add("default", outage(30, now - HOUR))
    running = follower(store)
    running.step(now)
    quoted = stored(store)[-1].examples[0].id
    Inbox(store, "bluesky", DAY).deliver({}, {}, [quoted])
    for _ in range(2):
        assert quoted not in {quote.id for signal in stored(store) for quote in signal.examples}
        running.step(now)
    assert len(store.posts.between("default", 0, now)) == 29


def test_authors_are_hashed_and_everything_expires(store):
    posts = outage(20, EVENT)
    assert [store.posts.add("default", posts) for _ in range(2)] == [20, 0]
    follower(store).step(EVENT + HOUR)
    authors = {post.author for post in store.posts.between("default", 0, 4e9)}
    assert len(authors) == 20 and not any("user" in author for author in authors)
    for days, left in ((39, True), (41, False)):
        for area in (store.posts, store.signals):
            area.expire(time.time() + days * DAY)
        assert (bool(store.posts.between("default", 0, 4e9)), bool(stored(store))) == (left, left)


def test_a_damaged_reader_is_found_with_the_first_post_and_not_in_an_outage(store, tmp_path):
    (tmp_path / "post_reader").mkdir()
    store.posts.add("default", [Post("1", time.time(), "good morning")])
    [job] = social_jobs(store, SocialSettings(models=tmp_path), [SERVICE])
    with pytest.raises(FloodlineError, match=r"model post_reader in .* is refused"):
        asyncio.run(asyncio.wait_for(job.run(), 60))

import time

import httpx
import pytest

from floodline_collector.model.service import Service
from floodline_collector.social import pushed
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.follower import Follower
from floodline_collector.social.settings import SocialSettings
from floodline_common.times import HOUR, format_time

ROUTE = "/api/v1/services/default/posts"


@pytest.fixture
def client(store, url):
    headers = {"Authorization": f"Bearer {store.access.grant('token', 'desk', time.time(), 600)}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as opened:
        yield opened


def stored(store):
    return store.posts.between("default", 0, time.time() + HOUR)


def test_a_help_desk_s_tickets_raise_an_alarm(client, store):
    now = time.time()
    tickets = [
        {"id": n, "author": f"customer {n}", "created_at": format_time(now - 900 + 30 * n), "text": "The site is down"}
        for n in range(20)
    ]
    assert client.post(ROUTE, json={"posts": tickets}).json() == {"stored": 20, "known": 0, "skipped": {}}
    Follower(store, Service(), SocialSettings(), ComplaintFilter).step(now)
    assert any(signal.alarm for signal in store.signals.between("default", now - HOUR, now))


def test_a_post_without_a_time_is_of_now_and_is_stored_once_however_often_it_is_sent(client, store):
    before, ticket = time.time(), {"id": "T-1", "text": "Cannot log in"}
    assert [client.post(ROUTE, json=ticket).json()["known"] for _ in range(2)] == [0, 1]
    [post] = stored(store)
    assert before <= post.time <= time.time()


@pytest.mark.parametrize("lists", [{"results": []}, {"comments": [{"text": "On it", "time": "2026-03-14T09:30:00Z"}]}])
def test_a_post_without_a_time_is_not_taken_for_a_wrapper_of_its_lists(client, store, lists):
    client.post(ROUTE, json={"text": "Cannot log in", **lists})
    assert [post.text for post in stored(store)] == ["Cannot log in"]


def test_a_time_needs_a_zone_since_a_wrong_guess_would_put_an_outage_in_the_past(client, store):
    assert "no zone" in client.post(ROUTE, json={"text": "x", "time": "2026-03-14 09:30"}).json()["error"]
    assert client.post(ROUTE, json={"text": "x", "created_utc": "2026-03-14 09:30"}).json()["stored"] == 1


def test_bad_posts_are_counted_and_the_rest_are_stored(client, store):
    stamps = ("soon", "03/04/2026 10:00", format_time(time.time() + HOUR))
    posts = [{"text": "fine"}, 7, {"author": "a"}, *({"text": "x", "created_at": stamp} for stamp in stamps)]
    assert client.post(ROUTE, json=posts).json()["skipped"] == {
        "no text": 2,
        "a time that cannot be read": 1,
        "a date that reads in two ways": 1,
        "a time in the future": 1,
    }
    assert [post.text for post in stored(store)] == ["fine"]


def test_refusals(client, store, url, monkeypatch):
    monkeypatch.setattr(pushed, "MAX_POSTS_AN_HOUR", 2)
    assert httpx.post(url + ROUTE, json={"text": "x"}, trust_env=False).status_code == 401
    assert client.post("/api/v1/services/other/posts", json={"text": "x"}).status_code == 404
    assert client.post(ROUTE, content="[" * 100_000).status_code == 400
    assert "no text" in client.post(ROUTE, json={"queue": 1}).json()["error"]
    assert client.post(ROUTE, json=[{"text": text} for text in "abc"]).status_code == 429
    assert not stored(store)

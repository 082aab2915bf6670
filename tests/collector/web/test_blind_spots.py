"""What cannot see never reads as calm or working."""

import time

import pytest

from floodline_collector.model.series import Point
from support.alerting import report_health
from support.web import served, signed_in

WELL = {"kind": "interface", "name": "eth0", "last_record": 1}
LOG = {"kind": "file", "name": "/var/log/app.log"}


@pytest.fixture
def client(store, url):
    with signed_in(store, url) as opened:
        yield opened


def hear_only(monkeypatch, store, **series):
    point = Point(int(time.time()), 90, severity=0, **series)
    monkeypatch.setattr(store.timeline, "peak", lambda *_: point)


def service(client):
    [found] = client.get("/api/v1/services").json()["services"]
    return found


def test_a_dead_source_shows_in_the_service_the_page_and_the_metrics(store, client, monkeypatch):
    hear_only(monkeypatch, store, packets_per_second=10)
    report_health(store, "edge", time.time(), WELL, LOG)
    assert service(client)["state"] == "calm"
    report_health(store, "edge", time.time(), WELL, LOG | {"problem": "no such file"})
    assert service(client)["state"] == "blind"
    assert service(client)["blind_spots"] == ["file /var/log/app.log on edge: no such file"]
    assert "no such file" in client.get("/").text
    metrics = client.get("/metrics").text
    assert 'floodline_source_up{agent="edge",kind="file",source="/var/log/app.log"} 0.0' in metrics
    assert 'floodline_source_up{agent="edge",kind="interface",source="eth0"} 1.0' in metrics
    assert 'floodline_blind_spots{service="default"} 1.0' in metrics


@pytest.mark.parametrize("fate", ["stopped", "silent", "revoked"])
def test_the_sources_of_an_agent_that_is_gone_do_not_read_working(store, client, monkeypatch, fate):
    hear_only(monkeypatch, store, packets_per_second=10)
    report_health(store, "edge", time.time() - 1, WELL)
    assert "working" in client.get("/agents").text
    if fate == "stopped":
        store.agents.record_departures("collector", [("edge", time.time())])
    elif fate == "silent":
        report_health(store, "edge", time.time() - 600, WELL)
    else:
        store.agents.revoke("edge", time.time())
    assert "working" not in client.get("/agents").text
    assert [source["state"] for source in client.get("/api/v1/agents").json()["agents"][0]["sources"]] == ["no data"]
    assert 'source="eth0"} 1.0' not in "".join(
        line for line in client.get("/metrics").text.split("\n") if "_up" in line
    )
    assert service(client)["state"] == ("calm" if fate == "revoked" else "blind")


def test_every_page_shows_what_is_wrong_with_the_collector(store):
    faults = ["the fusion job fails: <b>"]
    with served(store, faults.copy) as url, signed_in(store, url) as client:
        assert all("the fusion job fails: &lt;b&gt;" in client.get(path).text for path in ("/", "/agents"))
        faults.clear()
        assert "not working" not in client.get("/").text


def test_posts_alone_do_not_make_a_service_calm(store, client, monkeypatch):
    hear_only(monkeypatch, store, reporters=0)
    assert service(client)["state"] == "posts only"


def test_a_feed_that_has_just_failed_does_not_read_working(store, client):
    store.posts.feed_heard("mastodon", "default", time.time(), time.time() + 600)
    assert "working" in client.get("/agents").text
    store.posts.feed_failed("mastodon", "default", "access was refused (HTTP 403)")
    assert "working" not in client.get("/agents").text
    assert client.get("/api/v1/feeds").json()["feeds"][0]["alive"] is False
    assert 'floodline_feed_up{feed="mastodon",service="default"} 0.0' in client.get("/metrics").text

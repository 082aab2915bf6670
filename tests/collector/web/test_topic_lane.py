"""The anomaly score of the topics, as a series of its own."""

import time

import pytest
from playwright.sync_api import expect

from floodline_collector.model.signal import Topic
from support.browser import IN_BROWSER, sign_in
from support.evidence import Feeder, alarm
from support.web import HOSTILE, signed_in

pytestmark = IN_BROWSER


@pytest.fixture(autouse=True)
def new_topic(store):
    now = int(time.time())
    signal = alarm(now - 1800, topic_anomaly=4.24, topics=[Topic(words=["derby", HOSTILE], skl=4.24)])
    Feeder(store).feed(signal.model_copy(update={"until": now + 60}), now=now)


def test_it_is_in_the_api_and_the_metrics(store, url):
    with signed_in(store, url) as client:
        assert client.get("/api/v1/timeline?last=10m").json()["points"][0]["topic_anomaly"] == pytest.approx(4.24)
        assert 'floodline_topic_anomaly{service="default"} 4.2' in client.get("/metrics").text


def test_the_leading_topic_s_words_are_under_the_pointer(page, store, url):
    sign_in(page, store, url, then="/timeline?last=20m")
    page.locator(".plot.tall").hover()
    expect(page.locator("[data-notes] output")).to_contain_text('4.2 SKL · derby, =cmd|"/c calc"!A0 <img src=x')

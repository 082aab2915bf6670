"""Which message goes next, and when one is given up."""

import asyncio
import time

import pytest

from floodline_collector.alerts.outbox import Planner, deliver_due
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.model.alert import Concern, new_alert
from floodline_collector.model.service import Service
from floodline_common.backoff import Backoff
from floodline_common.times import HOUR
from support.alerting import finding, receiver

CONCERN = Concern(kind="attack", level="high", summary="SYN flood")


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("floodline_collector.alerts.outbox.RETRY", Backoff(0, 0))


def queue(store, when, *messages):
    assert store.alerts.queue("ops", [new_alert(CONCERN, event, key, when) for event, key in messages], {}, {}, when)


def drain(store, now):
    order = []
    while message := store.alerts.claim("ops", now, now + 10):
        order.append((message.alert.event, message.alert.key))
        store.alerts.mark_sent(message)
    return order


def states(store):
    return [message.state for message in store.alerts.latest(1000)]


@pytest.mark.parametrize("age", [5, HOUR])
@pytest.mark.parametrize("tried", [True, False])
def test_a_new_alert_goes_before_a_backlog_and_its_close_after_it(store, age, tried):
    now = time.time()
    queue(store, now - age, *(("open", f"old{number}") for number in range(20)))
    while tried and (message := store.alerts.claim("ops", now - 2, now)):
        store.alerts.mark_failed(message, "no", retry_at=now - 1)
    queue(store, now - 1, ("open", "new"), ("close", "new"))
    queue(store, now, ("close", "old0"), ("close", "other"))
    order = drain(store, now)
    assert (order[0], len(order)) == (("open", "new"), 24)
    assert order.index(("open", "old0")) < order.index(("close", "old0"))


def test_old_messages_that_fail_take_turns(store):
    now = time.time()
    queue(store, now - HOUR, ("open", "a"), ("open", "b"), ("open", "c"))
    tried = []
    for second in range(6):
        message = store.alerts.claim("ops", now + second, now + second + 10)
        store.alerts.mark_failed(message, "no", retry_at=now + second + 1)
        tried.append(message.alert.key)
    assert "".join(tried) == "abcabc"


@pytest.mark.parametrize(("channel", "scheme"), [("webhook", "http"), ("alertmanager", "http"), ("apprise", "json")])
@pytest.mark.parametrize(
    ("status", "age", "state"),
    [
        (400, 0, "given up"),
        (413, 0, "given up"),
        (401, 0, "waiting"),
        (404, 2 * HOUR, "given up"),
        (429, 2 * HOUR, "waiting"),
        (503, 2 * HOUR, "waiting"),
    ],
)
def test_a_refusal_is_retried_for_as_long_as_it_might_pass(store, no_pauses, channel, scheme, status, age, state):
    queue(store, time.time() - age, ("open", "a"))
    with receiver() as server:
        server.status = status
        for _ in range(3):
            asyncio.run(deliver_due(store, Destination(name="ops", **{channel: server.url.replace("http", scheme)})))
    assert states(store) == [state]


@pytest.mark.parametrize("others", [[], ["chat"]])
def test_messages_for_a_removed_destination_end_and_it_is_told_anew_on_its_return(store, others):
    def plan(*names):
        settings = AlertSettings(destination=[{"name": name, "webhook": "http://127.0.0.1:9"} for name in names])
        Planner(store, settings, [Service()], 0).queue_alerts(time.time())

    store.incidents.add(finding(time.time()), True)
    plan("ops", *others)
    plan(*others)
    assert store.alerts.waiting() == dict.fromkeys(others, 1)
    assert (states(store)[0], store.alerts.latest(9)[0].problem) == ("given up", "the destination was removed")
    plan("ops", *others)
    assert [event for event, _ in drain(store, time.time())] == ["open"]


def test_alertmanager_is_sent_the_same_close_again_for_five_minutes(store, monkeypatch):
    closed = time.time()
    queue(store, closed, ("close", "a"))
    with receiver() as server:
        for seconds, status in [(0, 200), (1, 200), (61, 503), (122, 200), (310, 200), (380, 200), (900, 200)]:
            server.status = status
            monkeypatch.setattr(time, "time", lambda seconds=seconds: closed + seconds)
            asyncio.run(deliver_due(store, Destination(name="ops", alertmanager=server.url)))
            assert (states(store), store.alerts.waiting()) == (["sent"], {})
    assert server.documents == [server.documents[0]] * 3

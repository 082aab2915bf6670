"""The stored outbox, and delivery from it."""

import asyncio
import subprocess
import time
from contextlib import suppress

import apprise
import httpx
import pytest

from floodline_collector.alerts.outbox import Planner, deliver_due
from floodline_collector.alerts.sending import NotDelivered, apprise_url, send
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.model.alert import Concern, new_alert
from floodline_collector.model.ban import Ban
from floodline_collector.model.service import Service
from floodline_common.backoff import Backoff
from support.alerting import finding, receiver
from support.needs import needs_programs
from support.waiting import free_port, wait_for

CONCERN = Concern(kind="attack", level="high", summary="SYN flood", service="shop")


def queue(store, *messages):
    alerts = [new_alert(CONCERN, event, key, 0) for event, key in messages]
    assert store.alerts.queue("ops", alerts, {}, {}, time.time())


def test_a_message_is_claimed_by_one_sender_and_a_close_waits_for_its_open(store):
    queue(store, ("open", "a"), ("close", "a"), ("open", "b"))
    first, second, third = (store.alerts.claim("ops", 0, until=10) for _ in range(3))
    assert (first.alert.key, second.alert.key, third) == ("a", "b", None)
    # Its sender died, so the claim runs out.
    assert store.alerts.claim("ops", 10, until=20).alert == first.alert
    store.alerts.mark_failed(first, "no", retry_at=None)
    assert store.alerts.claim("ops", 0, until=10).alert.event == "close"
    assert store.alerts.latest(3)[0].state == "given up"


def test_a_retry_is_not_held_up_by_a_clock_that_was_set_back(store):
    queue(store, ("open", "a"))
    now = time.time()
    store.alerts.mark_failed(store.alerts.claim("ops", now, now + 12), "no", retry_at=now + 60)
    assert store.alerts.claim("ops", now, now + 12) is None
    assert store.alerts.claim("ops", now - 3600, now - 3588).alert.key == "a"


def test_two_collectors_that_plan_at_once_queue_once(store):
    alert = new_alert(CONCERN, "open", "a", 0)
    assert [store.alerts.queue("ops", [alert], {}, {"incident-1": alert}, 0) for _ in range(2)] == [True, False]
    assert store.alerts.waiting() == {"ops": 1}


def test_a_webhook_that_was_down_gets_everything_in_order(store, monkeypatch):
    monkeypatch.setattr("floodline_collector.alerts.outbox.RETRY", Backoff(0, 0))
    queue(store, ("open", "a"), ("close", "a"))
    with receiver() as webhook:
        destination = Destination(name="ops", webhook=webhook.url, headers={"Authorization": "Bearer t"})
        webhook.status = 503
        asyncio.run(deliver_due(store, destination))
        assert store.alerts.latest(2)[0].problem == "it answered 503 Service Unavailable"
        webhook.status = 200
        for _ in range(2):
            asyncio.run(deliver_due(store, destination))
    assert [(document["version"], document["event"]) for document in webhook.documents] == [(1, "open"), (1, "close")]
    assert webhook.headers[0]["Authorization"] == "Bearer t"


def test_apprise_delivers():
    with receiver() as chat:
        destination = Destination(name="chat", apprise=chat.url.replace("http", "json"))
        for event in ("open", "close"):
            asyncio.run(send(destination, new_alert(CONCERN, event, "a", 0), 0))
    assert [(document["title"], document["message"], document["type"]) for document in chat.documents] == [
        ("Floodline: High: attack on shop", "SYN flood", "failure"),
        ("Floodline: Over: attack on shop", "SYN flood", "success"),
    ]


def test_every_channel_takes_a_blind_alert_by_default():
    alert = new_alert(Concern(kind="blind", level="high", summary="The store fails"), "open", "a", 0)
    with receiver() as server:
        urls = {"webhook": server.url, "alertmanager": server.url, "apprise": server.url.replace("http", "json")}
        for channel, url in urls.items():
            destination = Destination(name="ops", **{channel: url})
            assert "blind" in destination.kinds
            asyncio.run(send(destination, alert, 0))
    webhook, [alertmanager], chat = server.documents
    assert (webhook["kind"], alertmanager["labels"]["alertname"]) == ("blind", "FloodlineBlind")
    assert chat["title"] == "Floodline: High: blind"


@pytest.mark.parametrize(("channel", "scheme"), [("webhook", "http"), ("alertmanager", "http"), ("apprise", "json")])
def test_a_failure_does_not_repeat_the_url(channel, scheme, caplog):
    destination = Destination(name="ops", **{channel: f"{scheme}://me:t0ken@127.0.0.1:{free_port()}/t0ken"})
    with pytest.raises(NotDelivered) as caught:
        asyncio.run(send(destination, new_alert(CONCERN, "open", "a", 0), 0))
    assert str(caught.value) and "t0ken" not in str(caught.value) + caplog.text + repr(destination)


@pytest.mark.parametrize(
    ("url", "attribute"),
    [
        ("pagerduty://integration@key?region=eu", "dedup"),
        ("goalerts://127.0.0.1/ab12cd34-ab12-4c5d-8e9f-0123456789ab", "dedup"),
        ("opsgenie://key", "alias"),
        ("victorops://route@key", "entity_id"),
    ],
)
def test_a_pager_gets_the_alerts_key(url, attribute):
    alert = new_alert(CONCERN, "open", "floodline-7", 0)
    pager = apprise.Apprise.instantiate(apprise_url(Destination(name="pager", apprise=url), alert))
    assert (getattr(pager, attribute), pager.action) == ("floodline-7", "map")


@pytest.fixture
def alertmanager(tmp_path):
    (tmp_path / "config.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]
    command = ["prometheus-alertmanager", *options, f"--web.listen-address={address}"]

    def is_ready():
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://{address}/-/ready").is_success

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(is_ready)
            yield f"http://{address}"
        finally:
            process.kill()


@needs_programs("prometheus-alertmanager")
def test_a_real_alertmanager_holds_one_alert_from_open_to_close(store, alertmanager):
    destination = {"name": "ops", "alertmanager": alertmanager, "labels": {"team": "noc"}}
    settings = AlertSettings(destination=[destination], page_url="https://floodline.example.net")

    def firing(now):
        Planner(store, settings, [Service()], now).queue_alerts(now)
        asyncio.run(deliver_due(store, settings.destination[0]))
        assert store.alerts.waiting() == {}
        return httpx.get(f"{alertmanager}/api/v2/alerts").json()

    start = time.time() - 120
    overload = store.incidents.add(finding(start, kind="overload", target="web1"), True)
    [opened] = firing(start)
    assert opened["labels"] | {"key": ""} == {
        "alertname": "FloodlineIncident",
        "service": "default",
        "team": "noc",
        "key": "",
    }
    attack = store.incidents.add(finding(start, severity=80), True)
    store.incidents.set_explained_by(overload, attack)
    [escalated] = firing(start + 1)
    assert (escalated["fingerprint"], escalated["annotations"]["level"]) == (opened["fingerprint"], "critical")
    assert escalated["generatorURL"] == f"https://floodline.example.net/incidents/{attack}"
    [reminded] = firing(start + 100)
    assert reminded["endsAt"] > escalated["endsAt"]
    store.bans.add(Ban("203.0.113.10", start, start + 600, placed=True, service="default"))
    assert {alert["labels"]["alertname"] for alert in firing(start + 105)} == {"FloodlineIncident", "FloodlineBan"}
    store.bans.mark_ended(store.bans.live()[0], start)
    store.incidents.close(attack)
    assert firing(start + 110) == []


@needs_programs("prometheus-alertmanager")
def test_a_real_alertmanager_whose_clock_lags_takes_a_close_when_it_is_repeated(alertmanager):
    destination, ahead = Destination(name="ops", alertmanager=alertmanager), time.time() + 2

    def firing_after(alert):
        asyncio.run(send(destination, alert, time.time() + 2))
        return len(httpx.get(f"{alertmanager}/api/v2/alerts").json())

    opened = new_alert(CONCERN, "open", "a", ahead - 100)
    closed = new_alert(CONCERN, "close", "a", ahead, opened.opened)
    assert firing_after(opened) == 1
    firing_after(closed)
    wait_for(lambda: time.time() > ahead + 0.01)
    assert firing_after(closed) == 0

"""Many alerts at once."""

from dataclasses import replace

import pytest

from floodline_collector.model.ban import Ban
from support.alerting import VICTIM, Watcher, finding

NOW = 1_800_000_000.0
CHAT, PAGER = {"apprise": "json://127.0.0.1:9"}, {"apprise": "pagerduty://integration@key"}


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


def attack(store, count, first=0, **more):
    with store.database.transaction():
        targets = (f"2001:db8::{number + 1:x}" for number in range(first, first + count))
        return [store.incidents.add(finding(NOW, target=target, **more), True) for target in targets]


def end(store, numbers):
    with store.database.transaction():
        for number in numbers:
            store.incidents.close(number)


@pytest.mark.parametrize(("channel", "count"), [(CHAT, 200), (PAGER, 200), (PAGER, 2000)])
def test_victims_at_once_are_one_page_that_the_last_of_them_closes(store, channel, count):
    numbers = attack(store, count - 1) + attack(store, 1, count - 1, severity=80)
    [opened] = Watcher(store, **channel).plan(NOW)
    assert (opened.event, opened.kind, opened.level) == ("open", "attack", "critical")
    assert opened.summary.startswith(f"{count:,} incidents: 2001:db8::{count:x}, ")
    end(store, numbers[1:])
    assert Watcher(store, **channel).plan(NOW + 300) == []
    end(store, numbers[:1])
    [closed] = Watcher(store, **channel).plan(NOW + 301)
    assert (closed.event, closed.key, store.alerts.open_at("on call")) == ("close", opened.key, {})


@pytest.mark.parametrize("channel", ["webhook", "alertmanager"])
def test_programs_get_one_alert_for_each_incident(store, channel):
    attack(store, 200)
    assert len({alert.key for alert in Watcher(store, **{channel: "http://127.0.0.1:9"}).plan(NOW)}) == 200


def test_victims_that_trickle_in_are_all_counted_in_a_few_messages_and_every_page_is_closed(store):
    watcher, numbers, alerts = Watcher(store, **PAGER), [], []
    for tick in range(30):
        numbers += attack(store, 2, 2 * tick, service=f"customer{tick}")
        alerts += watcher.plan(NOW + tick * 0.7)
    alerts += watcher.plan(NOW + 60)
    assert len(alerts) <= 7 and "58 in all" in alerts[-1].summary
    closes = []
    for tick in range(10):
        end(store, numbers[tick::10])
        closes += watcher.plan(NOW + 300 + tick)
    assert sorted(alert.key for alert in closes) == sorted(alert.key for alert in alerts if alert.event == "open")


def test_a_lone_flood_gets_its_own_page_at_once_beside_a_storm(store):
    watcher = Watcher(store, **PAGER)
    attack(store, 50)
    [storm] = watcher.plan(NOW)
    store.incidents.add(finding(NOW), True)
    [lone] = watcher.plan(NOW + 15)
    assert (lone.event, lone.target, lone.key == storm.key) == ("open", VICTIM, False)


def test_a_storm_escalates_once_and_at_once(store):
    watcher, numbers = Watcher(store, **CHAT), attack(store, 50)
    [opened] = watcher.plan(NOW)
    alerts = []
    for number in numbers[:9]:
        store.incidents.revise(replace(store.incidents.get(number), finding=finding(NOW, severity=80)))
        alerts += watcher.plan(NOW + 1)
    assert [(alert.event, alert.level, alert.key) for alert in alerts] == [("escalation", "critical", opened.key)]


@pytest.mark.parametrize(("channel", "closes"), [(CHAT, 1), (PAGER, 20)])
def test_lone_floods_that_end_together_are_one_message_in_chat(store, channel, closes):
    watcher, numbers = Watcher(store, **channel), []
    for minute in range(20):
        numbers += attack(store, 1, minute)
        assert [alert.event for alert in watcher.plan(NOW + 60 * minute)] == ["open"]
    end(store, numbers)
    assert [alert.event for alert in watcher.plan(NOW + 2000)] == ["close"] * closes


def test_many_bans_are_one_page_also_when_they_were_over_before_they_were_told(store):
    watcher = Watcher(store, **PAGER)
    store.bans.add(*(Ban(f"203.0.113.{host}", NOW, NOW + 60) for host in range(50)))
    for ban in store.bans.live():
        store.bans.mark_placed(ban)
        store.bans.mark_ended(ban, NOW)
    opened, closed = watcher.plan(NOW) + watcher.plan(NOW + 1)
    assert (opened.event, closed.event, opened.key) == ("open", "close", closed.key)
    assert opened.summary.startswith("50 bans: ")


@pytest.mark.parametrize("channel", [CHAT, PAGER])
@pytest.mark.parametrize("others_end", [False, True])
def test_a_ban_that_is_lifted_before_a_storms_next_message_is_named(store, channel, others_end):
    def place(*hosts):
        store.bans.add(*(Ban(f"203.0.113.{host}", NOW, NOW + 60) for host in hosts))
        for ban in store.bans.live():
            store.bans.mark_placed(ban)

    watcher = Watcher(store, **channel)
    place(*range(5))
    [opened] = watcher.plan(NOW)
    place(77)
    assert watcher.plan(NOW + 1) == []
    for ban in store.bans.live():
        if others_end or ban.address == "203.0.113.77":
            store.bans.mark_ended(ban, NOW + 2)
    alerts = watcher.plan(NOW + 2) + watcher.plan(NOW + 30)
    expected = ["escalation", "close"] if others_end else ["escalation"]
    assert [(alert.event, alert.key) for alert in alerts] == [(event, opened.key) for event in expected]
    assert alerts[0].summary.startswith("1 more ban, ")
    assert alerts[0].summary.endswith("Already lifted: 203.0.113.77")


def test_a_phone_rings_once_for_a_storm(store):
    watcher, numbers = Watcher(store, **CHAT, follow_ups=False), attack(store, 50)
    alerts = watcher.plan(NOW)
    end(store, numbers)
    assert [alert.event for alert in alerts + watcher.plan(NOW + 300)] == ["open"]
    assert store.alerts.open_at("on call") == {}

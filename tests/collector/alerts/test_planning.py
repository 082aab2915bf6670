"""What gets queued, as the stored incidents and agents change."""

from dataclasses import replace

import pytest

from floodline_collector.alerts.outbox import Planner
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.incidents.actions import Admin
from floodline_collector.model.ban import Ban
from floodline_collector.model.finding import SymptomLine
from floodline_collector.model.service import Service
from floodline_collector.model.silence import Silence
from floodline_collector.store.agents import Contact
from support.alerting import VICTIM, finding

NOW = 1_800_000_000.0
WEBHOOK = {"webhook": "http://127.0.0.1:9"}
SERVICES = (Service(),)


@pytest.fixture
def plan(store):
    """Plans as a collector that has been up since `up_since`, and returns the alerts that this added."""

    def run(now=NOW, services=SERVICES, up_since=0, channel=WEBHOOK, **options):
        settings = AlertSettings(destination=[{"name": "on call", **channel, **options}])
        before = len(store.alerts.latest(1000))
        Planner(store, settings, services, up_since).queue_alerts(now)
        return [message.alert for message in store.alerts.latest(1000)[before:]]

    return run


def events(alerts):
    return [alert.event for alert in alerts]


def revise(store, number, **changes):
    store.incidents.revise(replace(store.incidents.get(number), finding=finding(NOW, **changes)))


def hear(store, **times):
    for name in times:
        if store.agents.get(name) is None:
            store.agents.enrol(name, name, NOW * 2, 0)
    store.agents.record_contacts([Contact(name, "e", "", "c", time, False) for name, time in times.items()])


def test_an_attack_opens_escalates_and_closes_once_under_one_key(store, plan):
    number = store.incidents.add(finding(NOW), True)
    alerts = plan() + plan()
    revise(store, number, severity=49)
    alerts += plan()
    revise(store, number, severity=80)
    alerts += plan() + plan()
    store.incidents.close(number)
    alerts += plan() + plan()
    assert [(a.event, a.level) for a in alerts] == [
        ("open", "medium"),
        ("escalation", "critical"),
        ("close", "critical"),
    ]
    assert len({alert.key for alert in alerts}) == 1
    assert alerts[0].summary.startswith("SYN flood on 203.0.113.10")


def test_backlog_and_posts_alone_do_not_page(store, plan):
    store.incidents.add(finding(NOW - 3600), False)
    store.incidents.add(finding(NOW, kind="outage", target=""), True)
    assert plan() == []
    assert [alert.kind for alert in plan(kinds=["outage", "attack"])] == ["outage"]


@pytest.mark.parametrize(
    ("option", "enough"),
    [({"min_level": "High"}, {"severity": 50}), ({"min_duration": "1m"}, {"lasted": 60})],
)
def test_a_destination_waits_for_its_minimum(store, plan, option, enough):
    number = store.incidents.add(finding(NOW), True)
    # Staying open after a short burst does not count as lasting.
    assert plan(NOW + 200, **option) == []
    revise(store, number, **enough)
    assert events(plan(**option)) == ["open"]


def test_a_destination_hears_only_of_its_services(store, plan):
    for service in ("shop", "mail"):
        store.incidents.add(finding(NOW, service=service), True)
    settings = AlertSettings(destination=[{"name": "shop", "services": ["shop"], **WEBHOOK}])
    Planner(store, settings, [], 0).queue_alerts(NOW)
    assert [message.alert.service for message in store.alerts.latest(9)] == ["shop"]


def test_an_overload_that_proves_to_be_an_attack_stays_one_page(store, plan):
    overload = store.incidents.add(finding(NOW, kind="overload", target="web1"), True)
    [first] = plan()
    attack = store.incidents.add(finding(NOW), True)
    store.incidents.set_explained_by(overload, attack)
    [second] = plan() + plan()
    assert (second.event, second.kind, second.key) == ("escalation", "attack", first.key)


@pytest.mark.parametrize(("channel", "expected"), [(WEBHOOK, ["close"]), ({"apprise": "json://127.0.0.1:9"}, [])])
def test_of_two_merged_pages_one_is_resolved_quietly(store, plan, channel, expected):
    first, second = (store.incidents.add(finding(NOW), True) for _ in range(2))
    plan(channel=channel)
    store.incidents.join(second, first)
    assert events(plan(channel=channel)) == expected
    assert list(store.alerts.open_at("on call")) == [f"incident-{first}"]


def test_a_silence_holds_back_pages_until_it_ends_but_no_close(store, plan):
    earlier = store.incidents.add(finding(NOW), True)
    plan()
    store.silences.add(Silence(0, NOW + 60, "default"))
    store.incidents.add(finding(NOW, target="2001:db8::1"), True)
    Admin(store, "alice", NOW).mark_false_alarm(earlier)
    [close] = plan()
    assert close.summary.startswith("False alarm")
    assert [(alert.event, alert.target) for alert in plan(NOW + 61)] == [("open", "2001:db8::1")]


def test_a_phone_rings_once(store, plan):
    number = store.incidents.add(finding(NOW), True)
    alerts = plan(follow_ups=False)
    revise(store, number, severity=80)
    alerts += plan(follow_ups=False)
    store.incidents.close(number)
    assert events(alerts + plan(follow_ups=False)) == ["open"]


def test_agents_lost_together_make_one_alert_and_mask_no_later_loss(store, plan):
    hear(store, edge1=NOW - 29, edge2=NOW - 1, web=NOW + 80)
    assert plan(NOW + 85) == []
    [lost] = plan(NOW + 95) + plan(NOW + 130)
    assert sorted(lost.agents) == ["edge1", "edge2"]
    [later] = plan(NOW + 201)
    assert (list(later.agents), later.key == lost.key) == (["web"], False)
    hear(store, edge1=NOW + 210)
    assert plan(NOW + 211) == []
    store.agents.revoke("edge2", NOW)
    assert [(alert.event, alert.key) for alert in plan(NOW + 212)] == [("close", lost.key)]


def test_the_collectors_own_downtime_and_a_silenced_service_raise_no_silent_agent(store, plan):
    hear(store, shop1=NOW - 3600)
    services = [Service(name="shop", agents=["shop*"]), Service()]
    assert plan(up_since=NOW - 60) == []
    store.silences.add(Silence(0, NOW + 1, "shop"))
    assert plan(services=services) == []
    assert events(plan(NOW + 2, services=services)) == ["open"]


def test_a_failing_hook_alerts_through_a_silence(store, plan):
    store.silences.add(Silence(0, NOW + 60, "default"))
    store.bans.add(Ban("203.0.113.9", NOW, NOW + 60, problem="ban exited with status 3"))
    [alert] = plan(kinds=["ban-hook"]) + plan(kinds=["ban-hook"])
    assert alert.summary == "The ban hook fails for 203.0.113.9: ban exited with status 3"
    store.bans.mark_placed(store.bans.live()[0])
    assert events(plan(kinds=["ban-hook"])) == ["close"]


def ban_states(alerts):
    return [(alert.event, alert.ban.state) for alert in alerts if alert.kind == "ban"]


def withhold(store, addresses, reason="max_bans (10) is reached", **fields):
    store.bans.add(
        *(Ban(a, NOW, NOW + 60, rate, withheld=reason, ended=NOW, **fields) for rate, a in enumerate(addresses))
    )


@pytest.mark.parametrize("planned_between", [True, False])
def test_a_ban_is_told_once_as_placed_and_once_as_lifted_at_any_level(store, plan, planned_between):
    store.silences.add(Silence(0, NOW + 60, "default"))
    number = store.incidents.add(finding(NOW), True)
    store.bans.add(Ban(VICTIM, NOW, NOW + 60, 50_000, incident=number, service="default"))
    [ban] = store.bans.live()
    assert plan(min_level="critical") == []
    store.bans.mark_placed(ban)
    alerts = plan(min_level="critical") + plan(min_level="critical") if planned_between else []
    store.bans.lift(VICTIM, NOW, by_hand=True)
    store.bans.mark_ended(ban, NOW)
    placed, lifted = alerts + plan(min_level="critical") + plan(min_level="critical")
    assert ban_states([placed, lifted]) == [("open", "placed"), ("close", "lifted")]
    assert (placed.key, placed.target, placed.incident["id"]) == (lifted.key, VICTIM, number)
    assert (placed.title, lifted.title) == ("Floodline: Ban placed on default", "Floodline: Ban lifted on default")
    assert lifted.summary == f"Ban lifted from {VICTIM}: an admin removed it"


@pytest.mark.parametrize(
    ("channel", "closes"),
    [(WEBHOOK, True), ({"apprise": "pagerduty://integration@key"}, True), ({"apprise": "json://127.0.0.1:9"}, False)],
)
def test_a_withheld_ban_gives_its_reason_and_is_closed_with_its_attack(store, plan, channel, closes):
    options = {"channel": channel, "min_level": "critical"}
    number = store.incidents.add(finding(NOW), True)
    withhold(store, [VICTIM], "the hook is not armed")
    [alert] = plan(**options) + plan(**options)
    assert alert.summary == f"Ban withheld from {VICTIM}: the hook is not armed"
    store.incidents.close(number)
    assert [(a.event, a.key) for a in plan(**options)] == [("close", alert.key)] * closes
    assert store.alerts.open_at("on call") == {}


def test_a_ban_that_the_hook_never_took_is_told_as_withheld(store, plan):
    store.bans.add(Ban(VICTIM, NOW, NOW, lifted="the flood is over", ended=NOW))
    [alert] = plan()
    assert (alert.ban.state, alert.ban.reason.partition(",")[0]) == ("withheld", "the flood is over")


def test_thousands_of_withheld_bans_make_a_few_messages_that_name_them_all(store):
    planner = Planner(store, AlertSettings(destination=[{"name": "on call", **WEBHOOK}]), SERVICES, 0)
    for tick in range(100):
        withhold(store, [f"2001:db8::{tick}:{host}" for host in range(20)], service=f"customer{tick}")
        planner.queue_alerts(NOW + tick / 5)
    planner.queue_alerts(NOW + 60)
    opened = [message.alert for message in store.alerts.latest(1000) if message.alert.event == "open"]
    assert len(opened) <= 6
    assert len([address for alert in opened for address in alert.ban.addresses]) == 2000
    assert opened[0].summary.startswith("20 bans withheld from 2001:db8::0:19, ")


def test_bans_go_to_the_destinations_that_want_them_and_history_to_none(store):
    def queue(*destinations):
        settings = AlertSettings(destination=[{**WEBHOOK, **destination} for destination in destinations])
        Planner(store, settings, SERVICES, 0).queue_alerts(NOW)

    withhold(store, ["203.0.113.1"])
    queue()
    withhold(store, [VICTIM], service="shop")
    queue(
        {"name": "all"},
        {"name": "shop", "services": ["shop"]},
        {"name": "mail", "services": ["mail"]},
        {"name": "attacks", "kinds": ["attack"]},
    )
    assert [(m.destination, m.alert.target) for m in store.alerts.latest(9)] == [("all", VICTIM), ("shop", VICTIM)]


def test_alertmanager_is_reminded_without_a_pile_up(store, plan):
    channel = {"alertmanager": "http://127.0.0.1:9"}
    store.incidents.add(finding(NOW), True)
    plan(channel=channel)
    store.alerts.mark_sent(store.alerts.claim("on call", NOW, NOW + 1))
    assert [events(plan(NOW + later, channel=channel)) for later in (30, 61, 200)] == [[], ["reminder"], []]


def test_a_strangers_text_mentions_nobody(store, plan):
    host = "<!channel> @everyone [x](https://example.org)\x1b[2J"
    line = SymptomLine(host=host, program="", template="", example="", count=1)
    store.incidents.add(finding(NOW, symptoms=(line,)), True)
    [alert] = plan()
    assert "everyone" in alert.summary
    assert not [piece for piece in ("<", "@", "](", "://", "\x1b") if piece in alert.summary]

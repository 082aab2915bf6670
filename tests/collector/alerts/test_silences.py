"""What a silence on an address or an agent holds back, and when."""

import pytest

from floodline_collector.alerts.outbox import Planner
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.alerts.silencing import set_silence
from floodline_collector.model.finding import AgentVotes
from floodline_collector.model.service import Service
from floodline_collector.model.silence import Silence
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, HOUR
from support.alerting import finding, report_health
from support.evidence import T0


@pytest.fixture
def told(store):
    """Every alert that a collector which has been up all along has queued by then."""
    settings = AlertSettings(destination=[{"name": "on call", "webhook": "http://127.0.0.1:9"}])
    planner = Planner(store, settings, [Service()], 0)

    def by(now):
        planner.queue_alerts(now)
        return [message.alert.target or list(message.alert.agents) for message in store.alerts.latest(100)]

    return by


def test_one_on_a_prefix_hides_no_wider_flood_and_no_other_family(store, told):
    set_silence(store, Silence(T0, T0 + 60, address="192.0.2.0/25"), T0)
    for target in ("192.0.2.7", "192.0.2.0/26", "192.0.2.0/24", "192.0.2.200", "::c000:207"):
        store.incidents.add(finding(T0, target=target), True)
    store.incidents.add(finding(T0, kind="overload", target="web1"), True)
    assert told(T0) == ["192.0.2.0/24", "192.0.2.200", "::c000:207", "web1"]
    assert told(T0 + 61)[4:] == ["192.0.2.7", "192.0.2.0/26"]


def test_one_on_an_agent_holds_back_its_absence_and_what_only_it_reports(store, told):
    for name in ("web1", "edge"):
        report_health(store, name, T0 - HOUR)
    set_silence(store, Silence(T0, T0 + 60, agent="web*"), T0)
    for target, agents in {"192.0.2.7": ["web1"], "192.0.2.8": ["edge", "web1"]}.items():
        store.incidents.add(finding(T0, target=target, votes=[AgentVotes(agent=name) for name in agents]), True)
    assert told(T0) == ["192.0.2.8", ["edge"]]


def test_a_planned_one_holds_nothing_back_before_its_time_and_outlasts_a_change_to_today_s(store, told):
    for start, until in ((T0 + DAY, T0 + 2 * DAY), (T0 + DAY, T0 + 2 * DAY), (T0, T0 + HOUR), (T0, T0)):
        set_silence(store, Silence(start, until, "default"), T0)
    assert [silence.start for silence in store.silences.not_over(T0)] == [T0 + DAY]
    store.incidents.add(finding(T0), True)
    assert len(told(T0)) == 1
    store.incidents.add(finding(T0 + DAY, target="192.0.2.8"), True)
    assert len(told(T0 + DAY)) == 1


@pytest.mark.parametrize(
    ("silence", "cause"),
    [
        (Silence(T0, T0 + 60), "one of a service, an address and an agent"),
        (Silence(T0, T0 + 60, "default", "192.0.2.7"), "one of a service"),
        (Silence(T0, T0 + 60, agent="wbe1"), "no agent 'wbe1'"),
        (Silence(T0, T0 + 400 * DAY, "default"), "a year at most"),
        (Silence(T0 - DAY, T0 - HOUR, "default"), "starts from now"),
    ],
)
def test_one_that_would_not_do_what_was_meant_is_refused(store, silence, cause):
    with pytest.raises(FloodlineError, match=cause):
        set_silence(store, silence, T0)

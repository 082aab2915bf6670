"""Sources and feeds that stop."""

import pytest

from floodline_collector.model.service import Service
from floodline_collector.model.silence import Silence
from support.alerting import Watcher, report_health

NOW = 1_800_000_000.0
GONE = {"kind": "interface", "name": "eth0", "problem": "there is no such interface"}
WELL = {"kind": "interface", "name": "eth0", "last_record": NOW, "records_per_second": 5000}
DOWN = {"kind": "interface", "name": "eth3", "problem": "the link is down"}


@pytest.fixture
def store_location(tmp_path):
    return str(tmp_path / "floodline.db")


def run(watcher, start, end, *sources, **health):
    """The alerts of some seconds in which the agent keeps saying this, each with its second."""
    alerts = []
    for second in range(start, end, 10):
        report_health(watcher.store, "edge", NOW + second, *sources, **health)
        alerts += [(second, alert) for alert in watcher.plan(NOW + second)]
    return alerts


@pytest.mark.parametrize(
    "source",
    [
        GONE,
        DOWN | {"last_record": NOW},
        DOWN | {"required": True},
        {"kind": "file", "name": "/var/log/nginx/error.log", "problem": "no such file"},
        {"kind": "exporter", "name": "192.0.2.1", "problem": "nothing received yet"},
        {"kind": "journal", "name": "system", "problem": "may not read the system journal"},
        {"kind": "syslog", "name": "port 514", "problem": "Address already in use"},
    ],
    ids=lambda source: source["problem"],
)
def test_a_dead_source_alerts_once_after_the_limit_and_closes_when_it_works(store, source):
    watcher = Watcher(store)
    [(second, opened)] = run(watcher, 0, 200, source)
    assert (second, opened.event, opened.kind) == (120, "open", "blind")
    assert opened.source.model_dump() == {"agent": "edge"} | {key: source[key] for key in ("kind", "name", "problem")}
    assert source["name"] in opened.summary
    [(_, closed)] = run(watcher, 200, 260, source | {"problem": ""})
    assert (closed.event, closed.key) == ("close", opened.key)


@pytest.mark.parametrize(
    "source",
    [
        {"kind": "file", "name": "/var/log/quiet.log"},
        {"kind": "interface", "name": "eth1", "last_record": NOW - 86_400},
        DOWN,
        {"kind": "exporter", "name": "refused", "problem": "not listed in flows.exporters"},
        {"kind": "journal", "name": "system", "problem": "this machine has no journalctl: under [logs], set"},
    ],
    ids=lambda source: source["name"],
)
def test_what_is_quiet_or_was_never_in_use_does_not_page(store, source):
    assert run(Watcher(store), 0, 300, WELL, source) == []


def test_an_exporters_silence_counts_from_its_last_record(store):
    exporter = {"kind": "exporter", "name": "192.0.2.1", "last_record": NOW - 181, "problem": "silent for 3 min"}
    assert [second for second, _ in run(Watcher(store), 0, 30, exporter)] == [0]


def test_a_short_fault_does_not_page_and_a_short_recovery_does_not_close(store):
    watcher = Watcher(store)
    assert run(watcher, 0, 100, GONE) + run(watcher, 100, 150, WELL) + run(watcher, 150, 250, GONE) == []
    assert len(run(watcher, 250, 300, GONE)) == 1
    assert run(watcher, 300, 310, WELL) + run(watcher, 310, 500, GONE) == []


def test_the_alert_outlasts_a_restart_and_the_agents_silence_but_not_its_revocation(store):
    run(Watcher(store), 0, 140, GONE)
    watcher = Watcher(store, kinds=["blind"])
    assert run(watcher, 140, 300, GONE) + watcher.plan(NOW + 900) + watcher.plan(NOW + 960) == []
    store.agents.revoke("edge", NOW)
    assert [alert.event for alert in watcher.plan(NOW + 1000)] == ["close"]


def test_a_silent_agent_is_told_once_and_not_again_for_its_sources(store):
    watcher = Watcher(store)
    run(watcher, 0, 10, GONE)
    assert [alert.kind for alert in watcher.plan(NOW + 130) + watcher.plan(NOW + 300)] == ["silent-agents"]


def test_traffic_that_misses_protect_alerts_only_where_there_is_much_of_it(store):
    watcher, idle = Watcher(store), WELL | {"records_per_second": 3}
    assert run(watcher, 0, 150, idle, unmatched_share=1) + run(watcher, 150, 300, WELL, unmatched_share=0.9) == []
    [(_, opened)] = run(watcher, 300, 450, WELL, unmatched_share=0.998)
    assert "protect" in opened.summary
    assert run(watcher, 450, 550, idle, unmatched_share=0.998) == []
    assert [alert.event for _, alert in run(watcher, 550, 600, WELL, unmatched_share=0.1)] == ["close"]


def test_a_failing_feed_alerts_for_its_service(store):
    watcher = Watcher(store, services=["shop"])
    for service in ("shop", "mail"):
        store.posts.feed_heard("mastodon", service, NOW, NOW + 3600)
        store.posts.feed_failed("mastodon", service, "access was refused (HTTP 403)")
    [(second, opened)] = run(watcher, 0, 200, WELL)
    assert (second, opened.service, opened.level) == (120, "shop", "medium") and "HTTP 403" in opened.summary
    store.posts.feed_heard("mastodon", "shop", NOW + 200, NOW + 3600)
    assert [alert.event for _, alert in run(watcher, 200, 260, WELL)] == ["close"]


def test_a_silence_holds_it_back(store):
    store.silences.add(Silence(0, NOW + 195, "shop"))
    watcher = Watcher(store, [Service(name="shop", agents=["edge"]), Service()])
    assert [second for second, _ in run(watcher, 0, 250, GONE)] == [200]


def test_many_dead_sources_are_one_message_in_chat(store):
    logs = [{"kind": "file", "name": f"/srv/{number}.log", "problem": "no such file"} for number in range(30)]
    [(_, alert)] = run(Watcher(store, apprise="json://127.0.0.1:9"), 0, 150, *logs)
    assert alert.summary.startswith("30 blind spots: ")

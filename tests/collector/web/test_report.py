"""`floodline report`, and an incident's own HTML."""

import re
import time

import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.model.ban import Ban
from floodline_collector.model.clients import Clients
from floodline_common.times import DAY, HOUR, format_time
from support.alerting import finding
from support.web import HOSTILE, hostile_incident

NOW = int(time.time())


@pytest.fixture
def run(store, store_location):
    def invoke(*arguments):
        result = CliRunner(env={"SUDO_USER": "alice"}).invoke(main, [*map(str, arguments), "--db", store_location])
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


def text_of(html):
    return " ".join(re.sub("<[^>]*>", " ", html.partition("<body>")[2]).split())


def add_harmful(store, end, target, failing, down):
    """Ten minutes long. Clients fail in its last `failing` seconds, and nothing answers in its last `down`."""
    clients = Clients(failing=[(end - failing, end)], down=[(end - down, end)])
    return store.incidents.add(finding(end, lasted=600, target=target, clients=clients), False)


def test_minutes_count_once_within_the_period_and_without_false_alarms(store, run):
    add_harmful(store, NOW - HOUR, "192.0.2.7", failing=300, down=120)
    add_harmful(store, NOW - HOUR - 60, "192.0.2.8", failing=360, down=120)
    add_harmful(store, NOW - DAY + 30, "192.0.2.9", failing=600, down=600)
    run("incidents", "false-alarm", add_harmful(store, NOW - 5 * HOUR, "192.0.2.10", failing=600, down=600))
    store.incidents.add(finding(NOW - 2 * HOUR, target="192.0.2.11"), False)
    store.incidents.add(finding(NOW - 2 * DAY, target="192.0.2.12"), False)
    report = text_of(run("report", "--since", format_time(NOW - DAY)))
    assert "There were 4 incidents , leaving out 1 false alarm" in report
    assert "Degraded 4.0 min Down 3.5 min" in report
    assert "leave out 1 incident in which no visitor was measured" in report
    assert "Degraded not measured" in report
    assert set(re.findall(r"192\.0\.2\.(\d+)", text_of(run("report", "--address", "192.0.2.8")))) == {"8"}


def test_both_files_tell_what_was_done_and_by_whom_before_any_forest(store, run, tmp_path):
    incident = hostile_incident(store)
    start, target = incident.finding.start, incident.finding.target
    store.bans.add(Ban(target, start + 1, start + 2, incident=1, placed=True, failures=2, problem="no route"))
    run("incidents", "ack", 1)
    run("incidents", "note", 1, HOSTILE)
    run("report", "--since", "1d", "--internal", "--out", tmp_path / "report.html")
    files = (tmp_path / "report.html").read_text(), run("incidents", "export", 1, "--format", "html", "--internal")
    for html in files:
        told = ["came under a denial-of-service", "Down", "placed a blackhole", "failed to lift", "alice acknowledged"]
        assert re.search(".*".join([*told, "alice wrote"]), text_of(html))
        assert not re.search("<img|<script|<link|\x1b|\u202e", html)
    assert "Forest" not in text_of(files[0])
    assert re.search("alice wrote.*For the engineer.*Why severity.*Forest A", text_of(files[1]))


def test_a_customer_reads_no_note_and_nothing_that_a_script_or_a_router_said(store, run):
    finding = hostile_incident(store).finding
    times = finding.target, finding.start + 1
    store.bans.add(Ban(*times, NOW + HOUR, incident=1))
    store.bans.add(Ban(*times, times[1] + 1, incident=1, placed=True))
    store.bans.add(Ban(*times, NOW + HOUR, incident=1, placed=True))
    refused, stuck, unrouted = sorted(store.bans.live(), key=lambda ban: ban.id)
    for ban in (refused, stuck, stuck):
        store.bans.mark_failed(ban, "ssh root@core1: hunter2", NOW + HOUR)
    store.bans.mark_fault(unrouted, "hunter2 has no route")
    run("incidents", "note", 1, "They never pay; the password is hunter2")
    for command in (("report", "--since", "1d"), ("incidents", "export", 1, "--format", "html")):
        assert run(*command, "--internal").count("hunter2") == 4
        assert "hunter2" not in (html := run(*command))
        assert all(words in html for words in ("is trying to place", "failed to lift", "is not in effect"))


def test_a_customer_is_not_told_of_other_hosts_trouble(store, run):
    store.incidents.add(finding(NOW - HOUR), False)
    store.incidents.add(finding(NOW - HOUR, kind="overload", target="another-customer"), False)
    export = "incidents", "export", 1, "--format", "html"
    assert "another-customer" in run(*export, "--internal")
    assert "another-customer" not in run(*export)


def test_a_quiet_period_says_so(run):
    assert "There was no incident" in text_of(run("report", "--since", "7d"))

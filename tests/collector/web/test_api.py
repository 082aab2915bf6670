import csv
import io
import json
import re
import subprocess
import time

import httpx
import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from support.evidence import VICTIM
from support.needs import needs_programs
from support.web import HOSTILE, hostile_incident


@pytest.fixture
def client(store, url):
    hostile_incident(store)
    store.agents.enrol("web1", "id", time.time() + 60, time.time())
    headers = {"Authorization": f"Bearer {store.access.grant('token', 'test', time.time(), 600)}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as opened:
        yield opened


def test_reading(client):
    [service] = client.get("/api/v1/services").json()["services"]
    assert (service["state"], service["open_incidents"]) == ("attack", [1])
    [incident] = client.get("/api/v1/incidents?state=open").json()["incidents"]
    assert (incident["targets"], incident["level"]) == ([VICTIM], "critical")
    assert client.get("/api/v1/incidents/1").json()["posts"][0]["text"] == HOSTILE
    points = client.get("/api/v1/timeline?last=1y&points=50").json()["points"]
    assert max(point["severity"] or 0 for point in points) == incident["severity"]
    assert "incident 1" in client.get(f"/api/v1/explain?address={VICTIM}&at={incident['start']}").json()["verdict"]
    assert [agent["name"] for agent in client.get("/api/v1/agents").json()["agents"]] == ["web1"]
    assert client.get("/api/v1/feeds").json() == {"feeds": []}


def test_the_api_and_the_command_line_give_the_same_agent(client, store_location):
    listed = CliRunner().invoke(main, ["agents", "list", "--json", "--db", store_location])
    assert client.get("/api/v1/agents").json() == json.loads(listed.stdout)


def test_acting(client, store):
    assert client.post("/api/v1/incidents/1/note", json={"text": "seen"}).json()["notes"][0]["text"] == "seen"
    assert client.post("/api/v1/incidents/1/real").json()["ruling"] == "real"
    assert client.post("/api/v1/incidents/1/false-alarm", json={"except_for": "1h"}).json()["state"] == "ended"
    assert [held.target for held in store.exceptions.active(time.time())] == [VICTIM]
    # Half of a character, as a program leaves that cuts text in UTF-16.
    client.post(
        "/api/v1/silences", content=rb'{"service": "default", "duration": "2h", "reason": "\ud83d"}'
    ).raise_for_status()
    client.post("/api/v1/services/default/silence", json={"duration": "2h"}).raise_for_status()
    assert list(store.silences.of_services(time.time() + 7000)) == ["default"]
    assert {action["author"] for action in client.get("/api/v1/actions").json()["actions"]} == {"test"}
    assert "<b>test</b> silenced default until" in client.get("/").text


def test_exceptions_are_listed_shown_with_their_incident_and_removed(client):
    [held] = client.post("/api/v1/incidents/1/false-alarm", json={"except_for": "1h"}).json()["exceptions"]
    assert (held["incident"], held["vector"], held["max_packets_per_second"]) == (1, "syn-flood", 75_000)
    assert client.get("/api/v1/exceptions").json() == {"exceptions": [held]}
    for path in ("/", "/incidents/1", "/incidents/1/export.html"):
        assert f"ignore SYN flood on {VICTIM} up to 75,000 packets a second" in client.get(path).text
    assert client.post(f"/api/v1/exceptions/{held['id']}/remove").json() == held
    assert client.get("/api/v1/exceptions").json() == {"exceptions": []}


def test_an_explained_incident_is_shown_as_itself(client):
    [part] = [part for part in client.get("/api/v1/incidents/1").json()["explains"] if part["kind"] == "overload"]
    shown = client.get(f"/api/v1/incidents/{part['id']}").json()
    assert (shown["id"], shown["kind"], shown["part_of"]) == (part["id"], "overload", 1)
    assert 'part of <a href="/incidents/1">' in client.get(f"/incidents/{part['id']}").text
    assert f'href="/incidents/{part["id"]}"' in client.get("/incidents/1").text


def test_the_timeline_says_when_it_lists_only_the_newest_incidents(client, store):
    assert "These are the newest" not in client.get("/timeline").text
    finding = store.incidents.get(1).finding
    for host in range(200):
        store.incidents.add(finding.model_copy(update={"target": f"198.51.100.{host}"}), False)
    assert re.search("These are the newest 20. <a[^>]+>See all 20\\d<", client.get("/timeline").text)


@pytest.mark.parametrize(
    ("request_line", "body", "status"),
    [
        ("GET /api/v1/incidents/99999999999999999999999", None, 404),
        ("GET /api/v1/incidents/" + "9" * 5000, None, 414),
        ("POST /api/v1/bans/" + "9" * 5000 + "/remove", None, 414),
        ("GET /api/v1/incidents?limit=" + "9" * 5000, None, 400),
        ("GET /api/v1/timeline?service=nobody", None, 404),
        ("GET /api/v1/timeline?last=soon", None, 400),
        ("GET /api/v1/timeline?last=999y", None, 400),
        ("GET /api/v1/timeline?from=2027-01-02&to=2027-01-01", None, 400),
        ("GET /api/v1/explain?address=here", None, 400),
        ("GET /api/v1/incidents?limit=many", None, 400),
        ("GET /api/v1/incidents/", None, 404),
        ("GET /api", None, 404),
        ("GET /incidents/7/export.json", None, 404),
        ("GET /api/v1/incidents/1/note", None, 405),
        ("POST /api/v1/incidents/1/note", b"[1]", 400),
        ("POST /api/v1/incidents/1/note", b"[" * 100_000, 400),
        ("POST /api/v1/exceptions/99999999999999999999999/remove", None, 404),
        ("POST /api/v1/incidents/1/dance", None, 400),
        ("POST /api/v1/services/default/silence", b"{}", 400),
        ("POST /api/v1/services/default/silence", b'{"duration": "1h", "start": "99999y"}', 400),
        ("GET /api/v1/timeline?last=5\u017f", None, 400),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_request_is_told_why(client, request_line, body, status):
    response = client.request(*request_line.split(), content=body)
    assert (response.status_code, list(response.json())) == (status, ["error"])
    assert not re.search("literal|does not appear|Not Found|Not Allowed", response.text)


def test_a_fault_of_our_own_is_json_too(client, store, monkeypatch):
    monkeypatch.setattr(store.posts, "feed_health", lambda: 1 / 0)
    response = client.get("/api/v1/feeds")
    assert (response.status_code, "division" in response.json()["error"]) == (500, False)


def test_hostile_text_stays_text_in_exports(client):
    [_, row] = csv.reader(io.StringIO(client.get("/incidents/1/export.csv").text))
    assert row[-1].startswith("'=cmd")
    report = client.get("/incidents/1/export.html").text
    assert "&lt;img src=x" in report
    assert not re.search("<img|<script|\x1b|\u202e", report + row[-1].replace("<img", ""))


@needs_programs("promtool")
def test_promtool_accepts_the_metrics(client):
    metrics = client.get("/metrics").text
    assert 'floodline_open_incidents{kind="attack",service="default"} 1.0' in metrics
    checked = subprocess.run(["promtool", "check", "metrics"], input=metrics, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr

"""What Apprise's own plugins would post to each pager. The request is caught before it is made."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from floodline_collector.alerts.sending import send
from floodline_collector.alerts.settings import Destination
from floodline_collector.model.alert import Concern, new_alert

TOKEN = "ab12cd34-ab12-4c5d-8e9f-0123456789ab"
LEVELS = ("low", "medium", "high", "critical")


@pytest.fixture
def posted(monkeypatch):
    bodies = []

    def request(session, method, url, data=None, **options):
        bodies.append(json.loads(data))
        return SimpleNamespace(status_code=200, content=b'{"requestId": "1"}', text="", headers={})

    monkeypatch.setattr("requests.Session.request", request)

    def post(url, level, event="open"):
        alert = new_alert(Concern(kind="attack", level=level, summary="SYN flood"), event, "floodline-7", 0)
        asyncio.run(send(Destination(name="pager", apprise=url), alert, 0))
        return bodies.pop()

    return post


@pytest.mark.parametrize(
    ("url", "path", "expected"),
    [
        ("pagerduty://integration@key", ["payload", "severity"], "warning error critical critical"),
        ("pagerduty://integration@key?severity=info", ["payload", "severity"], "info info info info"),
        ("pagertree://int_abcdefg", ["urgency"], "low medium high critical"),
        ("opsgenie://key", ["priority"], "P4 P3 P2 P1"),
        ("jira://key", ["priority"], "P4 P3 P2 P1"),
        (f"squadcast://{TOKEN}", ["priority"], "P4 P3 P2 P1"),
        (f"ilert://{TOKEN}", ["priority"], "LOW HIGH HIGH HIGH"),
        (
            f"firehydrant://{TOKEN}",
            ["annotations", "signals.firehydrant.com/notification-priority"],
            "LOW MEDIUM HIGH HIGH",
        ),
        ("victorops://route@key", ["message_type"], "WARNING CRITICAL CRITICAL CRITICAL"),
    ],
)
def test_each_level_is_given_in_the_pagers_own_words(posted, url, path, expected):
    for level, word in zip(LEVELS, expected.split(), strict=True):
        body = posted(url, level)
        assert "floodline-7" in json.dumps(body)
        for step in path:
            body = body[step]
        assert body == word


@pytest.mark.parametrize("level", ["low", "critical"])
def test_a_close_resolves_at_any_level(posted, level):
    assert posted("pagerduty://integration@key", level, "close")["event_action"] == "resolve"
    assert posted("victorops://route@key", level, "close")["message_type"] == "RECOVERY"

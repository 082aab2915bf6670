"""A store in which every page has something to show, and most things are going wrong."""

from floodline_collector.alerts.outbox import Planner
from floodline_collector.incidents.actions import Admin
from floodline_collector.model.ban import Ban
from floodline_collector.model.rule import Rule
from floodline_collector.model.series import Point
from floodline_collector.model.silence import Silence
from floodline_collector.settings import CollectorSettings
from floodline_common.settings import checked
from floodline_common.times import DAY, HOUR
from support.alerting import finding, report_health
from support.evidence import VICTIM, Feeder, alarm, clients, flood, symptoms

LONG_NAME = "edge-router-frankfurt-equinix-fr5-cage-12-rack-7-unit-31"
# Nothing is sent or run: the page is served without the collector's jobs.
SETTINGS = checked(
    CollectorSettings,
    {
        "alerts": {
            "destination": [{"name": name, "webhook": "http://127.0.0.1:9/s3cret"} for name in ("chat", "pager")]
        },
        "bans": {
            **{"hook": "/bin/false", "hook_input": "json", "hook_filters": True, "armed": True},
            **{"networks": ["192.0.2.0/24"], "min_packets_per_second": 1000},
        },
    },
    "the test",
)


def fill(store, now, agents=240, earlier=260):
    """Incident 1 is an open attack that has the service down."""
    start = int(now) - 60
    floods = [flood(start + second) for second in range(0, 58, 3)]
    harm = [*clients(start + 10, [5] * 20 + [10] * 28), symptoms(start + 10), alarm(start + 50)]
    Feeder(store).feed(*floods, *harm, now=now)
    with store.database.transaction():
        store.timeline.raise_to(
            "default", [Point(start // 30 * 30 - n * 30, 30, 0, 900 + n % 7 * 90, 7e6, 0) for n in range(120)]
        )
        add_earlier_incidents(store, now, earlier)
        _add_agents(store, now, agents)
    Admin(store, "bob", now - 30).acknowledge(1)
    Admin(store, "bob", now - 20).add_note(1, "Asked the upstream to filter it; ticket 4711.")
    [mistaken] = store.incidents.between(now - HOUR - 1, now - HOUR + 1)
    Admin(store, "carol", now - 20).mark_false_alarm(mistaken.id, 7 * DAY)
    store.silences.add(
        Silence(now + DAY, now + DAY + 2 * HOUR, address="192.0.2.0/25", reason="Load test", author="bob")
    )
    rule = Rule(
        vector="syn-flood", destinations=(f"{VICTIM}/32",), protocol=6, tcp_flags=2, tcp_flags_mask=18, max_length=40
    )
    store.bans.add(
        Ban(VICTIM, start + 2, now + 1800, incident=1, placed=True, rule=rule),
        Ban("192.0.2.9", now - HOUR, now - 600, placed=True, failures=4, problem="unban exited with status 3"),
        Ban("192.0.2.25", now - DAY, now - DAY + 1800, withheld="max_bans (10) is reached", ended=now - DAY),
    )
    Planner(store, SETTINGS.alerts, SETTINGS.services, now).queue_alerts(now)
    store.alerts.mark_sent(store.alerts.claim("chat", now, now + 10))
    store.alerts.mark_failed(store.alerts.claim("pager", now, now + 10), "it answered 401 Unauthorized", now + 10)


def add_earlier_incidents(store, now, count):
    """One an hour. Every tenth is an NTP amplification, and they are on 192.0.2.101, 192.0.2.102 and so on, in turn."""
    for n in range(1, count + 1):
        vectors = ("ntp-amplification",) if n % 10 == 0 else ("syn-flood",)
        target, severity = f"192.0.2.{100 + n % 100}", (20, 40, 60, 80)[n % 4]
        store.incidents.add(
            finding(now - n * HOUR, lasted=300, target=target, severity=severity, vectors=vectors), False
        )


def _add_agents(store, now, count):
    working = {"kind": "interface", "name": "eth0", "last_record": now, "records_per_second": 5200}
    broken = {"kind": "file", "name": "/var/log/app.log", "problem": "no such file"}
    store.agents.enrol("spare", "spare", now + 300 * DAY, now - HOUR)
    report_health(store, "mail", now - HOUR, working)
    # Heard in the future, so that they do not fall silent during a slow test.
    report_health(store, LONG_NAME, now + HOUR, working, broken)
    for n in range(count - 3):
        report_health(store, f"web{n}", now + HOUR, working)

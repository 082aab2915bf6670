"""Fills every table of a new store: `released_fill_store.py LOCATION NOW`.

It runs on the first release, so it imports that release's modules and test support, under the names that they had.
"""

import sys
import time

from floodline_collector import actions
from floodline_collector.alerts.alert import Concern
from floodline_collector.alerts.ban import Ban
from floodline_collector.alerts.planning import new_alert
from floodline_collector.describe import incident_summary
from floodline_collector.forecast.days import Day
from floodline_collector.forecast.records import Outlook, Trend
from floodline_collector.social.post import Post
from floodline_collector.store import TABLES, open_store
from floodline_collector.store.agents import Collector, Contact, Invitation
from floodline_proto.v1.report_pb2 import Health
from support.evidence import Feeder, alarm, calm, flood, symptoms
from support.forecasts import constant_model

DAY = 86_400


def fill_incidents(store, now):
    feeder, start = Feeder(store), now - 2 * DAY
    hurting = [flood(start + second, link=1e8) for second in range(5)] + [symptoms(start + 1), alarm(start + 60)]
    feeder.feed(*hurting, calm(start + 300), now=now)
    feeder.feed(flood(start + 7200, "192.0.2.8", rate=300, vector="udp-flood"), now=now)
    # Two attacks that a late report shows to be one.
    feeder.feed(flood(start + 20_000, "2001:db8::7"), flood(start + 20_400, "2001:db8::7"), now=now)
    feeder.feed(flood(start + 20_200, "2001:db8::7", rate=70_000), now=now)
    feeder.feed(symptoms(start + 40_000, "192.0.2.9"), now=now)
    feeder.feed(flood(20, "192.0.2.10", agent="reset")._replace(clock_offset=start + DAY), now=now)
    *_, ongoing = feeder.feed(flood(now - 2, "192.0.2.11"), now=now)
    real, mistaken, misjudged, *_ = store.incidents.between(0, now)
    actions.mark_false_alarm(store, misjudged, now, except_for=DAY)
    store.incidents.set_ruling(misjudged.id, "real", now)
    store.incidents.set_ruling(real.id, "real", now)
    store.incidents.acknowledge(real.id, now)
    actions.add_note(store, real, "Upstream filtered it; ticket 4711 ✓", now)
    actions.add_note(store, mistaken, "A load test", now)
    actions.mark_false_alarm(store, mistaken, now, except_for=7 * DAY)
    store.incidents.set_mitigated(ongoing.id, now + DAY)
    # Not yet fused.
    feeder.add(calm(now - 100))
    return real, ongoing


def fill_responses(store, real, ongoing, now):
    began = real.finding.start
    store.bans.add(Ban("192.0.2.7", began, began + 1800, 50_000, "details", real.id, placed=True, ended=began + 1801))
    store.bans.add(Ban("192.0.2.8", began, began + 1800, 300, withheld="the hook is not armed", ended=began))
    store.bans.add(Ban("192.0.2.11", now, now + DAY, 50_000, "details", ongoing.id, placed=True))
    concern = Concern(kind="attack", level="high", summary="A flood", incident=incident_summary(ongoing, now))
    alert = new_alert(concern, "open", "floodline-attack", now)
    for destination in ("chat", "tickets"):
        store.alerts.queue(destination, [alert], {}, {"attack": alert}, now)
    store.alerts.mark_sent(store.alerts.claim("chat", now, now))
    store.alerts.mark_failed(store.alerts.claim("tickets", now, now), "HTTP 503", now + 60)
    store.alerts.silence("shop", now + DAY)


def fill_fleet(store, now):
    store.agents.sign_in(Collector("run", ("127.0.0.1:7469",), "fingerprint", now - 600))
    store.agents.invite(Invitation("invitation", "web2", now + DAY, uses=3))
    for name in ("edge", "retired"):
        store.agents.enrol(name, f"enrolment of {name}", now + 365 * DAY, now - 3 * DAY)
    store.agents.revoke("retired", now)
    health = Health(version="0.1.0", addresses=["192.0.2.7"]).SerializeToString()
    store.agents.record_contacts([Contact("edge", "0a", "127.0.0.1", "run", now - 600, True, 1.5, health)])
    store.access.grant("token", "prometheus", now, 365 * DAY)


def fill_posts(store, now):
    store.posts.add("default", [Post(str(n), now - DAY + n, f"is it down? {n}", f"user{n}") for n in range(3)])
    store.posts.feed_heard("mastodon", "default", now - 600, now - 300)
    store.posts.save_position("mastodon", {"since": "17"})
    trend = Trend(direction="steady", posts=3, negative=1, earlier_posts=9, earlier_negative=3)
    store.forecasts.add(Outlook(service="default", day="2027-01-02", issued=now, trend=trend, reason="no model"))
    store.forecasts.keep_day("default", now // DAY - 1, Day(3, 1, ((1, 2),)), now)
    store.forecasts.set_model(constant_model(0.25))


def main(location, now):
    store = open_store(location)
    fill_responses(store, *fill_incidents(store, now), now)
    fill_fleet(store, now)
    fill_posts(store, now)
    store.timeline.expire(time.time())
    empty = [table.name for table in TABLES if not store.database.query(f"SELECT 1 FROM {table.name}")]
    assert not empty, empty
    store.close()


main(sys.argv[1], int(sys.argv[2]))

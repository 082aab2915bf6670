"""The faults. Those of one lane take turns, and the lanes overlap."""

import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager

from support.damage import damaged_page
from support.faults import filled, tear_spool
from support.soak.checks import alerted

HOUR = 3600
STORM = 25
# How long a fault waits for the alert that it must cause. Other faults may stand in its way meanwhile.
PATIENCE = 120


class Lane:
    """A subclass names its faults in `deck`, once for each time that they come up in a round."""

    deck = ()
    # The mean seconds between two faults, and the longest that one is held.
    rest, longest = 4, 6

    def __init__(self, site, chance, scale):
        self.site, self.chance, self.scale = site, chance, scale
        # For each fault that must cause an alert: what it was, and whether one came.
        self.awaited = []

    def hold(self):
        time.sleep(self.chance.uniform(0.1, 1) * self.longest * self.scale)

    def until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not (met := bool(condition())) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.awaited.append((f"{what} at {time.strftime('%X')}", met))


class _Store(Lane):
    rest = 14

    def outage(self, what):
        """Every second one lasts until a flood that begins in it is alerted, or a blind alert stands."""
        site, self.outages = self.site, getattr(self, "outages", 0) + 1
        self.hold()
        if self.outages % 2 and (self.scale == 1 or self.outages == 1):
            site.flood(site.edge, targets := site.new_targets(1))
            self.until(lambda: site.blind_alert_stands() or targets[0] in alerted(site.steady.documents), what)


class SqliteStore(_Store):
    deck = "full_disk", "damaged_page", "deleted_state_folder"

    def full_disk(self):
        with filled(self.site.disk, period=0.05):
            self.outage("a full disk")

    def damaged_page(self):
        db, table = self.site.collector.db, self.chance.choice(["incidents", "notable_reports", "outbox", "agents"])
        with closing(sqlite3.connect(db, isolation_level=None)) as reader, damaged_page(db, table):
            # A reader holds off checkpoints, or the page that is put back might be an old one.
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM floodline_schema").fetchall()
            self.outage(f"a damaged page of {table}")

    def deleted_state_folder(self):
        """It comes back from a backup of that very moment, so whatever is acknowledged after it is found missing."""
        site, state = self.site, self.site.collector.state_dir
        doomed, backup = state.with_name("doomed"), site.folder / "backup"
        with _collector_up(site):
            state.rename(doomed)
            shutil.copytree(doomed, backup, ignore=shutil.ignore_patterns("floodline.db*"))
            with (
                closing(sqlite3.connect(doomed / "floodline.db")) as old,
                closing(sqlite3.connect(backup / "floodline.db")) as new,
            ):
                old.backup(new)
            shutil.rmtree(doomed)
            self.outage("a deleted state folder")
            site.kill_collector()
            shutil.rmtree(state, ignore_errors=True)
            shutil.move(backup, state)
            if not any(state.glob("blind-*")):
                site.restored = time.time()


class PostgresStore(_Store):
    deck = ("postgresql_away",)

    def postgresql_away(self):
        self.site.postgres.stop()
        try:
            self.outage("PostgreSQL away")
        finally:
            self.site.postgres.start()


class Process(Lane):
    deck = "kill_collector", *["reload"] * 4
    rest = 6

    def kill_collector(self):
        with _collector_up(self.site):
            self.site.kill_collector()

    def reload(self):
        while not self.site.signal_collector(signal.SIGHUP):
            time.sleep(0.2)


class Network(Lane):
    deck = "cut_link", "stall_link", "lose_receipts"
    rest, longest = 3, 3

    def cut_link(self):
        self.site.link.cut()

    def stall_link(self):
        self.site.link.stall("up", "down")
        self.hold()
        self.site.link.resume()

    def lose_receipts(self):
        self.site.link.stall("down")
        self.hold()
        self.site.link.cut()
        self.site.link.resume()


class Host(Lane):
    deck = "kill_agent", "tear_spool", "clock_an_hour_off"
    rest = 8

    def kill_agent(self):
        self.site.web.kill()
        self.site.web.start()

    def tear_spool(self):
        self.site.web.kill()
        tear_spool(self.site.web.state_dir, self.chance)
        self.site.web.start()

    def clock_an_hour_off(self):
        self.site.web.kill()
        self.site.web.start(clock_error=self.chance.choice([-HOUR, HOUR]))


class Edge(Lane):
    deck = "source_gone", "source_gone", "storm", "full_agent_disk", "full_agent_disk"

    def source_gone(self):
        site = self.site
        site.edge.change("lost", add=(lost := site.new_targets(1)))
        self.until(
            lambda: any(alert["source"] and alert["source"]["name"] in lost for alert in site.steady.documents),
            f"the lost exporter {lost[0]}",
        )
        site.edge.change("lost", remove=lost)

    def storm(self):
        self.site.flood(self.site.edge, self.site.new_targets(STORM))

    def full_agent_disk(self):
        with filled(self.site.agent_disk, period=0.05):
            self.hold()


class Destination(Lane):
    deck = "refusing_destination", "dead_destination"

    def refusing_destination(self):
        self.site.flaky.status = self.chance.choice([400, 403, 429, 500, 503])
        self.hold()
        self.site.flaky.status = 200

    def dead_destination(self):
        self.site.flaky_link.stall("up")
        self.hold()
        self.site.flaky_link.cut()
        self.site.flaky_link.resume()


class Script(Lane):
    deck = "slow_hook", "failing_hook"

    def slow_hook(self):
        """Some outlast the hook's timeout."""
        (slow := self.site.folder / "slow").write_text(str(self.chance.choice([1, 2, 5])))
        self.hold()
        slow.unlink()

    def failing_hook(self):
        self.site.hook.broken.touch()
        self.hold()
        self.site.hook.broken.unlink()


def lanes_of(site):
    return PostgresStore if site.postgres else SqliteStore, Process, Network, Host, Edge, Destination, Script


@contextmanager
def _collector_up(site):
    while True:
        with site.control:
            if site.collector.process.poll() is None:
                yield
                return
        time.sleep(0.2)

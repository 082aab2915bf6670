"""What a soak breaks: a collector, its store, two agents' uplinks, two destinations and a ban script."""

import threading
import time
from contextlib import ExitStack, suppress
from ipaddress import ip_network

from support.alerting import Hook, receiver
from support.faults import Link, Reporter, small_disk
from support.fleet import Collector
from support.waiting import wait_for

# No packet goes to these: they are only named in reports.
TARGETS = ip_network("198.18.0.0/15")
_CONFIG = """
[alerts]
silent_after = "1m"
[[alerts.destination]]
name = "steady"
webhook = "{steady}"
[[alerts.destination]]
name = "flaky"
webhook = "http://{flaky}"
kinds = ["attack", "blind"]
[bans]
hook = "{hook}"
armed = true
networks = ["{targets}"]
min_packets_per_second = 100
duration = 3
timeout = 3
max_bans = 4
"""


class Timed(list):
    """For a receiver's documents: each gets the time at which it came."""

    def append(self, document):
        super().append(document | {"received": time.time()})


class Agent(Reporter):
    """Several threads may give it floods and take its sources."""

    def __init__(self, state_dir):
        super().__init__(state_dir, period=0.25)
        self._now = {"floods": set(), "lost": set()}
        self._ordering = threading.Lock()

    def change(self, what, add=(), remove=()):
        with self._ordering:
            self._now[what] = (self._now[what] | set(add)) - set(remove)
            self.order(**{name: sorted(values) for name, values in self._now.items()})


class Site(ExitStack):
    """On SQLite unless it is given a PostgreSQL server. It needs root, for disks that can be filled."""

    def __init__(self, folder, postgres=None):
        super().__init__()
        self.folder, self.postgres = folder, postgres
        # Held by whoever stops, starts or signals the collector.
        self.control = threading.Lock()
        self.crashes = self.failed_starts = 0
        # When the state folder last came from a backup that knows of no open alert about the collector.
        self.restored = 0
        self._is_up = True
        self._addresses = map(str, TARGETS.hosts())
        self._stopping = threading.Event()

    def open(self):
        folder, enter = self.folder, self.enter_context
        folder.mkdir(parents=True, exist_ok=True)
        self.disk, self.agent_disk = enter(small_disk(folder / "disk", 96)), enter(small_disk(folder / "edge1", 8))
        self.steady, self.flaky = enter(receiver()), enter(receiver())
        self.steady.documents = Timed()
        self.flaky_link = enter(Link(self.flaky.url.removeprefix("http://")))
        self.hook = Hook(folder)
        self.hook.first_runs('[ -e slow ] && sleep "$(cat slow)"')
        config = _CONFIG.format(
            steady=self.steady.url, flaky=self.flaky_link.address, hook=self.hook.path, targets=TARGETS
        )
        db = self.postgres and self.postgres.new_location()
        self.collector = enter(Collector(folder, config, db=db, state_dir=self.disk / "state"))
        self.link = enter(Link(self.collector.address))
        # The first is killed, so only the second's disk fills: what it holds in memory meanwhile would go with it.
        self.agents = self.web, self.edge = enter(Agent(folder / "web1")), enter(Agent(self.agent_disk))
        self.collector.enrol("web1", self.web.state_dir, [self.link.address])
        self.collector.enrol("edge1", self.edge.state_dir)
        for agent in self.agents:
            agent.start()
            agent.says("connected to collector")
        (supervisor := threading.Thread(target=self._supervise)).start()
        self.callback(supervisor.join)
        self.callback(self._stopping.set)
        return self

    def new_targets(self, count):
        return [next(self._addresses) for _ in range(count)]

    def flood(self, agent, targets):
        """Returns when the agent has spooled a report of it."""
        agent.change("floods", add=targets)
        wait_for(lambda: time.sleep(0.25) or targets[-1] in agent.floods(), "the agent to spool a flood")
        agent.change("floods", remove=targets)

    def kill_collector(self):
        """Hold `control`."""
        self._is_up = False
        self.collector.kill()

    def signal_collector(self, number):
        """Returns whether it was there to get it."""
        with self.control:
            if self._is_up:
                self.collector.process.send_signal(number)
            return self._is_up

    def blind_alert_stands(self):
        """The collector's own, as the steady destination has it."""
        own = [alert for alert in self.steady.documents if alert["kind"] == "blind" and not alert["source"]]
        return bool(own) and own[-1]["event"] != "close" and own[-1]["received"] > self.restored

    def _supervise(self):
        """As systemd does. A start fails while the store is out of reach."""
        while not self._stopping.wait(0.2):
            with self.control:
                if self.collector.process.poll() is None:
                    continue
                self.crashes += self._is_up
                self._is_up = False
                with suppress(AssertionError):
                    self.collector.start()
                    self._is_up = True
            if not self._is_up:
                self.failed_starts += 1
                self._stopping.wait(2)

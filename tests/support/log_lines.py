"""Made-up log lines, and a watcher to read them."""

import time
from datetime import UTC, datetime

from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.watcher import LogWatcher

SYMPTOM = "nf_conntrack: table full, dropping packet"
ORDINARY = "Started Daily apt download activities."
OWN_ADDRESS = "203.0.113.10"


def syslog_line(moment, message=SYMPTOM, program="kernel"):
    return f"{datetime.fromtimestamp(moment, UTC).isoformat()} web1 {program}: {message}\n"


def zoneless_line(moment, message=SYMPTOM):
    return f"{datetime.fromtimestamp(moment, UTC):%b %e %H:%M:%S} web1 kernel: {message}\n"


def access_line(moment, status=200, path="/", agent="curl/8.0"):
    stamp = datetime.fromtimestamp(moment, UTC).strftime("%d/%b/%Y:%H:%M:%S +0000")
    return f'192.0.2.1 - - [{stamp}] "GET {path} HTTP/1.1" {status} 612 "-" "{agent}"\n'


class Watched:
    """A watcher whose clock gains a second at each poll, and all the evidence that it has given."""

    def __init__(self, state_dir, **settings):
        self._state_dir = state_dir
        self._settings = LogSettings(**{"journal": False, "kernel_counters": False} | settings)
        self.now = time.time()
        self.evidence = []
        self.start()

    def start(self):
        self.watcher = LogWatcher(self._settings, self._state_dir, lambda: [OWN_ADDRESS])

    def stop(self):
        self.watcher.commit()
        self.watcher.close()

    def poll(self, times=3, step=1):
        for _ in range(times):
            self.now += step
            self.evidence += self.watcher.poll(self.now)

    def poll_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.health
            time.sleep(0.02)
            self.poll(1)

    @property
    def lines(self):
        return sum(evidence.lines for evidence in self.evidence)

    @property
    def symptoms(self):
        return [symptom for evidence in self.evidence for symptom in evidence.symptoms]

    @property
    def health(self):
        return self.watcher.health(self.now)

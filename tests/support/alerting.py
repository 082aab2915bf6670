"""Stand-ins for what alerts and bans reach, and incidents to set them off."""

import json
import math
import shlex
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from floodline_collector.alerts.outbox import Planner
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.model.finding import Finding, Parts, Rate, Traffic
from floodline_collector.model.service import Service
from floodline_collector.store.agents import Collector, Contact
from floodline_proto.v1.report_pb2 import Health
from support.waiting import wait_for

VICTIM = "203.0.113.10"


def finding(end, *, lasted=10, kind="attack", target=VICTIM, severity=30, rate=50_000, latest=None, delay=0, **more):
    """`rate` is an attack's peak, and `latest` its rate in each of its last seconds."""
    rates = enumerate(reversed([rate] if latest is None else latest), start=1)
    seconds = sorted(Rate(math.ceil(end) - ago, packets, packets * 480, delay) for ago, packets in rates)
    traffic = Traffic(packets_per_second=rate, bits_per_second=rate * 480, latest=seconds) if kind == "attack" else None
    fields = {"service": "default", "vectors": ("syn-flood",) if traffic else (), "traffic": traffic, **more}
    start = end - lasted
    return Finding(
        kind=kind, target=target, start=start, detected=start, end=end, severity=severity, parts=Parts(), **fields
    )


def report_health(store, agent, now, *sources, **fields):
    """As a connected agent does. Each source is a dict."""
    if store.agents.get(agent) is None:
        store.agents.enrol(agent, agent, 2 * now, 0)
    store.agents.sign_in(Collector("collector", (), "", now + 60))
    health = Health(sources=sources, **fields).SerializeToString()
    store.agents.record_contacts([Contact(agent, "epoch", "", "collector", now, True, health=health)])


class Watcher:
    """One run of a collector's planner, with one destination, which is a webhook unless it is given another URL."""

    def __init__(self, store, known_services=None, **destination):
        if destination.keys().isdisjoint({"webhook", "alertmanager", "apprise"}):
            destination["webhook"] = "http://127.0.0.1:9"
        settings = AlertSettings(destination=[{"name": "on call", **destination}])
        self.store, self._planner = store, Planner(store, settings, known_services or [Service()], 0)

    def plan(self, now):
        """The alerts that this queues."""
        before = len(self.store.alerts.latest(10_000))
        self._planner.queue_alerts(now)
        return [message.alert for message in self.store.alerts.latest(10_000)[before:]]


@dataclass
class Receiver:
    url: str = ""
    status: int = 200
    # Only what it accepted.
    documents: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    refusals: int = 0


@contextmanager
def receiver(port=0):
    """A web server on loopback that takes JSON."""
    state = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            document, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), state.status
            if status == 200:
                state.headers.append(self.headers)
                state.documents.append(document)
            else:
                state.refusals += 1
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()


class Hook:
    """A ban script that writes down its calls, and fails while `broken` exists."""

    def __init__(self, folder):
        self.path, self.broken, self.input, self._calls = (folder / n for n in ("hook", "broken", "input", "calls"))
        self.folder = folder
        self._calls.touch()
        self.first_runs(":")

    def first_runs(self, commands):
        """In them, `hold` touches `held` and waits, for a minute at most, until `go` exists."""
        self.path.write_text(
            f"#!/bin/sh\ncd {shlex.quote(str(self.folder))}\n"
            "hold() { echo >> held; for _ in $(seq 1200); do [ -e go ] && break; sleep 0.05; done; }\n"
            "if [ -e broken ]; then echo 'no route to the router' >&2; exit 3; fi\n"
            f'{commands}\ncat >> input\necho "$@" >> calls\n'
        )
        self.path.chmod(0o755)

    def wait_until_held(self):
        wait_for((self.folder / "held").exists, "the hook to start")

    def let_go(self):
        (self.folder / "go").touch()

    @property
    def calls(self):
        return self._calls.read_text().splitlines()

    @property
    def actions(self):
        return [call.split()[-1] for call in self.calls]

"""Collectors, enrolled agents and reports, for tests."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

from floodline_agent.uplink.enrolment import enrol
from floodline_agent.uplink.identity import load_identity
from floodline_collector.fleet.enrolment import invite
from floodline_collector.fleet.server import FleetServer
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.validation import Cleaner
from floodline_collector.store import open_store
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow, Verdict
from floodline_proto.v1.report_pb2 import Report
from support.waiting import free_port, wait_for

FLOODLINE = str(Path(sys.executable).with_name("floodline"))
FLOODLINE_AGENT = str(Path(sys.executable).with_name("floodline-agent"))


def quiet_report(end=None, target="203.0.113.10"):
    end = time.time() if end is None else end
    window = TargetWindow(target=target, packets_per_second=50, bits_per_second=40_000)
    return Report(packets=[PacketEvidence(start=end - 1, end=end, packets_per_second=50, targets=[window])])


def attack_report(end=None, target="203.0.113.10"):
    report = quiet_report(end, target)
    packets, verdict = report.packets[0], Verdict(score=0.99, attack=True)
    packets.packets_per_second, packets.bits_per_second = 50_000, 24e6
    packets.targets[0].MergeFrom(
        TargetWindow(packets_per_second=50_000, bits_per_second=24e6, forest_a=verdict, forest_b=verdict, attack=True)
    )
    packets.targets[0].first_packet, packets.targets[0].last_packet = packets.start, packets.end
    packets.targets[0].fingerprint.vectors.add(name="syn-flood", share=1)
    return report


class ServerThread:
    """A FleetServer alone, in this process. A context manager."""

    def __init__(self, store, state_dir, **settings):
        self.store, self.state_dir = store, state_dir
        self.notable_commits = 0
        self._settings = FleetSettings(**{"listen": "127.0.0.1:0", **settings})

    def __enter__(self):
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self.server = FleetServer(self.store, self._settings, self.state_dir, self._count_commit)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._call(self._stack.enter_async_context(self.server))
        except BaseException:
            self.__exit__()
            raise
        self.address = self.server.addresses[0]
        return self

    def __exit__(self, *_):
        self._call(self._stack.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def token(self, name, **options):
        return invite(self.store, self.state_dir, name, [self.address], time.time(), **options)

    def enrol(self, name, state_dir):
        return enrol(self.token(name), state_dir)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def _count_commit(self):
        self.notable_commits += 1


class Collector:
    """A real `floodline serve` on loopback. A context manager. `config` is more TOML, from a table header on."""

    def __init__(self, folder, config="", *, db=None, state_dir=None, fleet=""):
        folder.mkdir(parents=True, exist_ok=True)
        self.state_dir = state_dir or folder / "state"
        self.db = db or str(self.state_dir / "floodline.db")
        self.address, self.web_port = f"127.0.0.1:{free_port()}", free_port()
        self.config, self.log = folder / "collector.toml", folder / "collector.log"
        self.state_dir.mkdir(parents=True, exist_ok=True)
        self.config.write_text(
            f"state_dir = {json.dumps(str(self.state_dir))}\ndb = {json.dumps(self.db)}\n"
            f'[web]\nlisten = "127.0.0.1:{self.web_port}"\n[fleet]\nlisten = "{self.address}"\n{fleet}\n{config}\n'
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Returns when it has told systemd's socket that it is ready."""
        name = f"floodline-test-{os.urandom(8).hex()}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, self.log.open("ab") as log:
            systemd.bind("\0" + name)
            systemd.settimeout(0.1)
            self.process = subprocess.Popen(
                [FLOODLINE, "serve", "--config", self.config],
                stdout=log,
                stderr=log,
                env={**os.environ, "NOTIFY_SOCKET": "@" + name},
            )

            def ready():
                assert self.process.poll() is None, self.log.read_text()
                try:
                    return b"READY=1" in systemd.recv(4096)
                except TimeoutError:
                    return False

            try:
                wait_for(ready, "the collector to start")
            except BaseException:
                self.kill()
                raise
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *arguments):
        """The standard output of a `floodline` command on this collector's store."""
        done = subprocess.run([FLOODLINE, *arguments, "--config", self.config], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def store(self):
        """A context manager."""
        return closing(open_store(self.db, create=False))

    def enrol(self, name, state_dir, addresses=None):
        """Give an agent's state folder an identity. `addresses` are where it will look for collectors."""
        with self.store() as store:
            token = invite(store, self.state_dir, name, [self.address], time.time())
        # In a process of its own: this one's gRPC threads stay in the network namespace where they were started.
        done = subprocess.run(
            [FLOODLINE_AGENT, "enroll", "--state-dir", state_dir], input=token, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        identity = load_identity(state_dir)
        if addresses:
            identity.collectors[:] = addresses
            identity.save(state_dir)
        return identity


def clean_report(report, clock_offset, now, max_age):
    """As the collector does for an upload of this one report."""
    return Cleaner([report], now, max_age).clean(report, clock_offset)

"""Ways to break the link, the disks and the processes of a fleet."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from support.waiting import wait_for


class Reporter:
    """Runs reporter.py, again after each kill, and remembers every report that it spooled. A context manager."""

    def __init__(self, state_dir, period=0.025):
        self.state_dir, self._period = state_dir, period
        self.log, self._ledger = state_dir.with_suffix(".log"), state_dir.with_suffix(".ledger")
        self._starts = 0
        self._process = None
        self._orders = state_dir.with_suffix(".orders")
        self.order()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self.kill()

    def start(self, clock_error=0):
        self._starts += 1
        script = Path(__file__).with_name("reporter.py")
        arguments = self.state_dir, self._starts * 100_000, clock_error, self._period, self._orders
        with self._ledger.open("ab") as ledger, self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=ledger,
                stderr=log,
            )
        self.spool_more(1)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()

    def order(self, floods=(), lost=None):
        """From now on it reports floods on these targets, and these exporters as gone."""
        (draft := self._orders.with_suffix(".draft")).write_text(json.dumps({"floods": floods, "lost": lost}))
        draft.replace(self._orders)

    def floods(self):
        """When each target was first spooled as under attack."""
        return {target: float(made) for _, made, *targets in reversed(self._entries()) for target in targets}

    def _entries(self):
        # The last line may be half written.
        return [line.split() for line in self._ledger.read_text().split("\n")[:-1]]

    def spooled(self):
        """The true time of each report, by its number."""
        return {int(number): float(made) for number, made, *_ in self._entries()}

    def spool_more(self, count):
        wanted = len(self.spooled()) + count
        wait_for(lambda: len(self.spooled()) >= wanted, "the agent to go on spooling")

    def says(self, words):
        wait_for(lambda: words in self.log.read_text(), f"the agent to say {words!r}")

    def wait_for_delivery(self, store):
        """Until a report that is made from now on is stored."""
        since = time.time()
        wait_for(lambda: store.reports.between(since + 0.1, since + 600), "a new report to be stored")

    def finish(self):
        """Returns when all its reports are acknowledged."""
        self._process.communicate(timeout=150)
        assert self._process.returncode == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()

    def finish_and_check(self, store):
        """Each spooled report must be in the store exactly once, at its true time. Returns how many there were."""
        self.finish()
        spooled, stored = self.spooled(), store.reports.between(0, time.time() + 86_400)
        assert not_stored_once(spooled, map(number_of, stored)) == {}
        times = {number_of(heard): heard.report.conditions[0].end + heard.clock_offset for heard in stored}
        assert max(abs(times[number] - made) for number, made in spooled.items()) < 5
        return len(spooled)


def not_stored_once(spooled, stored):
    """The copies of each such report. One that was spooled just before a kill may be stored and not be on the list."""
    copies = Counter(stored)
    return {number: copies[number] for number in {*spooled, *copies} if copies[number] != 1}


def number_of(heard):
    return heard.report.conditions[0].lines


class Link:
    """A TCP relay on loopback that can be cut, or stalled in either direction. A context manager."""

    def __init__(self, destination):
        host, _, port = destination.rpartition(":")
        self._destination = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self._sockets = []
        self._flowing = {"up": threading.Event(), "down": threading.Event()}
        self.resume()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()
        self.resume()

    def cut(self):
        while self._sockets:
            _hang_up(self._sockets.pop())

    def stall(self, *directions):
        for direction in directions:
            self._flowing[direction].clear()

    def resume(self):
        for flowing in self._flowing.values():
            flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                agent, _ = self._listener.accept()
                self.connections += 1
                try:
                    collector = socket.create_connection(self._destination)
                except OSError:
                    agent.close()
                    continue
                self._sockets += [agent, collector]
                for route in ((agent, collector, "up"), (collector, agent, "down")):
                    threading.Thread(target=self._relay, args=route, daemon=True).start()

    def _relay(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(65_536):
                self._flowing[direction].wait()
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


@contextmanager
def small_disk(folder, megabytes=64):
    """A real file system that can be filled. Needs root."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk, period=0.005):
    """Keeps the disk full, taking whatever space is freed."""
    stop, filler = threading.Event(), os.open(disk / "filler", os.O_WRONLY | os.O_CREAT)

    def fill():
        with suppress(OSError):
            while True:
                os.write(filler, bytes(1 << 20))

    def keep_filling():
        while not stop.wait(period):
            fill()

    fill()
    thread = threading.Thread(target=keep_filling)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        os.close(filler)
        (disk / "filler").unlink()


def tear_spool(state_dir, random):
    """End each file with the start of a record and noise, as a power cut in mid-write leaves it."""
    for path in (state_dir / "spool").glob("*-*"):
        content = path.read_bytes()
        path.write_bytes(content + content[44 : 44 + random.randrange(1, 30)] + random.randbytes(random.randrange(99)))

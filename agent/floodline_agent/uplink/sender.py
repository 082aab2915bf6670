"""The agent's end of the link: it spools each report, and a thread delivers them to whichever collector answers."""

import logging
import math
import random
import threading
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from floodline_agent.uplink.identity import Identity, load_identity
from floodline_agent.uplink.outbox import Outbox, Parcel
from floodline_agent.uplink.settings import UplinkSettings
from floodline_agent.uplink.stream import Stream
from floodline_common.backoff import Backoff
from floodline_common.boot import steady_time
from floodline_common.errors import FloodlineError
from floodline_common.text import count_of
from floodline_common.times import format_duration, format_time
from floodline_proto.link import PING_PERIOD
from floodline_proto.v1.report_pb2 import Report, TrafficException
from floodline_proto.v1.uplink_pb2 import Certificate, Receipt, Upload

log = logging.getLogger(__name__)

_RECONNECT = Backoff(0.25, 5.0)
# A report that is acknowledged sooner than this never has to be forced to the disk.
_SYNC_PERIOD = 1.0
# How far the timeout is stretched for a link that is slow and not dead.
_MAX_PATIENCE = 8
# The same for connecting. A restarted collector has a whole fleet's handshakes to get through, and would never finish
# if each agent gave up early and began again.
_MAX_GREETING_PATIENCE = 4


class Uplink:
    """`on_exceptions` is called from the uplink's thread with the whole list, its times on this machine's clock."""

    def __init__(
        self,
        settings: UplinkSettings,
        state_dir: Path,
        on_exceptions: Callable[[list[TrafficException]], None] | None = None,
    ) -> None:
        self._settings, self._state_dir, self._on_exceptions = settings, state_dir, on_exceptions
        self._outbox = Outbox(state_dir / "spool", _spool_bytes(settings))
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="uplink", daemon=True)
        self._problems: dict[str, str] = {}
        self._receipts = 0
        self._patience = 1
        self._synced = 0.0
        # On the collector's clock, and the offset with which they were last passed on.
        self._exceptions: list[TrafficException] | None = None
        self._exceptions_offset = math.inf
        # The address of the collector that is taking reports now.
        self.collector: str | None = None

    @property
    def spooled(self) -> int:
        """Reports that no collector has acknowledged yet."""
        return self._outbox.waiting()

    @property
    def problem(self) -> str:
        """Why no collector is taking reports; empty while one is."""
        return "" if self.collector else "; ".join(list(self._problems.values()))

    def start(self) -> None:
        self._thread.start()

    def reconfigure(self, settings: UplinkSettings) -> None:
        self._settings = settings
        self._outbox.spool.limit = _spool_bytes(settings)
        self._wake.set()

    def send(self, report: Report) -> None:
        """When this returns, the report outlives the process. It never waits for the network."""
        self._outbox.add(report)
        self._wake.set()

    def flush(self, timeout: float = 30) -> bool:
        """Wait until a collector has all that was sent. Returns whether it has."""
        self._outbox.hold_nothing_back()
        self._wake.set()
        return self._outbox.wait_until_empty(timeout)

    def close(self) -> None:
        """What is not acknowledged stays in the spool for the next start."""
        self._closing.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()
        self._outbox.sync()
        self._outbox.spool.close()

    def _run(self) -> None:
        pause, patience = _RECONNECT.first, 1
        while not self._closing.is_set():
            receipts = self._receipts
            self._try_each_collector(patience)
            if self._receipts > receipts:
                pause, patience = _RECONNECT.first, 1
            else:
                pause, patience = _RECONNECT.following(pause), min(2 * patience, _MAX_GREETING_PATIENCE)
            # At random, so that a fleet does not come back all at once.
            until = steady_time() + random.uniform(pause / 2, pause)
            while (left := until - steady_time()) > 0 and not self._closing.wait(min(left, _SYNC_PERIOD)):
                self._sync()
            self._pass_on_exceptions()

    def _try_each_collector(self, patience: int) -> None:
        try:
            addresses = self._addresses(load_identity(self._state_dir))
        except FloodlineError as error:
            self._note("", str(error))
            return
        self._problems.pop("", None)
        for address in addresses:
            if self._closing.is_set():
                return
            try:
                self._converse(address, patience)
            except (FloodlineError, OSError) as error:
                self._note(address, f"collector {address}: {error}")
            except Exception:
                log.exception("the link to collector %s failed", address)
            self.collector = None

    def _addresses(self, identity: Identity) -> list[str]:
        return list(self._settings.collectors) or identity.collectors

    def _converse(self, address: str, patience: int) -> None:
        """One upload at a time, each chosen when the last is answered, so that the present always goes first."""
        identity = load_identity(self._state_dir)
        with closing(Stream(address, identity, self._wake.set)) as stream:
            # Its round trip includes the handshake, so it tells nothing about the clock.
            if not self._exchange(stream, self._outbox.greeting(), self._settings.timeout * patience):
                return
            self.collector = address
            self._problems.clear()
            log.info("connected to collector %s as %s, %s waiting", address, identity.name, self._waiting())
            spoke = steady_time()
            while not self._closing.is_set() and address in self._addresses(identity):
                self._wake.clear()
                self._receive(stream)
                if parcel := self._outbox.next_parcel(even_empty=steady_time() - spoke >= PING_PERIOD):
                    spoke = steady_time()
                    self._deliver(stream, parcel)
                # The clock's offset is known by now. On a flooded link there may be no idle moment to wait for.
                self._pass_on_exceptions()
                if parcel:
                    continue
                if load_identity(self._state_dir).key != identity.key:
                    return
                if self._outbox.held_for > _SYNC_PERIOD:
                    self._sync()
                self._wake.wait(min(self._outbox.held_for or math.inf, _RECONNECT.longest))

    def _deliver(self, stream: Stream, parcel: Parcel) -> None:
        sent, timeout = steady_time(), self._settings.timeout
        try:
            answer = self._exchange(stream, parcel.upload, timeout * self._patience)
        except TimeoutError:
            self._patience = min(2 * self._patience, _MAX_PATIENCE)
            raise
        if answer:
            receipt, returned = answer
            self._outbox.settle(parcel, receipt, sent, returned)
            self._receipts += 1
            if parcel.batch and returned - sent < timeout:
                self._patience = 1

    def _exchange(self, stream: Stream, upload: Upload, timeout: float) -> tuple[Receipt, float] | None:
        """The receipt and when it came, or None if the uplink is closed first."""
        sent = steady_time()
        stream.send(upload)
        while not self._closing.is_set():
            self._wake.clear()
            if answer := self._receive(stream):
                return answer
            if steady_time() - sent > timeout:
                raise TimeoutError(f"no answer in {format_duration(timeout)}: check the route and firewalls to it")
            if steady_time() - sent > _SYNC_PERIOD or self.spooled > len(upload.reports):
                self._sync()
            self._wake.wait(_SYNC_PERIOD / 4)
        return None

    def _receive(self, stream: Stream) -> tuple[Receipt, float] | None:
        for notice, returned in stream.received():
            if notice.HasField("receipt"):
                return notice.receipt, returned
            if notice.HasField("exceptions"):
                self._exceptions, self._exceptions_offset = list(notice.exceptions.exceptions), math.inf
            elif notice.HasField("renewal"):
                self._keep(stream.identity, notice.renewal)
        return None

    def _pass_on_exceptions(self) -> None:
        """When they are new, and again when this machine's clock has been set."""
        offset = self._outbox.clock_offset
        if self._exceptions is None or offset is None or abs(offset - self._exceptions_offset) < 1:
            return
        exceptions, self._exceptions_offset = deepcopy(self._exceptions), offset
        for exception in exceptions:
            exception.expires -= offset
        if self._on_exceptions:
            self._on_exceptions(exceptions)

    def _keep(self, identity: Identity, renewal: Certificate) -> None:
        try:
            # The host may have been enrolled anew since this stream began.
            if load_identity(self._state_dir).key == identity.key:
                replace(identity, certificate=renewal.pem, expires=renewal.expires).save(self._state_dir)
                log.info("certificate renewed until %s", format_time(renewal.expires))
        except OSError as error:
            log.warning("%s: %s; the renewed certificate was not saved", self._state_dir, error.strerror)

    def _sync(self) -> None:
        if steady_time() - self._synced >= _SYNC_PERIOD:
            self._synced = steady_time()
            self._outbox.sync()

    def _note(self, address: str, problem: str) -> None:
        if self._problems.get(address) != problem:
            self._problems[address] = problem
            log.warning("%s (%s in the spool)", problem, self._waiting())

    def _waiting(self) -> str:
        return count_of(self.spooled, "report")


def _spool_bytes(settings: UplinkSettings) -> int:
    return int(settings.spool_megabytes * 1_000_000)

"""The gRPC service that agents enrol with and stream to."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import grpc

from floodline_collector.fleet import enrolment
from floodline_collector.fleet.authority import Authority, Holder
from floodline_collector.fleet.ingest import Ingest
from floodline_collector.fleet.listening import advertised, bind
from floodline_collector.fleet.session import Dismissal, Fleet, Session
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.throttle import Throttle
from floodline_collector.store import Store
from floodline_collector.store.agents import COLLECTOR_TIMEOUT, Collector
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.store.exceptions import VectorException
from floodline_common.errors import FloodlineError
from floodline_common.times import HOUR, format_duration
from floodline_proto.v1.report_pb2 import TrafficException
from floodline_proto.v1.uplink_pb2 import Certificate, EnrollRequest, ProbeRequest, Timing, TrafficExceptions
from floodline_proto.v1.uplink_pb2_grpc import UplinkServicer, add_UplinkServicer_to_server

log = logging.getLogger(__name__)

# How soon a revocation or an exception reaches the streams of every collector.
_POLL_PERIOD = 1.0
_MAX_STREAMS_PER_AGENT = 4
# A call is charged as this many reports.
_CALL_COST = 20
# Longer than SQLite waits for a lock, which has an error of its own.
_HANGS_AFTER = 12


class FleetServer(UplinkServicer):
    """An async context manager. `on_stored` is called in the event loop once a notable report is committed."""

    def __init__(self, store: Store, settings: FleetSettings, state_dir: Path, on_stored: Callable[[], None]) -> None:
        self._store = store
        self._authority = Authority.open(state_dir)
        ingest = Ingest(store, on_stored)
        self._fleet = Fleet(
            secrets.token_hex(8), settings, ingest, self._renew, lambda: self.problem, lambda: self.connected
        )
        self.votes, self.refusals = self._fleet.votes, ingest.refusals
        # The enrolments that were good when the store last answered.
        self._admitted: set[str] = set()
        self._poll_problem = ""
        self._polling_since: float | None = None
        self._sessions: dict[str, list[Session]] = {}
        self._throttles: dict[str, Throttle] = defaultdict(Throttle)
        self._departures: list[tuple[str, float]] = []
        self._polled, self._signed_in = time.time(), 0.0

    @property
    def connected(self) -> int:
        """Agents with a stream to this collector."""
        return len(self._sessions)

    @property
    def problem(self) -> str:
        """Why the store cannot take reports; empty while it can. The poll finds out even when no agent sends any."""
        now, ingest, database = time.monotonic(), self._fleet.ingest, self._store.database
        waited = now - min(ingest.writing_since or now, self._polling_since or now)
        if waited > _HANGS_AFTER:
            return f"{database.name} has not answered for {format_duration(waited)}"
        return database.damage or ingest.problem or self._poll_problem

    def authority_problem(self) -> str:
        """It is held in memory, so its loss would otherwise show only at the next start."""
        with suppress(OSError, FloodlineError):
            if Authority(self._authority.path).fingerprint == self._authority.fingerprint:
                return ""
        return f"{self._authority.path} is gone or changed, so no agent could connect after a restart: restore it"

    def reconfigure(self, settings: FleetSettings) -> None:
        """All but the addresses take effect at once."""
        self._fleet.settings = settings

    async def __aenter__(self) -> Self:
        self._server, self.port = bind(self._fleet.settings.listen, self._authority)
        self.addresses = advertised(self._fleet.settings, self.port)
        await asyncio.to_thread(self._check_authority)
        await self._poll()
        add_UplinkServicer_to_server(self, self._server)
        await self._server.start()
        self._tasks = [asyncio.create_task(self._fleet.ingest.run()), asyncio.create_task(self._keep_polling())]
        return self

    async def __aexit__(self, *_: object) -> None:
        for sessions in self._sessions.values():
            for session in sessions:
                session.dismiss(Dismissal("it is stopping"))
        await self._server.stop(grace=1)
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        with suppress(StoreUnavailable):
            await asyncio.to_thread(self._store.agents.sign_out, self._fleet.collector, time.time())

    async def Enroll(self, request: EnrollRequest, context: Any) -> Certificate:
        async with self._call(context) as holder:
            lifetime = self._fleet.settings.certificate_lifetime
            certificate = await asyncio.to_thread(
                enrolment.accept, self._store, self._authority, holder, request, time.time(), lifetime
            )
        # The next poll signs in, and so learns of it.
        self._signed_in = 0.0
        log.info("agent %s enrolled", certificate.name)
        return certificate

    async def Probe(self, request: ProbeRequest, context: Any) -> Timing:
        received = time.time()
        async with self._call(context) as holder:
            await asyncio.to_thread(enrolment.admit, self._store, holder)
        return Timing(received=received, answered=time.time())

    async def Stream(self, request_iterator: Any, context: Any) -> None:  # type: ignore[override]
        async with self._call(context) as holder:
            # Without the store a known agent is still heard, so that the alert about that can name its votes.
            if not (self.problem and holder.role == "agent" and holder.id in self._admitted):
                await asyncio.to_thread(enrolment.admit, self._store, holder)
                self._admitted.add(holder.id)
            session = Session(self._fleet, holder, self._throttles[holder.id], context)
            sessions = self._sessions.setdefault(holder.name, [])
            sessions.append(session)
            for oldest in sessions[:-_MAX_STREAMS_PER_AGENT]:
                oldest.dismiss(Dismissal(f"too many machines use the identity of {holder.name}: enrol each one"))
            try:
                await session.run()
            finally:
                sessions.remove(session)
                if not sessions:
                    del self._sessions[holder.name]
                    self._departures.append((holder.name, time.time()))

    @asynccontextmanager
    async def _call(self, context: Any) -> AsyncIterator[Holder]:
        """Who is calling; and what goes wrong reaches them as a status with its cause."""
        holder = Holder.of(context.auth_context()["x509_pem_cert"][0])
        throttle = self._throttles[holder.id]
        # Refused and not queued, so that calls cannot pile up. An invitation is shared by the hosts that it is for.
        if throttle.debt(time.monotonic()):
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{holder.name} is sending too fast: try again")
        throttle.delay(self._fleet.settings, time.monotonic(), _CALL_COST if holder.role == "agent" else 1, 0, 0, ())
        try:
            yield holder
        except enrolment.Refusal as refusal:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, str(refusal))
        except Dismissal as dismissal:
            await context.abort(grpc.StatusCode.ABORTED, str(dismissal))
        except StoreUnavailable as error:
            await context.abort(grpc.StatusCode.ABORTED, f"it cannot store anything at present: {error}")
        except grpc.aio.BaseError:
            await context.abort(grpc.StatusCode.ABORTED, "the stream broke")

    async def _renew(self, holder: Holder) -> Certificate:
        expires = time.time() + self._fleet.settings.certificate_lifetime
        return await asyncio.to_thread(enrolment.renew, self._store, self._authority, holder, expires)

    def _check_authority(self) -> None:
        enrolment.require_shared_authority(self._store, self._authority, time.time())
        earlier = self._store.agents.collectors()
        if earlier and earlier[0].authority != self._authority.fingerprint:
            log.warning(
                "%s is not the certificate authority that this store was last served with: restore that file,"
                " or enrol its agents again",
                self._authority.path,
            )

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_POLL_PERIOD)
            self._polling_since = time.monotonic()
            try:
                await self._poll()
            except Exception as error:
                if not isinstance(error, StoreUnavailable) and not self._poll_problem:
                    log.exception("could not read revocations and exceptions")
                self._poll_problem = str(error) or repr(error)
            self._polling_since = None

    async def _poll(self) -> None:
        departures = list(self._departures)
        revoked, exceptions = await asyncio.to_thread(self._consult_store, departures, time.time())
        del self._departures[: len(departures)]
        self._admitted -= revoked
        changed = exceptions != self._fleet.exceptions
        if changed:
            self._fleet.exceptions = exceptions
        if not (changed or revoked):
            return
        for name, sessions in self._sessions.items():
            for session in sessions:
                if session.holder.id in revoked:
                    session.dismiss(enrolment.Refusal(f"the certificate of {name} was revoked"))
                elif changed:
                    session.announce_exceptions()

    def _consult_store(self, departures: list[tuple[str, float]], now: float) -> tuple[set[str], TrafficExceptions]:
        # The margin allows for the clock of the machine that revoked.
        revoked = self._store.agents.revoked_since(self._polled - HOUR)
        exceptions = TrafficExceptions(exceptions=map(_exception, self._store.exceptions.active(now)))
        try:
            if abs(now - self._signed_in) > COLLECTOR_TIMEOUT / 4:
                self._admitted = self._store.agents.in_good_standing()
                me = Collector(self._fleet.collector, self.addresses, self._authority.fingerprint, now)
                self._store.agents.sign_in(me)
                self._signed_in = now
            if departures:
                self._store.agents.record_departures(self._fleet.collector, departures)
            self._poll_problem = ""
        # A full disk must not keep a revocation from taking effect.
        except StoreUnavailable as error:
            self._poll_problem, self._signed_in = str(error), 0.0
        self._polled = now
        return revoked, exceptions


def _exception(held: VectorException) -> TrafficException:
    return TrafficException(
        outbound=held.outbound,
        target=held.target,
        vector=held.vector,
        expires=held.expires,
        max_packets_per_second=held.max_packets_per_second,
        max_bits_per_second=held.max_bits_per_second,
    )

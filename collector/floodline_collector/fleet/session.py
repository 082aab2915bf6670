"""One agent's stream."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from floodline_collector.fleet.authority import Holder
from floodline_collector.fleet.ingest import Ingest, Urgency
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.throttle import Throttle
from floodline_collector.fleet.validation import MAX_CLOCK_OFFSET, Cleaner, Unusable, clean_health
from floodline_collector.fleet.votes import AttackVotes
from floodline_collector.store.agents import Contact
from floodline_collector.store.reports import Delivery
from floodline_common.errors import FloodlineError
from floodline_proto.link import MAX_SILENCE, MAX_UPLOAD_REPORTS, to_ranges
from floodline_proto.reports import is_suspect
from floodline_proto.v1.uplink_pb2 import Certificate, Notice, Receipt, Timing, TrafficExceptions, Upload

_EPOCH = re.compile(r"[0-9a-f]{1,32}")
# All agents end a count of traffic with the minute. Sent then, those of a large fleet would hold up an attack's report.
_COUNTS_PER_SECOND = 100


class Dismissal(FloodlineError):
    """The collector ends a stream, for the reason given."""


@dataclass
class Fleet:
    """What all streams share."""

    collector: str
    settings: FleetSettings
    ingest: Ingest
    renew: Callable[[Holder], Awaitable[Certificate]]
    # Why nothing can be stored; empty while it can.
    problem: Callable[[], str]
    # How many agents are connected.
    size: Callable[[], int]
    votes: AttackVotes = field(default_factory=AttackVotes)
    exceptions: TrafficExceptions = field(default_factory=TrafficExceptions)


class Session:
    def __init__(
        self, fleet: Fleet, holder: Holder, throttle: Throttle, context: "grpc.aio.ServicerContext[Upload, Notice]"
    ) -> None:
        self.holder = holder
        # None until the agent has said which epoch it is in.
        self._opening: Contact | None = None
        self._fleet, self._throttle, self._context = fleet, throttle, context
        self._verdicts: set[tuple[str, bool]] = set()
        self._writing = asyncio.Lock()
        self._news = asyncio.Event()
        self._dismissed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        # Left to go with the first notice, the headers may be cut short. gRPC then sends no status, ever.
        await self._context.send_initial_metadata(())
        tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._announce()), self._dismissed]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        if errors := [error for task in done if not task.cancelled() and (error := task.exception())]:
            raise errors[0]

    def dismiss(self, cause: FloodlineError) -> None:
        if not self._dismissed.done():
            self._dismissed.set_exception(cause)

    def announce_exceptions(self) -> None:
        self._news.set()

    async def _listen(self) -> None:
        while True:
            # Before reading too, or an agent could spend the collector's time by reconnecting.
            if debt := self._throttle.debt(time.monotonic()):
                await asyncio.sleep(debt)
            try:
                async with asyncio.timeout(MAX_SILENCE):
                    upload = await self._context.read()
            except TimeoutError:
                raise Dismissal("this agent was silent for too long") from None
            except DecodeError:
                raise Dismissal("an upload could not be decoded") from None
            if not isinstance(upload, Upload):
                return
            receipt = await self._take(upload, time.time())
            async with self._writing:
                receipt.timing.answered = time.time()
                await self._context.write(Notice(receipt=receipt))

    async def _take(self, upload: Upload, now: float) -> Receipt:
        if not _EPOCH.fullmatch(upload.epoch) or len(upload.reports) > MAX_UPLOAD_REPORTS:
            raise Dismissal(f"an upload needs an epoch, and at most {MAX_UPLOAD_REPORTS} reports")
        if not upload.reports and not upload.HasField("health") and self._fleet.problem():
            # This acknowledges nothing. An agent sends no report until it is answered, and its votes must be heard.
            return Receipt(epoch=upload.epoch, timing=Timing(received=now))
        settings, size, began = self._fleet.settings, upload.ByteSize(), time.thread_time()
        timed = [(one.report, one.clock_offset) for one in upload.reports[:]]
        cleaner = Cleaner([report for report, _ in timed], now, settings.max_report_age)
        deliveries, refused, faults, name, epoch = [], [], [], self.holder.name, upload.epoch
        for report, offset in timed:
            try:
                faults += cleaner.clean(report, offset)[:1]
                deliveries.append(Delivery(name, epoch, offset, report, cleaner.has_suspects))
            except Unusable as fault:
                faults.append(str(fault))
                refused.append(report.sequence)
        contact = self._contact(upload, now, faults)
        urgency, verdicts = Urgency.QUIET, _verdicts_in(deliveries) if cleaner.has_suspects else set()
        if targets := {target for target, _ in verdicts}:
            urgency, self._verdicts = Urgency.SUSPECT if verdicts <= self._verdicts else Urgency.NEWS, verdicts
            self._fleet.votes.note(deliveries)
        cpu_time = time.thread_time() - began
        if delay := self._throttle.delay(settings, time.monotonic(), len(upload.reports), size, cpu_time, targets):
            await asyncio.sleep(delay)
        await self._fleet.ingest.store(contact, deliveries, urgency)
        receipt = Receipt(
            epoch=upload.epoch,
            stored=to_ranges(delivery.report.sequence for delivery in deliveries),
            refused=to_ranges(refused),
            fault=contact.fault or "",
            count_spread=self._fleet.size() / _COUNTS_PER_SECOND,
        )
        receipt.timing.received = now
        return receipt

    def _contact(self, upload: Upload, now: float, faults: list[str]) -> Contact:
        opens = self._opening is None
        if self._opening is None:
            address = unquote(self._context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
            self._opening = Contact(self.holder.name, upload.epoch, address, self._fleet.collector, now, opens)
        health = None
        if upload.HasField("health"):
            faults += clean_health(upload.health)[:1]
            health = upload.health.SerializeToString()
        measured = upload.HasField("clock_offset") and abs(upload.clock_offset) < MAX_CLOCK_OFFSET
        return replace(
            self._opening,
            time=now,
            opens_stream=opens,
            clock_offset=upload.clock_offset if measured else None,
            health=health,
            faulty_reports=len(faults),
            fault=faults[-1] if faults else None,
        )

    async def _announce(self) -> None:
        """Tell the agent of new exceptions, and renew its certificate when half its life is gone."""
        announced, expires = None, self.holder.expires
        while True:
            self._news.clear()
            if announced is not self._fleet.exceptions:
                announced = self._fleet.exceptions
                await self._write(Notice(exceptions=announced))
            half_life = self._fleet.settings.certificate_lifetime / 2
            if expires - time.time() < half_life:
                renewal = await self._fleet.renew(self.holder)
                await self._write(Notice(renewal=renewal))
                expires = renewal.expires
            with suppress(TimeoutError):
                async with asyncio.timeout(max(expires - half_life - time.time(), 0.1)):
                    await self._news.wait()

    async def _write(self, notice: Notice) -> None:
        async with self._writing:
            await self._context.write(notice)


def _verdicts_in(deliveries: list[Delivery]) -> set[tuple[str, bool]]:
    """Each suspect target, and whether it is called an attack."""
    windows = (window for one in deliveries for packets in one.report.packets[:] for window in packets.targets[:])
    return {(window.target, window.attack) for window in windows if is_suspect(window)}

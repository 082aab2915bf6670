"""What waits to be sent. The agent's loop fills it and the uplink's thread empties it."""

import logging
import random
import threading
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from floodline_agent.uplink.clock import Offset, WallClock, boot_time, guess_offset, measure
from floodline_agent.uplink.segment import Record
from floodline_agent.uplink.spool import Batch, Spool
from floodline_common.boot import boot_id, steady_time
from floodline_common.durable import sync_to_disk
from floodline_common.text import printable
from floodline_proto.link import MAX_REPORT_BYTES, MAX_UPLOAD_REPORTS, in_ranges
from floodline_proto.reports import evidence_lists, is_notable, time_span
from floodline_proto.v1.report_pb2 import Health, Report
from floodline_proto.v1.uplink_pb2 import Receipt, Upload

log = logging.getLogger(__name__)

# Small enough to cross a flooded link in time, and to keep the present from waiting long behind the backlog.
_BATCH_BYTES = 64 * 1024


@dataclass(frozen=True)
class Parcel:
    upload: Upload
    batch: Batch | None = None
    health: Health | None = None


class Outbox:
    def __init__(self, folder: Path, limit: int) -> None:
        self._changed = threading.Condition()
        self._boot_id = boot_id()
        self.spool = Spool(folder, limit, self._boot_id)
        self._sequence = 0
        self._started, self._wall_clock = steady_time(), WallClock()
        self._offset: Offset | None = None
        # For reports that were made with no offset known, by their epoch and their clock's boot time.
        self._late_offsets: dict[tuple[str, int], float] = {}
        self._health: Health | None = None
        self._health_is_news = False
        # The last health that was sent told of a backlog, so its end is news too.
        self._had_backlog = False
        self._last_fault = ""
        # While only counts of traffic wait, the steady time until which they do, and how long the collector lets them.
        self._held_until = self._count_spread = 0.0

    @property
    def clock_offset(self) -> float | None:
        """As of now, even if the clock has been set since it was measured. None until it has been."""
        return self._offset.carried_to(boot_time()) if self._offset else None

    @property
    def held_for(self) -> float:
        """For how many more seconds what waits is held back."""
        return max(self._held_until - steady_time(), 0)

    def waiting(self) -> int:
        with self._changed:
            return len(self.spool)

    def add(self, report: Report) -> None:
        with self._changed:
            if report.HasField("health"):
                self._health, self._health_is_news = deepcopy(report.health), True
            if (span := time_span(report)) is None:
                return
            if len(evidence_lists(report)) > 1 or not report.traffic:
                self._held_until = 0
            elif not len(self.spool):
                self._held_until = steady_time() + random.uniform(0, self._count_spread)
            self._sequence += 1
            evidence = deepcopy(report)
            evidence.ClearField("health")
            evidence.sequence = self._sequence
            if not _shrink(evidence):
                log.warning("dropped a report of %d bytes, which no collector would take", evidence.ByteSize())
                self.spool.dropped += 1
                return
            booted = self._wall_clock.boot_time_behind(span[1] + report.delay)
            offset = self._offset.seconds if self._offset and self._offset.holds_at(booted) else None
            self.spool.add(Record(self._sequence, offset, booted, evidence.SerializeToString()), is_notable(report))

    def greeting(self) -> Upload:
        """A stream's first upload."""
        with self._changed:
            self._health_is_news = self._health is not None
        return Upload(epoch=self.spool.epoch)

    def next_parcel(self, *, even_empty: bool) -> Parcel | None:
        with self._changed:
            upload = Upload(epoch=self.spool.epoch)
            if not (self._offset and self._offset.holds_at(boot_time())):
                return Parcel(upload)
            if self.held_for and not (self._health_is_news or even_empty):
                return None
            upload.clock_offset, self._held_until = self._offset.seconds, 0
            if batch := self.spool.newest(MAX_UPLOAD_REPORTS, _BATCH_BYTES):
                upload.epoch = batch.epoch
                for record in batch.records:
                    offset = record.clock_offset
                    if offset is None:
                        offset = self._late_offset(batch, record, self._offset)
                    upload.reports.add(clock_offset=offset).report.ParseFromString(record.report)
            health = self._health if self._health_is_news else None
            if health is not None:
                upload.health.CopyFrom(health)
                upload.health.spooled_reports = len(self.spool) - len(upload.reports)
                upload.health.dropped_reports = self.spool.dropped
            return Parcel(upload, batch, health) if batch or health is not None or even_empty else None

    def settle(self, parcel: Parcel, receipt: Receipt, sent: float, returned: float) -> None:
        """Take in the collector's answer. The round trip's ends are in steady time."""
        with self._changed:
            self._offset = measure(self._offset, sent, receipt.timing, returned, boot_time())
            self._count_spread = receipt.count_spread
            if parcel.health is self._health:
                self._health_is_news = False
            if parcel.batch and receipt.epoch == parcel.batch.epoch:
                sequences = [record.sequence for record in parcel.batch.records]
                refused = [sequence for sequence in sequences if in_ranges(sequence, receipt.refused)]
                stored = [sequence for sequence in sequences if in_ranges(sequence, receipt.stored)]
                self.spool.acknowledge(parcel.batch, stored + refused)
                self.spool.dropped += len(refused)
            if parcel.health is not None:
                self._had_backlog = parcel.upload.health.spooled_reports > 0
            if self._had_backlog and not len(self.spool):
                self._health_is_news = True
            self._changed.notify_all()
        if receipt.fault and receipt.fault != self._last_fault:
            self._last_fault = receipt.fault
            log.warning("the collector did not take all of a report: %s", printable(receipt.fault))

    def hold_nothing_back(self) -> None:
        with self._changed:
            self._held_until = 0

    def wait_until_empty(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not (len(self.spool) or self._health_is_news), timeout)

    def sync(self) -> None:
        with self._changed:
            paths = self.spool.take_unsynced()
        for path in paths:
            with suppress(OSError):
                sync_to_disk(path)

    def _late_offset(self, batch: Batch, record: Record, present: Offset) -> float:
        """It is worked out once, so that two collectors which both get a report store it under one key."""
        key = batch.epoch, round(record.boot_time)
        if key not in self._late_offsets:
            self._late_offsets[key] = self._offset_in_boot(batch, present).carried_to(record.boot_time)
        return self._late_offsets[key]

    def _offset_in_boot(self, batch: Batch, present: Offset) -> Offset:
        if batch.epoch == self.spool.epoch or batch.boot_id == self._boot_id:
            return present
        last = self.spool.last_of_boot(batch)
        if last.clock_offset is not None:
            return Offset(last.clock_offset, last.boot_time)
        _, last_stamp = time_span(Report.FromString(last.report)) or (0, 0)
        started = present.boot_time + self._started + present.seconds
        return Offset(guess_offset(last_stamp, present.seconds, started), last.boot_time)


def _shrink(report: Report) -> bool:
    """Give up the extras of a report that is too large. Returns whether it fits."""
    if report.ByteSize() > MAX_REPORT_BYTES:
        for packets in report.packets:
            for window in packets.targets:
                window.ClearField("capture")
                window.ClearField("features")
    return report.ByteSize() <= MAX_REPORT_BYTES

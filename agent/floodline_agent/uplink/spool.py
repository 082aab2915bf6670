"""Reports on disk until a collector has them.

Quiet and notable reports go to separate files, so that making room is deleting the oldest quiet file. A file goes
when all of it is acknowledged. Acknowledgements are not written down: a report that is sent again is stored once.
"""

import errno
import fcntl
import logging
import os
import re
from bisect import insort
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from floodline_agent.uplink.segment import (
    OtherVersion,
    Record,
    decode_boot_id,
    decode_records,
    encode_header,
    encode_record,
)
from floodline_common.errors import FloodlineError
from floodline_common.text import count_of

log = logging.getLogger(__name__)

_SEGMENT_BYTES = 256 * 1024
# What is held in memory while the disk is full.
_UNSAVED_BYTES = 4 * 1024 * 1024
_NAME = re.compile(r"(?P<run>\d+)-(?P<epoch>[0-9a-f]{10})-(?P<first>\d+)\.(?P<sort>quiet|notable)")


@dataclass(eq=False)
class _Segment:
    path: Path
    run: int
    epoch: str
    notable: bool
    boot_id: str
    size: int = 0
    # The sequence numbers that are not acknowledged: how many, the highest, and those that are.
    waiting: int = 0
    newest: int = 0
    acknowledged: set[int] = field(default_factory=set)
    # The whole file, where the disk would not take it.
    unsaved: bytes = b""


@dataclass(frozen=True)
class Batch:
    epoch: str
    boot_id: str
    records: list[Record]
    segments: dict[int, _Segment]


class Spool:
    """Not safe for threads: its owner holds a lock."""

    def __init__(self, folder: Path, limit: int, boot_id: str) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = (folder / "lock").open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise FloodlineError(f"{folder.parent} is in use by another running agent") from None
        self.epoch = os.urandom(5).hex()
        self.limit = limit
        self.dropped = 0
        self._folder, self._boot_id = folder, boot_id
        self._last_records: dict[str, tuple[tuple[bool, int, int], Record]] = {}
        # Ordered by their newest waiting report.
        self._segments = sorted(filter(None, map(self._recover, folder.iterdir())), key=_age)
        self._run = 1 + max((segment.run for segment in self._segments), default=0)
        self._open: dict[bool, _Segment] = {}
        self._unsynced: set[Path] = set()
        self._caught_up = False
        self._complaints: set[str] = set()

    def __len__(self) -> int:
        return sum(segment.waiting for segment in self._segments)

    def add(self, record: Record, notable: bool) -> None:
        content = encode_record(record)
        segment = self._open.get(notable)
        if segment and segment.size < min(_SEGMENT_BYTES, self.limit // 16) and self._extend(segment, content):
            self._segments.remove(segment)
        else:
            name = f"{self._run}-{self.epoch}-{record.sequence}.{'notable' if notable else 'quiet'}"
            content = encode_header(self._boot_id) + content
            segment = _Segment(self._folder / name, self._run, self.epoch, notable, self._boot_id, unsaved=content)
            self._open[notable] = segment
            self._save(segment)
        self._segments.append(segment)
        segment.size += len(content)
        segment.waiting += 1
        segment.newest = record.sequence
        self._make_room()

    def newest(self, max_reports: int, max_bytes: int) -> Batch | None:
        """The latest reports that are not acknowledged, all of one epoch, oldest first."""
        # Once this run's reports have caught up, earlier runs get every other turn. Otherwise a slow link, with a
        # new report waiting after each round trip, would never get to them.
        earlier = [segment for segment in self._segments if segment.epoch != self.epoch]
        batch = self._newest_of(earlier, max_reports, max_bytes) if self._caught_up else None
        batch = batch or self._newest_of(self._segments, max_reports, max_bytes)
        own = len(self) - sum(segment.waiting for segment in earlier)
        self._caught_up = batch is not None and batch.epoch == self.epoch and len(batch.records) == own
        return batch

    def _newest_of(self, segments: list[_Segment], max_reports: int, max_bytes: int) -> Batch | None:
        found: list[tuple[Record, _Segment]] = []
        for segment in segments[::-1]:
            full = len(found) == max_reports and found[-1][0].sequence > segment.newest
            if full or (found and found[0][1].epoch != segment.epoch):
                break
            found += ((record, segment) for record in self._waiting_in(segment))
            found = sorted(found, key=lambda pair: -pair[0].sequence)[:max_reports]
        while len(found) > 1 and sum(len(record.report) for record, _ in found) > max_bytes:
            found.pop()
        if not found:
            return None
        records = [record for record, _ in reversed(found)]
        return Batch(found[0][1].epoch, found[0][1].boot_id, records, {r.sequence: segment for r, segment in found})

    def last_of_boot(self, batch: Batch) -> Record:
        """For a batch of an earlier run: its boot's last record with a measured offset, or else the last of all."""
        return self._last_records[batch.boot_id or batch.epoch][1]

    def acknowledge(self, batch: Batch, sequences: Iterable[int]) -> None:
        for sequence in sequences:
            segment = batch.segments[sequence]
            if segment.waiting and sequence not in segment.acknowledged:
                segment.acknowledged.add(sequence)
                segment.waiting -= 1
                if not segment.waiting:
                    self._delete(segment)

    def take_unsynced(self) -> list[Path]:
        """What a power cut could still undo. The caller syncs it, without holding up `add`."""
        self._save_unsaved()
        paths, self._unsynced = list(self._unsynced), set()
        return [*paths, self._folder] if paths else []

    def close(self) -> None:
        self._lock.close()

    def _recover(self, path: Path) -> _Segment | None:
        if not (name := _NAME.fullmatch(path.name)):
            return None
        try:
            content = path.read_bytes()
            records = list(decode_records(content))
        except (OSError, OtherVersion) as error:
            log.warning("%s is left alone: %s", path, getattr(error, "strerror", error))
            return None
        sequences = {record.sequence for record in records if record}
        if damaged := sum(record is None for record in records):
            log.warning("%s is torn; it still holds %s", path, count_of(len(sequences), "whole report"))
            self.dropped += damaged
        if not sequences:
            path.unlink()
            return None
        run, epoch, boot_id = int(name["run"]), name["epoch"], decode_boot_id(content)
        ranked = [((one.clock_offset is not None, run, one.sequence), one) for one in records if one]
        known = self._last_records.get(boot_id or epoch, ranked[0])
        self._last_records[boot_id or epoch] = max(known, *ranked, key=lambda pair: pair[0])
        origin = run, epoch, name["sort"] == "notable", boot_id
        return _Segment(path, *origin, size=len(content), waiting=len(sequences), newest=max(sequences))

    def _read(self, segment: _Segment) -> bytes:
        """A file that cannot be read counts as lost, or it would hold up every report for ever."""
        try:
            return segment.unsaved or segment.path.read_bytes()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return b""

    def _waiting_in(self, segment: _Segment) -> list[Record]:
        found = decode_records(self._read(segment))
        records = {r.sequence: r for r in found if r and r.sequence not in segment.acknowledged}
        # The file may have been damaged or removed since it was written.
        self.dropped += max(0, segment.waiting - len(records))
        if records:
            self._segments.remove(segment)
            segment.waiting, segment.newest = len(records), max(records)
            insort(self._segments, segment, key=_age)
        else:
            self._delete(segment)
        return list(records.values())

    def _extend(self, segment: _Segment, content: bytes) -> bool:
        if segment.unsaved:
            segment.unsaved += content
            return True
        try:
            with segment.path.open("r+b") as file:
                file.seek(segment.size)
                file.write(content)
        except OSError:
            return False
        self._unsynced.add(segment.path)
        return True

    def _save(self, segment: _Segment) -> bool:
        try:
            segment.path.write_bytes(segment.unsaved)
        except OSError as error:
            self._complain(f"{self._folder}: {error.strerror}; holding reports in memory")
            return False
        segment.unsaved = b""
        self._unsynced.add(segment.path)
        return True

    def _save_unsaved(self) -> None:
        for segment in sorted((s for s in self._segments if s.unsaved), key=lambda s: not s.notable):
            if not self._save(segment):
                return

    def _make_room(self) -> None:
        while (
            sum(segment.size for segment in self._segments) > self.limit
            or sum(segment.size for segment in self._segments if segment.unsaved) > _UNSAVED_BYTES
        ):
            # The newest quiet file stays: it holds the present, which says that an attack is over.
            quiet = (s for s in self._segments if not s.notable and s is not self._open.get(False))
            victim = next(quiet, None) or next((s for s in self._segments if s.notable), self._segments[0])
            self._complain("the spool is full: dropping the oldest reports, quiet ones first")
            self.dropped += victim.waiting
            self._delete(victim)
            self._save_unsaved()

    def _delete(self, segment: _Segment) -> None:
        segment.waiting = 0
        self._segments.remove(segment)
        self._unsynced.discard(segment.path)
        if self._open.get(segment.notable) is segment:
            del self._open[segment.notable]
        if not (self._segments or segment.unsaved):
            self._complaints.clear()
        with suppress(OSError):
            segment.path.unlink()

    def _complain(self, message: str) -> None:
        if message not in self._complaints:
            log.warning(message)
            self._complaints.add(message)


def _age(segment: _Segment) -> tuple[int, str, int]:
    return segment.run, segment.epoch, segment.newest

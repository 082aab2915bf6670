"""The packets of the watched interfaces, each counted once and weighted for sampling and loss."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_network

import numpy as np

from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.packets.decode.batch import USUAL_MTU
from floodline_agent.packets.decode.ip import FAULTS, USABLE
from floodline_agent.packets.live import interfaces
from floodline_agent.packets.live.capacity import Capacity
from floodline_agent.packets.live.forwarded import Forwarded
from floodline_agent.packets.live.links import Address, Link, LinkEvents, read_links
from floodline_agent.packets.live.ring import SLOT_BYTES, Ring
from floodline_agent.packets.live.sampling import Sampler
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.packets.live.slots import BATCH_ROWS, Batch, SlotDecoder
from floodline_common.errors import FloodlineError
from floodline_proto.v1.report_pb2 import SourceHealth

RATE_PERIOD = 5.0
_SURVEY_SHARE = 0.01

log = logging.getLogger(__name__)


@dataclass
class _Counts:
    packets: float = 0
    packets_per_second: float = 0
    last_packet: float = 0
    skipped: Counter[str] = field(default_factory=Counter)


class LiveCapture:
    def __init__(self, settings: CaptureSettings, protected: NetworkSet | None = None) -> None:
        self._settings, self._protected = settings, protected
        self.sampler = Sampler(settings.cpu_budget, settings.sampling)
        self._forwarded = Forwarded(protected)
        slots = (settings.ring_size << 20) // SLOT_BYTES
        self._batch_rows = min(BATCH_ROWS, slots // 2)
        self._slots = slots
        self._ring: Ring | None = None
        self._counts: dict[str, _Counts] = {}
        self._counted_since = time.monotonic()
        self._dropped = 0
        # Reads that found the ring overflowed, and packets that came wrapped; both since the start.
        self.overflows = self.wrapped = 0
        # The N before the last change, and the times between which the kernel took the new one.
        self._change: tuple[int, float, float] | None = None
        self._ring_problem = ""
        self._next_survey = 0.0
        self._capacity = Capacity()
        self._own = NetworkSet()
        self.watched: list[Link] = []
        self.mirrors: list[Link] = []
        self.missing: list[str] = []
        self.own_addresses: list[Address] = []
        self._events = LinkEvents()
        try:
            self._survey()
        except FloodlineError:
            self._events.close()
            raise

    @property
    def link_bits_per_second(self) -> float:
        """The inbound total that fills a link; 0 where it is not known."""
        if self._settings.link_megabits:
            return self._settings.link_megabits * 1e6
        return self._capacity.bits_per_second

    @property
    def is_whole(self) -> bool:
        """Whether the ring is given every packet."""
        return self.sampler.sampling == 1 and self._change is None

    @property
    def worth_reading(self) -> int:
        """With this many packets waiting, a read should not wait for the end of the tick.

        Each sleep leaves the processor's caches cold, so a flood that is plain already is read less often.
        """
        if self.sampler.flooded:
            return self._batch_rows
        return min(BATCH_ROWS // 2, self._slots * 3 // 8)

    def waiting(self) -> int:
        return self._ring.waiting() if self._ring else 0

    def read(self, most: int | None = None) -> Iterator[Packets]:
        """What is waiting, or only `most` if the rest can wait. The caller's CPU for it counts against the budget."""
        if (ring := self._ring) is None:
            return
        waiting, now = ring.waiting(), time.time()
        dropped = ring.drops() if waiting else 0
        self._dropped += dropped
        # With room in the ring, a drop is a frame that the kernel could not describe, not a share of the traffic.
        overflow = dropped if waiting > ring.slots // 2 else 0
        self.overflows += bool(overflow)
        if most and not overflow and not self._change and waiting - most < self.worth_reading:
            waiting = min(waiting, most)
        first = None
        for done, batch in self._batches(ring, waiting):
            packets = batch.packets
            self._scale(packets)
            if overflow:
                # The rows are the start of the time since the last read. Stretched over it, they stand for all of it.
                first = first or packets.time[0]
                packets.weight *= 1 + overflow / waiting
                packets.time[:] = first + (now - first) * np.arange(done, done + len(packets)) / waiting
            self._count(batch, now)
            self.wrapped += batch.wrapped
            yield self._first_sights(batch, now)
        self._change = None
        self._resample(ring, waiting, overflow)

    def read_beside(self, ring: Ring) -> Iterator[Packets]:
        """What is waiting in another ring on the same interfaces."""
        for _, batch in self._batches(ring, ring.waiting()):
            yield self._first_sights(batch, time.time())

    def follow_links(self) -> bool:
        """Notice interfaces and addresses that came or went. True if there was any news."""
        if time.monotonic() < self._next_survey or not (self._events.happened() or self._ring_problem):
            return False
        before, cpu_before = self._problems(), time.thread_time()
        try:
            self._survey()
        except FloodlineError as error:
            self._ring_problem = str(error)
        # A host with thousands of containers has news all the time, and takes long to survey.
        self._next_survey = time.monotonic() + (time.thread_time() - cpu_before) / _SURVEY_SHARE
        for name, problem in self._problems().items():
            if problem != before.get(name):
                log.log(logging.WARNING if problem else logging.INFO, "%s: %s", name, problem or "capturing")
        return True

    def health(self) -> list[SourceHealth]:
        if (elapsed := time.monotonic() - self._counted_since) >= RATE_PERIOD:
            self._counted_since += elapsed
            for counts in self._counts.values():
                counts.packets_per_second, counts.packets = counts.packets / elapsed, 0
        return [
            SourceHealth(
                kind="interface",
                name=name,
                last_record=self._counts[name].last_packet,
                records_per_second=self._counts[name].packets_per_second,
                # The ring is shared, so its losses are shown once.
                dropped=0 if position else self._dropped,
                sampling=self.sampler.sampling,
                sampling_origin="setting" if self._settings.sampling else "CPU budget",
                skipped=self._counts[name].skipped,
                problem=problem,
            )
            for position, (name, problem) in enumerate(self._problems().items())
        ]

    def close(self) -> None:
        self._close_ring()
        self._events.close()

    def _batches(self, ring: Ring, count: int) -> Iterator[tuple[int, Batch]]:
        """Each with the number of rows before it."""
        mtu, done = max((link.mtu for link in self.watched), default=USUAL_MTU), 0
        decoder = SlotDecoder(ring.has_segment_sizes, mtu, self._protected)
        while done < count and len(slots := ring.peek(min(self._batch_rows, count - done))):
            batch = decoder.decode(slots)
            ring.release(rows := len(batch.packets))
            yield done, batch
            done += rows

    def _first_sights(self, batch: Batch, now: float) -> Packets:
        keep = batch.fault == USABLE
        keep[self._forwarded.seen_before(batch.packets, batch.outgoing, self._own, now)] = False
        return batch.packets if keep.all() else batch.packets.take(keep)

    def _problems(self) -> dict[str, str]:
        problems = {link.name: self._ring_problem if link.up else "the link is down" for link in self.watched}
        return problems | dict.fromkeys(self.missing, "there is no such interface")

    def _survey(self) -> None:
        settings, links = self._settings, read_links()
        watched = interfaces.choose(links, settings.interfaces)
        if [link.index for link in watched] != [link.index for link in self.watched]:
            self._close_ring()
        self.watched = watched
        self.mirrors = [
            link for link in watched if settings.interfaces and interfaces.looks_like_mirror_port(link, links)
        ]
        self.missing = [name for name in settings.interfaces if all(link.name != name for link in links)]
        self.own_addresses = interfaces.own_addresses(links, watched)
        self._own = NetworkSet(map(ip_network, self.own_addresses))
        self._capacity = Capacity(watched, links)
        self._counts = {name: self._counts.get(name, _Counts()) for name in self._problems()}
        self._ring_problem = ""
        if self._ring is None and watched:
            promiscuous = {None: self.mirrors, True: watched, False: []}[settings.promiscuous]
            self._ring = Ring(watched, promiscuous, settings.ring_size, self.sampler.sampling)

    def _close_ring(self) -> None:
        if self._ring:
            self._ring.close()
        self._ring = self._change = None

    def _scale(self, packets: Packets) -> None:
        """By the N in force at capture. Where that is in doubt the smaller is taken, which cannot fake a spike."""
        new = self.sampler.sampling
        if self._change:
            old, began, ended = self._change
            packets.weight *= np.where(packets.time < (ended if old < new else began), np.float32(old), np.float32(new))
        elif new > 1:
            packets.weight *= new

    def _resample(self, ring: Ring, rows: int, dropped: int) -> None:
        old = self.sampler.sampling
        if (new := self.sampler.observe(rows, dropped, time.monotonic(), time.thread_time())) != old:
            began = time.time()
            ring.set_sampling(new)
            self._change = old, began, time.time()

    def _count(self, batch: Batch, now: float) -> None:
        self._capacity.count(batch.packets, batch.interface, self._protected or self._own)
        for link in self.watched:
            rows = batch.interface == link.index if len(self.watched) > 1 else slice(None)
            if len(fault := batch.fault[rows]):
                counts = self._counts[link.name]
                counts.packets += float(batch.packets.weight[rows].sum())
                counts.last_packet = now
                if fault.any():
                    counts.skipped += Counter({text: int(np.sum(fault == code)) for code, text in FAULTS.items()})

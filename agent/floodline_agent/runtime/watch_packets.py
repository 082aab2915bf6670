"""Live packets, judged as each tick ends."""

import logging
import time

from floodline_agent.clients.live.feed import LiveClients
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.sample import CHUNK_ROWS
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import NetworkSet
from floodline_agent.packets.live.interfaces import describe_protected, some_of
from floodline_agent.packets.live.links import ROUTER_ADVICE, forwards_packets
from floodline_agent.packets.live.source import LiveCapture
from floodline_agent.runtime.relied_on import DryMirrors, ReliedOn
from floodline_agent.runtime.upkeep import Upkeep
from floodline_agent.runtime.worker import Status, Watch
from floodline_agent.traffic.meter import TrafficMeter
from floodline_common.times import HOUR
from floodline_proto.health import carries_traffic
from floodline_proto.v1.packets_pb2 import PacketEvidence

LONGEST_GLANCE, SHORTEST_GLANCE = 0.042, 0.002
"""Seconds between looks at the ring. Within these, the next comes when a batch should be waiting.

The longest is the time in which 400,000 packets a second fill the default ring.
"""

TRICKLE = 64
"""Fewer packets than this are no surge, and are read only each second: a read costs as much as 2,000 packets do."""

SETTLING = 0.002
"""A packet is stamped a little before its slot is filled."""

log = logging.getLogger(__name__)


class PacketWatch(Watch):
    name = "interface"
    has_forests = True

    def inputs(self) -> object:
        settings = self._settings
        return (settings.capture, settings.packets, settings.models) if settings.capture.enabled else None

    def start(self) -> None:
        settings = self._settings
        self._capture = capture = LiveCapture(settings.capture, NetworkSet(settings.packets.protect))
        try:
            self._witness = PacketWitness(settings.packets, own_addresses=capture.own_addresses, models=settings.models)
        except BaseException:
            capture.close()
            raise
        self._meter = TrafficMeter(settings.packets, capture.own_addresses)
        self._witness.follower = self._meter.senders
        self._clients = LiveClients(capture, settings.packets)
        self._upkeep = Upkeep(self._witness, self._reporter, settings.state_dir / "usual-packets")
        self._relied_on = ReliedOn(settings.capture.interfaces)
        self._dry_mirrors = DryMirrors()
        self._tick, self._second = 0.0, 0
        self._read_in_tick = False
        self._glanced, self._left = 0.0, 0
        self._next_warning = time.monotonic() + 30
        names = some_of([link.name for link in capture.watched]) or "no interface yet"
        log.info(
            "watching %s; protecting %s", names, describe_protected(settings.packets.protect, capture.own_addresses)
        )
        for source in capture.health():
            if source.problem:
                log.warning("%s: %s", source.name, source.problem)
        if not settings.packets.protect and forwards_packets():
            log.warning(ROUTER_ADVICE)

    def step(self) -> float:
        capture, now = self._capture, time.time() - SETTLING
        waiting, tick = capture.waiting(), now // TICK
        filling = (waiting - self._left) / max(now - self._glanced, SHORTEST_GLANCE)
        self._glanced, self._left = now, waiting
        if tick != self._tick:
            if waiting * capture.sampler.sampling >= TRICKLE or self._read_in_tick or int(now) != self._second:
                self._end_tick(now)
            self._tick, self._read_in_tick = tick, False
        elif waiting >= self._next_batch():
            self._report(now, self._read(self._rows_to_read()))
            self._read_in_tick = True
        # A little late, or a slight drop in the rate would cost a second look.
        until_batch = (1.1 * self._next_batch() - self._left) / max(filling, 1)
        due = min(now + min(max(until_batch, SHORTEST_GLANCE), LONGEST_GLANCE), (tick + 1) * TICK)
        return max(0.0, due + SETTLING - time.time())

    def _end_tick(self, now: float) -> None:
        capture, witness, self._second = self._capture, self._witness, int(now)
        witness.link_bits_per_second = self._meter.link_bits_per_second = capture.link_bits_per_second
        self._report(now, self._read() + witness.advance(now), caught_up=True)
        self._reporter.add_counts(self._meter.advance(now, watching=any(link.up for link in capture.watched)))
        self._upkeep.step()
        if capture.follow_links():
            witness.set_own_addresses(capture.own_addresses)
            self._clients.follow_addresses()
            self._meter.set_own_addresses(capture.own_addresses)

    def _next_batch(self) -> int:
        return min(self._capture.worth_reading, self._rows_to_read())

    def _rows_to_read(self) -> int:
        """Whole chunks, which the witness need not copy."""
        return self._witness.rows_to_next_chunk + max(self._capture.worth_reading // CHUNK_ROWS - 1, 0) * CHUNK_ROWS

    def _read(self, most: int | None = None) -> list[PacketEvidence]:
        evidence = []
        for packets in self._capture.read(most):
            evidence += self._witness.feed(packets)
            self._clients.feed(packets)
            self._reporter.add_counts(self._meter.feed(packets))
        self._left = self._capture.waiting()
        return evidence

    def _report(self, now: float, evidence: list[PacketEvidence], *, caught_up: bool = False) -> None:
        # A flood's news goes first, since opening the clients' ring takes a moment.
        self._reporter.add(now, packets=evidence)
        if conditions := self._clients.step(now, evidence, caught_up=caught_up):
            self._reporter.add(now, conditions=conditions)
        if evidence:
            self._capture.sampler.flooded = _is_flooded(evidence[-1])

    def status(self) -> Status:
        share = self._witness.unmatched_share
        sources = self._relied_on.review(self._capture.health(), self._capture.watched)
        self._dry_mirrors.mark(sources, self._capture.mirrors, time.monotonic())
        if share > 0.9 and carries_traffic(sources) and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + HOUR
            log.warning(
                "%.0f%% of packets match no protected network, and are not judged: see [packets] protect", share * 100
            )
        return Status(sources, self._witness.model_versions, share)

    def close(self) -> None:
        self._clients.close()
        last = [count for packets in self._capture.read() for count in self._meter.feed(packets)]
        self._capture.close()
        self._reporter.add_counts(last + self._meter.finish())
        self._upkeep.save()


def _is_flooded(evidence: PacketEvidence) -> bool:
    """Slowloris does not count: samples would hide it."""
    attacks = [window for window in evidence.targets if window.forest_a.attack]
    return bool(attacks) and all(vector.name != "slowloris" for one in attacks for vector in one.fingerprint.vectors)

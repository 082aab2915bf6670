"""Feeds the witness from a live capture: from its ring while that holds every packet, and otherwise from a tap."""

import logging
from collections.abc import Sequence

from floodline_agent.clients.live.drops import Drops, read_counters
from floodline_agent.clients.live.tap import Tap
from floodline_agent.clients.ports import MOST_PORTS
from floodline_agent.clients.witness import ClientWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets
from floodline_agent.packets.live.source import LiveCapture
from floodline_common.errors import FloodlineError
from floodline_common.times import HOUR
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence

# Each change of ring loses a second, so the tap stays through a pulsing flood.
_TAP_STAYS = 60
_WORTH_READING = 1024
# The tap's filter cannot see into tunnels, whose clients would seem to have vanished.
_MOST_WRAPPED = 0.05

log = logging.getLogger(__name__)


class LiveClients:
    def __init__(self, capture: LiveCapture, settings: PacketSettings) -> None:
        self._capture = capture
        self._witness, self._drops = ClientWitness(settings), Drops()
        self._tap: Tap | None = None
        self._conditions: list[Condition] = []
        self._second = self._overflows = self._rows = self._wrapped = self._ports_cut = 0
        self._tap_until = self._next_try = self._next_warning = 0.0
        self.follow_addresses()

    def follow_addresses(self) -> None:
        self._witness.set_own_addresses(self._capture.own_addresses)

    def feed(self, packets: Packets) -> None:
        """Takes each batch of the capture as it is read."""
        self._rows += len(packets)
        if self._tap is None and self._capture.is_whole and self._capture.overflows == self._overflows:
            self._conditions += self._witness.feed(packets)

    def step(self, now: float, evidence: Sequence[PacketEvidence], *, caught_up: bool) -> list[Condition]:
        """Call it after each read of the capture. `caught_up` says that it was read up to `now`."""
        self._witness.hear(evidence)
        is_new_second = caught_up and int(now) != self._second
        self._choose_ring(now)
        if self._tap:
            self._read_tap(self._tap, now, is_new_second)
        elif not self._capture.is_whole or self._capture.overflows != self._overflows:
            self._conditions += self._witness.missed(now)
        self._overflows = self._capture.overflows
        if is_new_second:
            self._end_second(now)
        conditions, self._conditions = self._conditions, []
        return conditions

    def close(self) -> None:
        if self._tap:
            self._tap.ring.close()
        self._tap = None

    def _choose_ring(self, now: float) -> None:
        capture = self._capture
        if not capture.is_whole:
            self._tap_until = now + _TAP_STAYS
        is_needed = now < self._tap_until <= now + _TAP_STAYS and bool(capture.watched)
        if self._tap and (not is_needed or self._tap.links != [link.index for link in capture.watched]):
            self.close()
            self._witness.lanes.follow_kernel((0, 0, 0))
            self._conditions += self._witness.missed(now)
        if is_needed and not self._tap and now >= self._next_try:
            # Opening it takes some tens of milliseconds.
            self._conditions += self._witness.missed(now + 0.2)
            try:
                self._tap = Tap(capture.watched, now)
            except FloodlineError as error:
                log.warning("clients are not followed while packets are sampled: %s", error)
                self._next_try = now + _TAP_STAYS

    def _read_tap(self, tap: Tap, now: float, is_due: bool) -> None:
        if not is_due and tap.ring.waiting() < _WORTH_READING:
            return
        batches = list(self._capture.read_beside(tap.ring))
        for packets in batches:
            tap.count(packets)
        if tap.adjust(now):
            self._conditions += self._witness.missed(now)
        for packets in batches:
            self._conditions += self._witness.feed(packets)
        self._witness.lanes.follow_kernel(tap.shifts)

    def _end_second(self, now: float) -> None:
        capture, witness, self._second = self._capture, self._witness, int(now)
        if self._tap and capture.wrapped - self._wrapped > _MOST_WRAPPED * self._rows:
            self._conditions += witness.missed(now)
        self._wrapped, self._rows = capture.wrapped, 0
        self._conditions += witness.advance(now)
        if targets := [target for target, attack in witness.attacks.by_target.items() if attack.is_certain]:
            self._conditions += self._drops.judge(now, read_counters(), targets)
        if witness.ports_cut > self._ports_cut and now >= self._next_warning:
            cut, self._ports_cut, self._next_warning = (
                witness.ports_cut - self._ports_cut,
                witness.ports_cut,
                now + HOUR,
            )
            log.warning("clients are followed at %d ports at most; %d times a port found no room", MOST_PORTS, cut)

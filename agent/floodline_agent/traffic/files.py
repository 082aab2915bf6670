"""Counts the traffic of files, which are read ahead of the time that their reports have reached."""

from collections.abc import Iterable, Iterator

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets
from floodline_agent.traffic.meter import TrafficMeter
from floodline_proto.reports import time_span
from floodline_proto.v1.report_pb2 import Report


class FileCounts:
    def __init__(self, settings: PacketSettings, witness: PacketWitness, view: str = "") -> None:
        self._witness, self._meter = witness, TrafficMeter(settings, view=view)
        self._held: list[Report] = []

    def of(self, batches: Iterable[Packets]) -> Iterator[Packets]:
        """Passes the batches on, for the witness."""
        self._witness.follower, self._meter.link_bits_per_second = (
            self._meter.senders,
            self._witness.link_bits_per_second,
        )
        for packets in batches:
            self._held += self._meter.feed(packets)
            yield packets

    def ended_by(self, time: float) -> list[Report]:
        due = next(
            (place for place, one in enumerate(self._held) if max(time_span(one) or [0]) > time), len(self._held)
        )
        ended, self._held = self._held[:due], self._held[due:]
        return ended

    def rest(self) -> list[Report]:
        """Once the witness has finished."""
        rest, self._held = self._held + self._meter.finish(), []
        return rest

"""Turns packets into a count for each minute. It does no I/O and reads no clock."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets, concatenate
from floodline_agent.traffic.minute import Minute
from floodline_agent.traffic.senders import Senders
from floodline_agent.traffic.zones import Protected
from floodline_common.times import MINUTE
from floodline_proto.traffic import pack, packed_parts
from floodline_proto.v1.report_pb2 import Report
from floodline_proto.v1.traffic_pb2 import TrafficCount

# Counting has a fixed cost that a few packets should not pay.
_WORTH_COUNTING = 2048
# A packet this late starts a new run of time. Less is only disorder between interfaces.
_LATE = 2
_LINKS_IN_A_REPORT = 500


class TrafficMeter:
    """Give `senders` to the witness of the same packets as its `follower`, and its lists come out here too."""

    def __init__(self, settings: PacketSettings, own_addresses: Iterable[object] = (), view: str = "") -> None:
        self.senders = Senders(NetworkSet(settings.allow_sources), view)
        self.link_bits_per_second = 0.0
        self._settings, self._view = settings, view
        self._minute: Minute | None = None
        self._waiting: list[Packets] = []
        self._waiting_rows = 0
        # When watching began, and how far it has come.
        self._began, self._reached = math.inf, -math.inf
        self._first_packet = 0.0
        self.set_own_addresses(own_addresses)

    def set_own_addresses(self, addresses: Iterable[object]) -> None:
        """They count from the next minute on."""
        self._protected = Protected(self._settings, addresses)

    def feed(self, packets: Packets) -> list[Report]:
        """The counts of the minutes that these packets' times complete. The packets may be held for a minute."""
        if not len(packets):
            return []
        packets, first, last = replace(packets, headers=None), float(packets.time.min()), float(packets.time.max())
        if first // MINUTE == last // MINUTE:
            return self._take(packets, first, last) + self.senders.take_reports()
        packets = packets.take(packets.time.argsort(kind="stable"))
        cuts = [0, *(np.flatnonzero(np.diff(np.floor(packets.time / MINUTE))) + 1).tolist(), len(packets)]
        parts = (packets.take(slice(start, stop)) for start, stop in pairwise(cuts))
        counts = [report for part in parts for report in self._take(part, float(part.time[0]), float(part.time[-1]))]
        return counts + self.senders.take_reports()

    def advance(self, now: float, *, watching: bool = False) -> list[Report]:
        """The count of a minute that has ended by `now`. While `watching`, a minute with no packet has one too."""
        self.senders.advance(now)
        return (self._reach(now, now) if watching else self._close_if_over(now)) + self.senders.take_reports()

    def finish(self) -> list[Report]:
        """The count of the minute so far."""
        self.senders.finish()
        return (self._close(math.floor(self._reached) + 1) if self._minute else []) + self.senders.take_reports()

    def _take(self, packets: Packets, first: float, last: float) -> list[Report]:
        reports = self._reach(first, last)
        self._first_packet = self._first_packet or first
        self._waiting.append(packets)
        self._waiting_rows += len(packets)
        if self._waiting_rows >= _WORTH_COUNTING:
            self._count()
        return reports

    def _reach(self, first: float, last: float) -> list[Report]:
        reports = self._close_if_over(first)
        if self._minute and first < self._minute.start - _LATE:
            reports = self._close(math.floor(self._reached) + 1)
            self._began, self._reached = math.inf, -math.inf
        self._minute = self._minute or Minute(int(first // MINUTE) * MINUTE, self._protected)
        self._began, self._reached = min(self._began, first), max(self._reached, last)
        return reports

    def _close_if_over(self, now: float) -> list[Report]:
        return self._close(self._minute.start + MINUTE) if self._minute and now >= self._minute.start + MINUTE else []

    def _count(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        if self._minute and waiting:
            self._minute.add(concatenate(waiting))

    def _close(self, end: int) -> list[Report]:
        assert self._minute
        self._count()
        start = max(self._minute.start, math.floor(self._began))
        rows, of_links = self._minute.rows()
        reports = [
            Report(traffic=[TrafficCount(rows=part, link_bits_per_second=self.link_bits_per_second)])
            for part in packed_parts(rows)
        ]
        named = [
            TrafficCount(rows=pack(of_links[at : at + 1]), link=link.name, link_bits_per_second=link.megabits * 1e6)
            for at, link in enumerate(self._settings.links)
        ]
        reports += [
            Report(traffic=named[at : at + _LINKS_IN_A_REPORT]) for at in range(0, len(named), _LINKS_IN_A_REPORT)
        ]
        for count in (count for report in reports for count in report.traffic):
            count.start, count.end, count.first_packet = start, max(end, start + 1), self._first_packet
            count.view = self._view
        self._minute, self._first_packet = None, 0.0
        return reports

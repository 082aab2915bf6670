"""What is remembered of a target while it is suspect, and the evidence that is drawn from that."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.capture import capture
from floodline_agent.detect.describe.filter_rule import STILL_HOLDS, sources_share
from floodline_agent.detect.describe.fingerprint import SourceCount, fingerprint
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.measure.hashing import address_key
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, TrafficClass
from floodline_agent.detect.measure.usual.baseline import Baseline
from floodline_agent.detect.measure.windows import Chunk
from floodline_proto.matches import rules_by_vector
from floodline_proto.v1.packets_pb2 import Fingerprint, Match, TargetWindow

DESCRIBE_EVERY = 5.0
CAPTURE_EVERY = 30.0
FORGET_AFTER = 30.0
_NORMAL_ROWS = 256


class AttackState:
    def __init__(self, target: Target, first_packet: float, baseline: Baseline) -> None:
        self.target = target
        self.first_packet = first_packet
        self.last_seen = first_packet
        # Taken now, as other targets' traffic will push it out of the baseline's sample.
        normal = baseline.normal_rows(before=first_packet)
        self._normal = normal.take(np.flatnonzero(target.holds(normal))[-_NORMAL_ROWS:])
        self._sources = SourceCount()
        self._classes = np.zeros(CLASS_COUNT, bool)
        self._fingerprint = Fingerprint()
        self._rules: dict[str, Match] = {}
        # For each rule with sources, the share of its vector that they sent when it was made.
        self._covered: dict[str, float] = {}
        self._vectors: set[str] = set()
        self._convicted = False
        self._described = self._captured = -math.inf

    def count_sources(self, chunk: Chunk) -> None:
        sources = address_key(chunk.packets.src_hi, chunk.packets.src_lo)
        news = sources < self._sources.bound
        if self._sources.is_exact:
            # Among so few, a source that repeats itself need only be looked at once.
            news[1:] &= (sources[1:] != sources[:-1]) | (chunk.classes[1:] != chunk.classes[:-1])
        self._sources.add(sources[self._mine(chunk, np.flatnonzero(news), self._classes)])

    def describe(self, window: TargetWindow, vectors: Mapping[str, Rows], recent: Iterable[Chunk], now: float) -> None:
        """Fill in the part of `window` that only a suspect target has."""
        self.last_seen = now
        is_new = not vectors.keys() <= self._vectors
        self._vectors |= vectors.keys()
        for rows in vectors.values():
            self._classes[rows["class"]] = True
            self._sources.add(rows["source"])
        if is_new:
            for chunk in recent:
                self.count_sources(chunk)
        # An attack that has run for a while changes slowly.
        is_due = abs(now - self._described) >= min(1 + (now - self.first_packet) / 5, DESCRIBE_EVERY)
        # The collector may keep nothing of the windows before forest A's verdict.
        is_conviction = window.forest_a.attack and not self._convicted
        self._convicted |= is_conviction
        must_capture = is_new or is_conviction or abs(now - self._captured) >= CAPTURE_EVERY
        if is_due or must_capture or self._sources_changed(vectors):
            self._refresh(vectors)
            self._described = now
        if must_capture:
            classes = self._classes.copy()
            classes[TrafficClass.WEB_REQUEST] |= classes[TrafficClass.SLOW_REQUEST]
            finds = ((chunk.packets, self._mine(chunk, np.arange(len(chunk.packets)), classes)) for chunk in recent)
            window.capture = capture(finds, self._rules, vectors, self._normal)
            self._captured = now
        window.fingerprint.CopyFrom(self._fingerprint)
        window.fingerprint.sources = self._sources.estimate()
        window.first_packet = self.first_packet
        slow = self._classes[TrafficClass.SLOW_REQUEST]
        window.last_packet = now if slow else max(float(rows["time"].max()) for rows in vectors.values())

    def _refresh(self, vectors: Mapping[str, Rows]) -> None:
        listed = {name: rule.sources for name, rule in self._rules.items()}
        self._fingerprint = fingerprint(vectors, self._normal, listed)
        self._rules = rules_by_vector(self._fingerprint)
        self._covered = {
            name: sources_share(rule.sources, vectors[name]) for name, rule in self._rules.items() if rule.sources
        }

    def _sources_changed(self, vectors: Mapping[str, Rows]) -> bool:
        return any(
            sources_share(self._rules[name].sources, vectors[name]) < STILL_HOLDS * covered
            for name, covered in self._covered.items()
            if name in vectors
        )

    def _mine(self, chunk: Chunk, rows: NDArray[np.intp], classes: NDArray[np.bool_]) -> NDArray[np.intp]:
        packets = chunk.packets
        rows = rows[classes.take(chunk.classes[rows]) & (packets.time[rows] >= self.first_packet - 0.01)]
        hi, lo = (packets.src_hi, packets.src_lo) if self.target.outbound else (packets.dst_hi, packets.dst_lo)
        return rows[self.target.addresses.contains(hi[rows], lo[rows])]

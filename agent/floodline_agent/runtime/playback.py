"""Plays capture files, and logs of the same time, as if they were happening now."""

import heapq
import logging
import time
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.logs.sources.offline import read_logs
from floodline_agent.offline import FileOptions, packet_evidence, read_captures
from floodline_agent.packets.files.reader import read_capture
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.upkeep import Upkeep
from floodline_agent.runtime.worker import Status
from floodline_agent.settings import AgentSettings
from floodline_agent.traffic.files import FileCounts
from floodline_agent.uplink.pacing import SUSPECT_TARGETS
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_proto.conditions import PACKETS
from floodline_proto.reports import MAX_SPAN, evidence_lists
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence
from floodline_proto.v1.report_pb2 import Report, SourceHealth

LONGEST_SILENCE = 5
"""Longer gaps are cut to this. Logs play from this long before the first packet to this long after the last."""

Evidence = PacketEvidence | Condition

log = logging.getLogger(__name__)


class Playback:
    def __init__(self, settings: AgentSettings, reporter: Reporter, captures: Sequence[Path], logs: Sequence[Path]):
        self._settings, self._reporter = settings, reporter
        self._captures = [InputTally(path, "packets") for path in captures]
        self._logs = [InputTally(path, "logs") for path in logs]
        self._packets_end: float | None = None

    def start(self) -> None:
        settings = self._settings
        for tally in self._captures:
            # A wrong file is refused before any is played. A pipe can be read only once.
            if not tally.path.is_fifo():
                next(read_capture(InputTally(tally.path, "packets")), None)
        self._witness = PacketWitness(settings.packets, models=settings.models)
        self._witness.link_bits_per_second = (settings.capture.link_megabits or 0) * 1e6
        self._counts = FileCounts(settings.packets, self._witness)
        self._upkeep = Upkeep(self._witness, self._reporter, None)

    def status(self) -> Status:
        sources = [SourceHealth(kind="capture", name=str(one.path), skipped=one.skipped) for one in self._captures]
        return Status(sources, self._witness.model_versions, self._witness.unmatched_share)

    def pauses(self) -> Iterator[float]:
        """Yields the seconds to wait each time that the files are ahead of the clock."""
        shift, reached = 0.0, None
        targets: list[str] = []
        for evidence in self._evidence():
            if reached is None or not -MAX_SPAN < evidence.start - reached <= LONGEST_SILENCE:
                shift = time.time() + (0 if reached is None else LONGEST_SILENCE) - evidence.start
                reached = evidence.start
            reached = max(reached, evidence.end)
            moved = _moved(evidence, shift)
            while (ahead := moved.end - time.time()) > 0:
                yield ahead
            if isinstance(moved, PacketEvidence):
                targets = [window.target for window in moved.targets[:SUSPECT_TARGETS]]
                self._reporter.add(time.time(), packets=[moved])
            else:
                if moved.witness != PACKETS:
                    # A log speaks for every address, which on a live collector would take in other agents' targets.
                    moved.speaks_for[:] = targets
                self._reporter.add(time.time(), conditions=[moved])
            self._reporter.add_counts([_moved_count(count, shift) for count in self._counts.ended_by(reached)])
            self._upkeep.step()
        self._reporter.add_counts([_moved_count(count, shift) for count in self._counts.rest()])
        for tally in (*self._captures, *self._logs):
            played = count_of(tally.records, "frame" if tally.kind == "packets" else "line")
            log.info("%s: %s", tally.path, "; ".join([f"{played}, {tally.skipped.total():,} skipped", *tally.notes]))

    def _evidence(self) -> Iterator[Evidence]:
        packets = self._packet_evidence()
        if (first := next(packets, None)) is None:
            return iter(())
        streams: list[Iterator[Evidence]] = [chain([first], packets)]
        if self._logs:
            lines = read_logs(self._logs, self._settings.logs, near=first.start, models=self._settings.models)
            streams.append(one for one in lines if one.start >= first.start - LONGEST_SILENCE)
        merged = heapq.merge(*streams, key=lambda evidence: evidence.end)
        return takewhile(lambda one: not self._packets_end or one.start <= self._packets_end + LONGEST_SILENCE, merged)

    def _packet_evidence(self) -> Iterator[Evidence]:
        batches = read_captures(self._captures, FileOptions(protect=self._settings.packets.protect))
        for verdicts, met in packet_evidence(self._witness, self._settings.packets, self._counts.of(batches)):
            evidence: list[Evidence] = [*verdicts, *met]
            yield from sorted(evidence, key=lambda one: one.end)
        self._packets_end = self._captures[-1].last


def _moved_count(report: Report, shift: float) -> Report:
    for parts in evidence_lists(report):
        for part in parts:
            part.start, part.end, part.first_packet = part.start + shift, part.end + shift, part.first_packet + shift
    return report


def _moved(evidence: Evidence, shift: float) -> Evidence:
    moved = type(evidence).FromString(evidence.SerializeToString())
    moved.start += shift
    moved.end += shift
    if isinstance(moved, PacketEvidence):
        for window in moved.targets:
            if window.last_packet:
                window.first_packet += shift
                window.last_packet += shift
        for link in moved.full_links:
            link.since += shift
        for surge in moved.surges:
            surge.since += shift
    else:
        moved.lasting_since += shift * bool(moved.lasting_since)
        for flood in moved.requests.floods:
            flood.since += shift
    return moved

"""Runs files through the witnesses of a live agent, for `analyze`, the demo and `run --pcap`. It never sheds."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from ipaddress import IPv4Network, IPv6Network
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from floodline_agent.flows.sources.recognise import count_exports
from floodline_agent.kinds import is_log as is_log
from floodline_agent.kinds import stored_kind
from floodline_agent.kinds import traffic_kind as traffic_kind
from floodline_agent.kinds import why_no_log as why_no_log
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.packets.files.outside import noting_outsiders
from floodline_agent.packets.files.reader import is_capture as is_capture
from floodline_agent.packets.files.reader import read_capture
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.vote import VoteSettings
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.settings import checked
from floodline_common.unpacking import peek
from floodline_common.zones import parse_zone
from floodline_proto.conditions import tells_of_trouble
from floodline_proto.reports import time_span
from floodline_proto.v1.conditions_pb2 import STATE_SERVED, Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence
from floodline_proto.v1.report_pb2 import Report

# Each witness is imported only if a file needs it: imports are most of the time that a small file takes.
if TYPE_CHECKING:
    from floodline_agent.detect.detector import PacketWitness
    from floodline_agent.detect.settings import PacketSettings

# A share of the frames: random bytes begin like an export now and then.
_EXPORTS_BY_CHANCE = 0.002


@dataclass(frozen=True)
class FileOptions:
    protect: tuple[IPv4Network | IPv6Network, ...] = ()
    vote: VoteSettings = field(default_factory=VoteSettings)
    timezone: str | None = None
    year: int | None = None
    sampling_rate: int | None = None
    models: Path | None = None
    link_bits_per_second: float = 0
    day_first: bool | None = None
    # Whether the store is kept or shown. Only then are traffic, senders and posts worth storing.
    is_kept: bool = False
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()
    log_formats: tuple[str, ...] = ()
    # Whether logs that show nothing amiss are reported. Only a kept store, or another input, has a use for that.
    report_calm: bool = True

    @property
    def zone(self) -> tzinfo | None:
        try:
            return parse_zone(self.timezone) if self.timezone else None
        except ValueError as error:
            raise FloodlineError(f"--timezone: {error}") from None


def judge_files(tallies: Sequence[InputTally], options: FileOptions) -> Iterator[tuple[str, Report]]:
    """Reports, each with a name that stands in for its agent's, and is the same however a path is spelled.

    Inputs of another kind, such as posts, only lend their times, which settle the year of logs that state none.
    """
    for name, files, batches in _traffic(tallies, options):
        from floodline_agent.traffic.peaks import noting_peaks

        if options.protect:
            batches = noting_outsiders(batches, NetworkSet(options.protect), files[0])
        batches = noting_peaks(batches, NetworkSet(options.protect), files[0])
        # Flows that share a name with a capture must not be added to it.
        view = "flows" if files[0].kind == "flows" and name == "the capture" else ""
        for report in judge_packets(batches, options, view):
            yield name, report
    if logs := [tally for tally in tallies if tally.kind == "logs"]:
        for report in _judge_logs(logs, _best_known_time(tallies), options):
            yield "the host", report


def _traffic(
    tallies: Sequence[InputTally], options: FileOptions
) -> Iterator[tuple[str, list[InputTally], Iterator[Packets]]]:
    """Each source of packets or flows: its name, its files and its rows.

    The rates of sources add up unless they share a name. Two kinds of file most likely tell of the same packets.
    """
    sensors = _sensors([tally for tally in tallies if tally.kind == "packets"])
    for number, captures in enumerate(sensors, 1):
        yield "the capture" if number == 1 else f"capture {number}", captures, read_captures(captures, options)
    by_maker: defaultdict[str | None, list[InputTally]] = defaultdict(list)
    for tally in tallies:
        if tally.kind == "flows":
            by_maker[stored_kind(peek(tally.path))].append(tally)
    for maker, files in by_maker.items():
        yield "the capture" if sensors else "the flows", files, _read_flows(files, bool(maker), options)


def _read_flows(tallies: Sequence[InputTally], are_stored: bool, options: FileOptions) -> Iterator[Packets]:
    if are_stored:
        from floodline_agent.flows.stored.conversion import Reading
        from floodline_agent.flows.stored.reader import read_stored

        return read_stored(tallies, Reading(options.zone, options.day_first, options.sampling_rate))
    from floodline_agent.flows.settings import FlowSettings
    from floodline_agent.flows.sources.files import read_flows

    return read_flows(tallies, FlowSettings(sampling_rate=options.sampling_rate))


def packet_evidence(
    witness: PacketWitness, settings: PacketSettings, batches: Iterable[Packets]
) -> Iterator[tuple[list[PacketEvidence], list[Condition]]]:
    """The verdicts and what clients met: those that each batch completes, and then those that the end does."""
    from floodline_agent.clients.witness import ClientWitness

    clients, witness.reads_file = ClientWitness(settings, reads_file=True), True
    for packets in batches:
        evidence = witness.feed(packets)
        # Samples and flow records part questions from their answers.
        if packets.from_flows or not (packets.weight == 1).any():
            yield evidence, []
        else:
            clients.hear(evidence)
            yield evidence, clients.feed(packets)
    clients.hear(evidence := witness.finish())
    yield evidence, clients.finish()


def read_captures(tallies: Sequence[InputTally], options: FileOptions) -> Iterator[Packets]:
    for tally in tallies:
        exports = 0
        with tally.reading():
            for packets in read_capture(tally, NetworkSet(options.protect)):
                exports += count_exports(packets)
                if options.sampling_rate:
                    packets.weight = packets.weight * np.float32(options.sampling_rate)
                yield packets
        if exports > _EXPORTS_BY_CHANCE * tally.records:
            (tally.doubts if 2 * exports > tally.records else tally.notes).append(
                f"{exports:,} of its frames are flow exports: to judge the traffic that they report, use --flows"
            )


def _sensors(captures: Sequence[InputTally]) -> list[list[InputTally]]:
    """Captures that follow one another are one sensor's rotated files; those that overlap are sensors side by side."""
    if len(captures) < 2:
        return [list(captures)] if captures else []
    surveys = [(_survey(tally), tally) for tally in captures]
    sensors: list[list[InputTally]] = []
    ends: list[float] = []
    for (first, last), tally in sorted(surveys, key=lambda survey: survey[0]):
        # Packets from several queues are a little out of order, also across the cut between two files.
        slack = min(1, (last - first) / 10)
        place = next((place for place, end in enumerate(ends) if end <= first + slack), len(ends))
        if place == len(ends):
            sensors.append([])
            ends.append(last)
        sensors[place].append(tally)
        ends[place] = last
    return sensors


def _survey(tally: InputTally) -> tuple[float, float]:
    if not tally.path.is_file():
        # A pipe can be read only once.
        return -math.inf, math.inf
    scratch = InputTally(tally.path, tally.kind, is_one_of_many=tally.is_one_of_many)
    with scratch.reading():
        for _ in read_capture(scratch):
            pass
    return scratch.first or 0, scratch.last or 0


def judge_packets(batches: Iterable[Packets], options: FileOptions, view: str = "") -> Iterator[Report]:
    from floodline_agent.detect.detector import PacketWitness
    from floodline_agent.detect.settings import PacketSettings
    from floodline_agent.traffic.files import FileCounts

    settings = PacketSettings(protect=options.protect)
    witness, pacer = PacketWitness(settings, models=options.models), Pacer(options.vote)
    witness.link_bits_per_second = options.link_bits_per_second
    counts = FileCounts(settings, witness, view)
    # A batch may span hours, so the two streams are not in step.
    clients_pacer = Pacer(options.vote)
    for evidence, met in packet_evidence(witness, settings, counts.of(batches) if options.is_kept else batches):
        yield from clients_pacer.add(conditions=met)
        for report in pacer.add(packets=evidence):
            yield from counts.ended_by(max(time_span(report) or [0]))
            yield report
    yield from pacer.flush() + clients_pacer.flush()
    yield from counts.rest()


def _judge_logs(tallies: Sequence[InputTally], near: float | None, options: FileOptions) -> Iterator[Report]:
    from floodline_agent.logs.settings import LogSettings
    from floodline_agent.logs.sources.offline import read_logs
    from floodline_agent.requests.read.format_strings import layout_of

    for text in options.log_formats:
        try:
            layout_of(text)
        except ValueError as error:
            raise FloodlineError(f"--log-format: {error}") from None
    settings = checked(LogSettings, {"timezone": options.timezone, "year": options.year}, "logs")
    settings = replace(
        settings, day_first=options.day_first, formats=options.log_formats, trusted_proxies=options.trusted_proxies
    )
    pacer = Pacer(options.vote)
    conditions = read_logs(tallies, settings, near=near, models=options.models)
    for evidence in conditions if options.report_calm else _unless_all_calm(conditions):
        yield from pacer.add(conditions=[evidence])
    yield from pacer.flush()


def _unless_all_calm(conditions: Iterator[Condition]) -> Iterator[Condition]:
    """Those that wait are packed, since a month of syslog has millions."""
    calm: list[bytes] = []
    for condition in conditions:
        if _may_be_trouble(condition):
            return chain(map(Condition.FromString, calm), [condition], conditions)
        calm.append(condition.SerializeToString())
    return iter(())


def _may_be_trouble(condition: Condition) -> bool:
    """Tries that are too few to tell may add up."""
    return tells_of_trouble(condition) or (condition.tried > 0 and condition.state != STATE_SERVED)


def _best_known_time(tallies: Sequence[InputTally]) -> float | None:
    """Packets are nearer to the logs than posts, which may span years."""
    timed = sorted((tally for tally in tallies if tally.last is not None), key=lambda tally: tally.kind == "posts")
    return timed[0].last if timed else None

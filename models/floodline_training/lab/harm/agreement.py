"""Replays the matrix through the witnesses and fusion, and holds each run's severity against what its client met."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from ipaddress import ip_network

from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_agent.logs.witness import LogWitness
from floodline_agent.offline import FileOptions, judge_files
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.uplink.segment import decode_records
from floodline_agent.vote import VoteSettings
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.finding import LEVEL_FLOORS, Finding
from floodline_collector.model.service import Service
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_common.inputs import InputTally
from floodline_common.times import HOUR
from floodline_proto.reports import time_span
from floodline_proto.v1.report_pb2 import Report
from floodline_training.lab.harm.matrix import CELLS, PROBER_STATE, RESULTS, Cell
from floodline_training.lab.recorded.recordings import Recording
from floodline_training.tables import table
from floodline_training.vote.seconds import add_counters

HURT_SHARE = 0.2

Reports = list[tuple[str, Report]]


@dataclass(frozen=True)
class Said:
    findings: list[Finding]

    @property
    def pages(self) -> bool:
        return any(finding.severity >= LEVEL_FLOORS["high"] for finding in self.findings)

    @property
    def is_absorbed(self) -> bool:
        return any(finding.harm == "absorbed" for finding in self.findings)

    def __str__(self) -> str:
        return "; ".join(f"{one.kind} {one.severity}, {one.harm}" for one in self.findings) or "no incident"


@dataclass(frozen=True)
class Run:
    cell: Cell
    tried: int
    failed: int
    alone: Said
    with_probe: Said

    @property
    def is_hurt(self) -> bool:
        return self.failed > HURT_SHARE * self.tried


def replay(recordings: Iterable[Recording]) -> Iterator[Run]:
    cells, classifier = {cell.name: cell for cell in CELLS}, LogClassifier()
    for recording in recordings:
        label = recording.label
        results = json.loads((recording.folder / RESULTS).read_text())
        served = [is_served for began, is_served in results if label.start <= began < label.end]
        reports = _agent_reports(recording, classifier)
        said = fused(reports), fused(reports + _prober_reports(recording))
        yield Run(cells[label.scenario], len(served), served.count(False), *said)


def _agent_reports(recording: Recording, classifier: LogClassifier) -> Reports:
    target = recording.label.target
    logs = [InputTally(path, "logs") for path in recording.logs if path.stat().st_size]
    options = FileOptions(protect=(ip_network(target),), timezone="UTC")
    reports = list(judge_files([InputTally(recording.capture, "packets"), *logs], options))
    counters, pacer = LogWitness(LogSettings(), classifier, lambda host: [target]), Pacer(options.vote)
    add_counters(counters, recording)
    paced = [report for condition in counters.drain() for report in pacer.add(conditions=[condition])]
    return reports + [("the kernel", report) for report in paced + pacer.flush()]


def _prober_reports(recording: Recording) -> Reports:
    segments = sorted((recording.folder / PROBER_STATE).glob("spool/*-*"))
    records = [record for segment in segments for record in decode_records(segment.read_bytes()) if record]
    return [("the prober", report) for record in records if (report := Report.FromString(record.report)).conditions]


def fused(reports: Reports) -> Said:
    """Each report comes with the name of its agent."""
    service, later = Service(), max((span[1] for _, report in reports if (span := time_span(report))), default=0) + HOUR
    with closing(open_store(":memory:")) as store:
        store.reports.add([Delivery(name, str(number), 0, report) for number, (name, report) in enumerate(reports)])
        Engine(store, [service], VoteSettings(), live=False).catch_up(later)
        return Said([incident.finding for incident in store.incidents.between(0, later, service.name)])


def each_run(runs: Sequence[Run]) -> str:
    def judged(run: Run, said: Said) -> str:
        return f"{said}{'' if said.pages == run.is_hurt else ' (wrong)'}"

    rows = (
        (run.cell.name, f"{run.failed} of {run.tried}", judged(run, run.alone), judged(run, run.with_probe))
        for run in runs
    )
    return table(("run", "the client's failures", "no probe", "with a probe"), rows)


def summary(runs: Sequence[Run]) -> str:
    by_bottleneck: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_bottleneck[run.cell.bottleneck].append(run)
    rows = (
        (
            name,
            len(some),
            sum(run.is_hurt for run in some),
            sum(run.alone.pages == run.is_hurt for run in some),
            sum(run.with_probe.pages == run.is_hurt for run in some),
            sum(run.is_hurt and (run.alone.is_absorbed or run.with_probe.is_absorbed) for run in some),
        )
        for name, some in (*sorted(by_bottleneck.items()), ("all", runs))
    )
    header = "clients met", "runs", "client hurt", "agree, no probe", "agree, with a probe", 'hurt, yet "absorbed"'
    return table(header, rows)

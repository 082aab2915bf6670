"""An agent for `floodline demo`: it enrols and streams as any other, from simulated files, faster than life.

The demo starts it as `python -m floodline_agent.runtime.demo_agent`, and writes a `Part` to its standard input as
one line of JSON. Each further line is a time: the agent plays up to it, and answers with a line once the collector has
everything. It ends when its input does.
"""

import json
import select
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Literal

from floodline_agent.offline import FileOptions, judge_files
from floodline_agent.uplink.enrolment import enrol
from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_common import VERSION
from floodline_common.inputs import InputTally
from floodline_models.loader import shipped_versions
from floodline_proto.reports import QUIET_PERIOD, time_span
from floodline_proto.v1.report_pb2 import Health, Report, SourceHealth


@dataclass(frozen=True)
class Part:
    token: str
    state_dir: str
    kind: Literal["packets", "logs"]
    paths: list[str]
    # The router's networks, or the host's own address.
    addresses: list[str]
    sampling: int


def play(part: Part) -> None:
    enrol(part.token, Path(part.state_dir))
    uplink = Uplink(UplinkSettings(), Path(part.state_dir))
    tallies = [InputTally(Path(path), part.kind) for path in part.paths]
    uplink.start()
    options = FileOptions(protect=tuple(map(ip_network, part.addresses)), sampling_rate=part.sampling, is_kept=True)
    reports = (report for _, report in judge_files(tallies, options))
    report, played = next(reports, None), 0.0
    for until in _cues():
        while report and (span := time_span(report)) and span[1] <= (until or played):
            for logs in report.conditions:
                logs.speaks_for[:] = part.addresses
            uplink.send(report)
            report, played = next(reports, None), span[1]
        uplink.send(Report(health=_health(part, tallies, played)))
        if until:
            print("played" if uplink.flush() else uplink.problem, flush=True)
    uplink.close()


def _cues() -> Iterator[float | None]:
    """The times that the demo sends, and None for each quiet period in which it sends none."""
    while True:
        if not select.select([sys.stdin], [], [], QUIET_PERIOD)[0]:
            yield None
        elif line := sys.stdin.readline():
            yield float(line)
        else:
            return


def _source(part: Part, tally: InputTally, last_record: float) -> SourceHealth:
    return SourceHealth(
        kind="capture" if part.kind == "packets" else "file",
        name=tally.path.name,
        last_record=last_record,
        records_per_second=tally.records / max((tally.last or 0) - (tally.first or 0), 1),
        sampling=part.sampling if part.kind == "packets" else 0,
    )


def _health(part: Part, tallies: list[InputTally], last_record: float) -> Health:
    sources = [_source(part, tally, last_record) for tally in tallies]
    used = "forest" if part.kind == "packets" else ("logs", "requests")
    models = {name: number for name, number in shipped_versions().items() if name.startswith(used)}
    return Health(version=VERSION, models=models, sources=sources, simulated=True)


if __name__ == "__main__":
    part = Part(**json.loads(sys.stdin.readline()))
    print("ready", flush=True)
    play(part)

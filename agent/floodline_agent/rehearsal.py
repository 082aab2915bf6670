"""An agent for `floodline demo`: it enrols and streams as any other, from a simulated file, faster than life.

The demo starts it as `python -m floodline_agent.rehearsal`, and writes a `Part` to its standard input as one line of
JSON. It prints a line when it is ready, plays from the next line that it reads, prints another when the collector has
everything, and ends when its input does.
"""

import json
import select
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from ipaddress import ip_network
from pathlib import Path
from typing import Literal

from floodline_agent.pipeline import FileOptions, judge_files
from floodline_agent.uplink import Uplink
from floodline_agent.uplink.enrolment import enrol
from floodline_agent.uplink.settings import UplinkSettings
from floodline_common.inputs import InputTally
from floodline_models.loader import shipped_versions
from floodline_proto.reports import QUIET_PERIOD, time_span
from floodline_proto.v1.report_pb2 import Health, Report, SourceHealth


@dataclass(frozen=True)
class Part:
    token: str
    state_dir: str
    kind: Literal["packets", "logs"]
    path: str
    # The router's networks, or the host's own address.
    addresses: list[str]
    sampling: int
    # The simulated time at which the play begins, and how much faster than life it runs.
    start: float
    speed: float


def play(part: Part) -> None:
    enrol(part.token, Path(part.state_dir))
    uplink, tally = Uplink(UplinkSettings(), Path(part.state_dir)), InputTally(Path(part.path), part.kind)
    uplink.start()
    options = FileOptions(protect=tuple(map(ip_network, part.addresses)), sampling_rate=part.sampling)
    reports = [report for _, report in judge_files([tally], options)]
    print("ready", flush=True)
    sys.stdin.readline()
    began = time.monotonic()
    for report in reports:
        _, end = time_span(report) or (0, 0)
        time.sleep(max(0, began + (end - part.start) / part.speed - time.monotonic()))
        for logs in report.logs:
            logs.speaks_for[:] = part.addresses
        report.health.CopyFrom(_health(part, tally, end))
        uplink.send(report)
    uplink.flush()
    print("done", flush=True)
    while not select.select([sys.stdin], [], [], QUIET_PERIOD)[0]:
        uplink.send(Report(health=_health(part, tally, tally.last or 0)))
    uplink.close()


def _health(part: Part, tally: InputTally, last_record: float) -> Health:
    source = SourceHealth(
        kind="capture" if part.kind == "packets" else "file",
        name=tally.path.name,
        last_record=last_record,
        records_per_second=tally.records / max((tally.last or 0) - (tally.first or 0), 1),
        sampling=part.sampling if part.kind == "packets" else 0,
    )
    models = {
        name: number for name, number in shipped_versions().items() if ("forest" in name) == (part.kind == "packets")
    }
    return Health(version=version("floodline"), models=models, sources=[source], simulated=True)


if __name__ == "__main__":
    play(Part(**json.loads(sys.stdin.readline())))

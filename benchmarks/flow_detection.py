"""Detection and delay by sampling rate: labelled captures go through softflowd, and on through the agent's live path.

python -m benchmarks.flow_detection [--lab FOLDER]... [--captures FOLDER]...

--lab takes a folder from `floodline-train lab`, and --captures one with a manifest.tsv.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median

import click
import numpy as np

from floodline_agent.flows import FlowDecoder, FlowSettings
from floodline_agent.flows.playout import Playout
from floodline_agent.flows.records import Datagram
from floodline_agent.packets.columns import Packets
from floodline_agent.packets.witness import TICK, PacketWitness
from floodline_agent.packets.witness.settings import PacketSettings
from floodline_common.commands import say
from floodline_proto.v1.packets_pb2 import TargetWindow
from floodline_training.lab.exporter import export
from floodline_training.lab.simulated.scenarios import NEED_EVERY_PACKET
from floodline_training.packets.captures import Capture, listed_captures, recorded_captures

SAMPLING_RATES = (1, 100, 1000)
ACTIVE_TIMEOUT = 10
COLUMNS = (
    *("data", "sampling", "floods found", "rightly named", "slowest found", "fastest missed"),
    *("delay: median, worst", "error in peak rate: median, worst", "captures with a false alarm"),
)


@dataclass(frozen=True)
class Outcome:
    # The flood's busiest second, in packets; 0 for honest traffic.
    peak: int
    # An attack in honest traffic, or on another target than the flood's.
    false_alarm: bool
    vector: str = ""
    named: bool = False
    # From the flood's first packet to the verdict, by the agent's clock.
    delay: float = math.nan
    rate_error: float = math.nan


def _verdicts(datagrams: list[Datagram]) -> Iterator[tuple[float, TargetWindow]]:
    """Each window that forest A calls an attack, with the time on a clock that runs as the exports arrive."""
    settings = FlowSettings()
    decoder, playout, witness = FlowDecoder(settings), Playout(settings.max_delay), PacketWitness(PacketSettings())
    arrivals = [(time, list(batch)) for time, batch in groupby(datagrams, key=lambda datagram: datagram[0])]
    for (time, batch), (following, _) in zip(arrivals, [*arrivals[1:], (math.inf, [])], strict=False):
        for decoded in decoder.decode(batch):
            playout.add(decoded, time)
        for now in np.arange(time, min(following, time + 3 * ACTIVE_TIMEOUT), TICK).tolist():
            evidence = [each for rows in playout.advance(now) for each in witness.feed(rows)]
            for each in evidence + witness.advance(playout.watermark):
                yield from ((now, window) for window in each.targets if window.forest_a.attack)


def _judge(capture: Capture, packets: Packets, sampling: int) -> Outcome:
    verdicts = list(_verdicts(export(packets, sampling, ACTIVE_TIMEOUT)))
    if not capture.vectors:
        return Outcome(0, bool(verdicts))
    times = np.sort(capture.inbound(packets).time)
    times = times[(times >= capture.start) & (times <= capture.end)]
    peak = int((np.searchsorted(times, times + 1) - np.arange(len(times))).max())
    hits = [(now, window) for now, window in verdicts if window.target == capture.target]
    if not hits:
        return Outcome(peak, bool(verdicts))
    busiest = max((window for _, window in hits), key=lambda window: window.packets_per_second)
    vector, delay = busiest.fingerprint.vectors[0].name, hits[0][0] - float(times[0])
    error = abs(busiest.packets_per_second / peak - 1)
    return Outcome(peak, len(hits) < len(verdicts), vector, vector in capture.vectors, delay, error)


def _row(source: str, sampling: int, outcomes: list[Outcome]) -> str:
    found = [each for each in outcomes if each.vector]
    missed = [each.peak for each in outcomes if each.peak and not each.vector]
    delays, errors = [each.delay for each in found], [each.rate_error for each in found]
    cells = (
        *(source, f"1:{sampling:,}", f"{len(found)} of {len(found) + len(missed)}", sum(each.named for each in found)),
        f"{min(each.peak for each in found):,}" if found else "–",
        f"{max(missed):,}" if missed else "–",
        f"{median(delays):.0f} s, {max(delays):.0f} s" if found else "–",
        f"{median(errors):.0%}, {max(errors):.0%}" if found else "–",
        f"{sum(each.false_alarm for each in outcomes)} of {len(outcomes)}",
    )
    return f"| {' | '.join(map(str, cells))} |"


@click.command(help=__doc__)
@click.option("--lab", multiple=True, type=click.Path(exists=True, path_type=Path))
@click.option("--captures", multiple=True, type=click.Path(exists=True, path_type=Path))
def main(lab: tuple[Path, ...], captures: tuple[Path, ...]) -> None:
    sources = {
        "lab": [capture for folder in lab for capture in recorded_captures(folder)],
        "real": [capture for folder in captures for capture in listed_captures(folder)],
    }
    print(f"| {' | '.join(COLUMNS)} |\n|" + " --- |" * len(COLUMNS))
    for source, listed in sources.items():
        outcomes: dict[int, list[Outcome]] = {sampling: [] for sampling in SAMPLING_RATES}
        for capture in listed:
            if set(capture.vectors) & set(NEED_EVERY_PACKET):
                continue
            packets = capture.read()
            for sampling in SAMPLING_RATES:
                outcomes[sampling].append(outcome := _judge(capture, packets, sampling))
                if outcome.false_alarm or outcome.peak:
                    say(f"{capture.name} at 1:{sampling}: {outcome}")
        for sampling in SAMPLING_RATES if listed else ():
            print(_row(source, sampling, outcomes[sampling]), flush=True)


if __name__ == "__main__":
    main()

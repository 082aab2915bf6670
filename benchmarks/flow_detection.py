"""Detection and delay by sampling rate: labelled captures go through softflowd, and on through the agent's live path.

python -m benchmarks.flow_detection [--lab FOLDER]... [--captures FOLDER]...

Simulated traffic, which can be faster than any capture, always runs.
--lab takes a folder from `floodline-train lab`, and --captures one with a manifest.tsv.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path
from statistics import median

import click
import numpy as np

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import TICK, PacketSettings
from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.records import Datagram
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.views import Views
from floodline_agent.packets.columns import Packets
from floodline_common.commands import say
from floodline_proto.v1.packets_pb2 import TargetWindow
from floodline_training.lab.exporter import export
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, NEED_EVERY_PACKET
from floodline_training.lab.simulated.stage import Stage
from floodline_training.packets.captures import Capture, listed_captures, recorded_captures
from floodline_training.tables import table

SAMPLING_RATES = (1, 100, 1000)
ACTIVE_TIMEOUT = 10
SIMULATED_RATES = (300, 1000, 3000, 10_000, 30_000, 100_000, 1_000_000)
SIMULATED_FLOODS = (
    *("syn-flood", "ack-flood", "rst-flood", "syn-ack-reflection", "udp-flood", "icmp-flood", "fragment-flood"),
    *("dns-query-flood", "dns-amplification", "ntp-amplification"),
)
SIMULATED_SECONDS = 20
# Far from the seeds of training.
SEED = 890_000


@dataclass(frozen=True)
class Outcome:
    # Packets a second: a capture's busiest second, or a simulated flood's mean. 0 for honest traffic.
    peak: int
    # An attack in honest traffic, or on another target than the flood's.
    false_alarm: bool
    vector: str = ""
    named: bool = False
    # From the flood's first packet to the verdict, by the agent's clock.
    delay: float = math.nan
    rate_error: float = math.nan


def _verdicts(datagrams: list[Datagram], settings: FlowSettings) -> Iterator[tuple[float, TargetWindow]]:
    """Each window that forest A calls an attack, with the time on a clock that runs as the exports arrive."""
    decoder, views, witness = FlowDecoder(settings), Views(settings.max_delay), PacketWitness(PacketSettings())
    arrivals = [(time, list(batch)) for time, batch in groupby(datagrams, key=lambda datagram: datagram[0])]
    for (time, batch), (following, _) in zip(arrivals, [*arrivals[1:], (math.inf, [])], strict=False):
        for decoded in decoder.decode(batch):
            views.add(decoded, time)
        for now in np.arange(time, min(following, time + 3 * ACTIVE_TIMEOUT), TICK).tolist():
            # One exporter has one view, once it has sent a flow.
            for played in views.advance(now):
                evidence = [each for rows in played.batches for each in witness.feed(rows)]
                for each in evidence + witness.advance(played.watermark):
                    yield from ((now, window) for window in each.targets if window.forest_a.attack)


def _outcome(
    verdicts: list[tuple[float, TargetWindow]], target: str, vectors: tuple[str, ...], began: float, peak: int
) -> Outcome:
    hits = [(now, window) for now, window in verdicts if window.target == target]
    if not hits:
        return Outcome(peak, bool(verdicts))
    busiest = max((window for _, window in hits), key=lambda window: window.packets_per_second)
    vector, error = busiest.fingerprint.vectors[0].name, busiest.packets_per_second / peak - 1
    return Outcome(peak, len(hits) < len(verdicts), vector, vector in vectors, hits[0][0] - began, error)


def _judge_capture(capture: Capture, packets: Packets, sampling: int) -> Outcome:
    verdicts = list(_verdicts(export(packets, sampling, ACTIVE_TIMEOUT), FlowSettings()))
    if not capture.vectors:
        return Outcome(0, bool(verdicts))
    times = np.sort(capture.inbound(packets).time)
    times = times[(times >= capture.start) & (times <= capture.end)]
    peak = int((np.searchsorted(times, times + 1) - np.arange(len(times))).max())
    return _outcome(verdicts, capture.target, capture.vectors, float(times[0]), peak)


def _judge_simulated(name: str, sampling: int, rate: int | None = None) -> Outcome:
    """A steady flood at `rate`, or an honest scene. The simulator samples, as softflowd could not be fed that fast."""
    seed = (SEED, sampling, rate or 0, *name.encode())
    phase = np.random.default_rng(seed).uniform(0, ACTIVE_TIMEOUT)
    stage = Stage(seed, SIMULATED_SECONDS, sampling=sampling, epoch=1_700_000_000 + phase)
    vectors = stage.play(FLOODS[name], rate=rate, attack=True) if rate else stage.play(HONEST[name])
    traffic = stage.traffic()
    inbound = traffic.packets.take(traffic.inbound)
    exported = export(replace(inbound, weight=np.ones(len(inbound), np.float32)), 1, ACTIVE_TIMEOUT)
    verdicts = list(_verdicts(exported, FlowSettings(sampling_rate=sampling)))
    if not vectors:
        return Outcome(0, bool(verdicts))
    return _outcome(verdicts, stage.target, vectors, stage.epoch, round(len(inbound) * sampling / SIMULATED_SECONDS))


def _flood_cells(outcomes: list[Outcome]) -> dict[str, object]:
    found = [each for each in outcomes if each.vector]
    delays, errors = [each.delay for each in found], [each.rate_error for each in found]
    return {
        "floods found": f"{len(found)} of {sum(each.peak > 0 for each in outcomes)}",
        "rightly named": sum(each.named for each in found),
        "delay: median, worst": f"{median(delays):.0f} s, {max(delays):.0f} s" if found else "–",
        "error in peak rate: median, worst": f"{median(map(abs, errors)):.0%}, {max(errors, key=abs):+.0%}"
        if found
        else "–",
    }


def _false_alarms(outcomes: list[Outcome]) -> str:
    return f"{sum(each.false_alarm for each in outcomes)} of {len(outcomes)}"


def _told(name: str, sampling: int, outcome: Outcome) -> Outcome:
    if outcome.false_alarm or outcome.peak:
        say(f"{name} at 1:{sampling}: {outcome}")
    return outcome


def _capture_rows(source: str, captures: list[Capture]) -> Iterator[dict[str, object]]:
    by_sampling: defaultdict[int, list[Outcome]] = defaultdict(list)
    for capture in captures:
        if not set(capture.vectors) & set(NEED_EVERY_PACKET):
            packets = capture.read()
            for sampling in SAMPLING_RATES:
                by_sampling[sampling].append(_told(capture.name, sampling, _judge_capture(capture, packets, sampling)))
    for sampling, outcomes in by_sampling.items():
        found = [each.peak for each in outcomes if each.vector]
        missed = [each.peak for each in outcomes if each.peak and not each.vector]
        yield {
            **{"data": source, "sampling": f"1:{sampling:,}", **_flood_cells(outcomes)},
            "slowest found": f"{min(found):,}" if found else "–",
            "fastest missed": f"{max(missed):,}" if missed else "–",
            "captures with a false alarm": _false_alarms(outcomes),
        }


def _simulated_flood_rows() -> Iterator[dict[str, object]]:
    for sampling, rate in product(SAMPLING_RATES, SIMULATED_RATES):
        if 3 <= rate / sampling <= 1000:
            outcomes = [_told(name, sampling, _judge_simulated(name, sampling, rate)) for name in SIMULATED_FLOODS]
            yield {"sampling": f"1:{sampling:,}", "simulated packets a second": f"{rate:,}", **_flood_cells(outcomes)}


def _simulated_honest_rows() -> Iterator[dict[str, object]]:
    for sampling in SAMPLING_RATES:
        outcomes = [_told(name, sampling, _judge_simulated(name, sampling)) for name in HONEST]
        yield {"sampling": f"1:{sampling:,}", "simulated honest scenes with a false alarm": _false_alarms(outcomes)}


def _print_table(rows: list[dict[str, object]]) -> None:
    if rows:
        print(table(list(rows[0]), [list(row.values()) for row in rows]), end="\n\n", flush=True)


@click.command(help=__doc__)
@click.option("--lab", multiple=True, type=click.Path(exists=True, path_type=Path))
@click.option("--captures", multiple=True, type=click.Path(exists=True, path_type=Path))
def main(lab: tuple[Path, ...], captures: tuple[Path, ...]) -> None:
    recorded = [capture for folder in lab for capture in recorded_captures(folder)]
    real = [capture for folder in captures for capture in listed_captures(folder)]
    _print_table([*_capture_rows("lab", recorded), *_capture_rows("real", real)])
    _print_table(list(_simulated_flood_rows()))
    _print_table(list(_simulated_honest_rows()))


if __name__ == "__main__":
    main()

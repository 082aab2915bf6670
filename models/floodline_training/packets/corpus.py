"""Gathers the training data, in two parts that share no scenario and no capture."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_network

import numpy as np

from floodline_agent.packets.columns import Packets, address_parts, concatenate
from floodline_common.inputs import Progress, no_progress
from floodline_training.lab.exporter import export, flow_rows
from floodline_training.lab.simulated import views
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, NEED_EVERY_PACKET, simulate
from floodline_training.lab.simulated.stage import Stage, Traffic
from floodline_training.packets.captures import Capture
from floodline_training.packets.examples import Examples, examples_of, label_by_capture, label_by_packet, pool

SIMULATED = "simulated"
# Scenarios with more ways to vary, or that lie close to the other class, are drawn this many times a round.
_REPEATS = {
    "udp-flood": 6,
    **dict.fromkeys(("syn-flood", "ack-flood"), 4),
    **dict.fromkeys(("udp-amplification", "dns-query-flood", "http-flood"), 3),
    **dict.fromkeys(("udp-socket-flood", "rst-flood", "syn-ack-reflection", "fragment-flood", "icmp-flood"), 2),
    **dict.fromkeys(("dns-amplification", "other-amplification", "slowloris"), 2),
    **dict.fromkeys(("dns-resolver", "video", "port-scan", "poller"), 4),
    **dict.fromkeys(("load-test", "dns-server", "flash-crowd", "tunnel"), 3),
    **dict.fromkeys(("fragmented", "monitoring", "calls", "lock-step", "bittorrent"), 2),
    **dict.fromkeys(("game-server", "quic-download", "quic-server"), 2),
}
_ROWS_PER_SCENARIO, _ROWS_PER_CAPTURE = 3, 8
# Honest captures are mostly of one user. Played this much faster, they stand for a busier network.
_SPEED_UP = 8
_OVERLAID_SECONDS, _EXPORTED_SECONDS = 6, 30


def scenario_seeds(first_seed: int, rounds: int) -> list[tuple[str, int]]:
    """Seeds lie in the thousand from `first_seed`."""
    return [
        (name, first_seed + number)
        for name in (*HONEST, *FLOODS)
        for number in range(min(rounds * _REPEATS.get(name, 1), 1000))
    ]


def simulated_examples(first_seed: int, rounds: int, progress: Progress = no_progress) -> Examples:
    parts = []
    chosen = scenario_seeds(first_seed, rounds)
    for done, (name, seed) in enumerate(chosen):
        scenario = simulate(name, seed)
        label = label_by_packet(scenario.traffic, scenario.vectors)
        parts.append(examples_of(scenario.traffic.packets, label, f"{name}/{seed}", SIMULATED, name))
        progress(done / len(chosen))
    return pool([part.at_most(_ROWS_PER_SCENARIO) for part in parts])


def split_captures(captures: Sequence[Capture]) -> tuple[list[Capture], list[Capture]]:
    """For forests A and B. A often decides alone, so it gets two of every three."""
    usable = sorted((capture for capture in captures if capture.may_train), key=lambda c: (c.vectors, c.origin, c.path))
    return [capture for number, capture in enumerate(usable) if number % 3 != 2], usable[2::3]


def capture_examples(captures: Sequence[Capture], seed: int, progress: Progress = no_progress) -> list[Examples]:
    parts = []
    for number, capture in enumerate(captures):
        packets, rng = capture.read(), np.random.default_rng((seed, number))
        names = capture.name, capture.origin, capture.vectors[0] if capture.vectors else "honest"
        for view in _views(capture, packets, rng):
            parts.append(examples_of(view, label_by_capture(capture), *names).at_most(_ROWS_PER_CAPTURE))
        if not capture.vectors and len(packets) and ip_network(capture.target).num_addresses == 1:
            flood, vectors, traffic = _overlay(capture, packets, rng)
            overlaid = examples_of(traffic.packets, label_by_packet(traffic, vectors), *names[:2], flood)
            parts.append(overlaid.take(overlaid.is_flood).at_most(_ROWS_PER_SCENARIO))
        progress(number / len(captures))
    return parts


def as_traffic(packets: Packets) -> Traffic:
    return Traffic(packets, np.zeros(len(packets), bool), np.ones(len(packets), bool))


def _views(capture: Capture, packets: Packets, rng: np.random.Generator) -> Iterator[Packets]:
    directions = [packets, capture.inbound(packets)] if capture.fair_inbound else [packets]
    yield from directions
    if not capture.vectors and capture.origin != "lab" and len(packets):
        yield from (
            replace(view, time=packets.time[0] + (view.time - packets.time[0]) / _SPEED_UP) for view in directions
        )
    if not set(capture.vectors) & set(NEED_EVERY_PACKET) and capture.fair_inbound:
        traffic = as_traffic(directions[rng.integers(2)])
        yield views.sampled(traffic, 100, rng).packets
        for one_in in (1, 100, 1000):
            yield _exported(traffic, one_in, rng)


def has_exporter() -> bool:
    return shutil.which("softflowd") is not None


def _exported(traffic: Traffic, one_in: int, rng: np.random.Generator) -> Packets:
    if has_exporter():
        return flow_rows(export(_busiest(traffic.packets), one_in))
    return views.as_flows(views.sampled(traffic, one_in, rng)).packets


def _busiest(packets: Packets) -> Packets:
    """The exporter runs once for each period, so it gets only the stretch with the most packets."""
    if not len(packets):
        return packets
    times = np.sort(packets.time)
    start = times[(np.searchsorted(times, times + _EXPORTED_SECONDS) - np.arange(len(times))).argmax()]
    return packets.take((packets.time >= start) & (packets.time < start + _EXPORTED_SECONDS))


def _overlay(capture: Capture, packets: Packets, rng: np.random.Generator) -> tuple[str, tuple[str, ...], Traffic]:
    """A simulated flood on the capture's own target, over a few seconds of its real traffic."""
    start = float(np.median(packets.time)) - _OVERLAID_SECONDS / 2
    name = str(rng.choice([name for name in FLOODS if name != "slowloris"]))
    stage = Stage(
        int(rng.integers(1 << 31)), _OVERLAID_SECONDS, version=ip_network(capture.target).version, epoch=start
    )
    vectors = stage.play(FLOODS[name], attack=True)
    flood = views.inbound_only(stage.traffic()).packets
    flood.dst_hi[:], flood.dst_lo[:] = address_parts(capture.target)
    real = packets.take((packets.time >= start) & (packets.time < start + _OVERLAID_SECONDS))
    both = concatenate([flood, real])
    traffic = replace(as_traffic(both), attack=np.arange(len(both)) < len(flood))
    return name, vectors, traffic.take(np.argsort(both.time, kind="stable"))

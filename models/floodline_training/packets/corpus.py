"""Gathers the training data, in two parts that share no scenario and no capture."""

import math
import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import ip_network
from pathlib import Path

import numpy as np

from floodline_agent.packets.columns import Packets, address_parts, concatenate
from floodline_common.inputs import Progress, no_progress
from floodline_training.lab.exporter import export, flow_rows
from floodline_training.lab.simulated import views
from floodline_training.lab.simulated.scenarios import (
    FLOODS,
    HONEST,
    IMITATIONS,
    NEED_EVERY_PACKET,
    Scenario,
    View,
    needs_every_packet,
    simulate,
    sparse_view,
)
from floodline_training.lab.simulated.stage import Stage, Traffic
from floodline_training.packets.cache import cached
from floodline_training.packets.captures import Capture
from floodline_training.packets.examples import Examples, examples_of, label_by_capture, label_by_packet, pool
from floodline_training.packets.scenes.answered import answered_scenario, beside_a_service_scenario
from floodline_training.packets.scenes.botnets import small_botnet_scenario
from floodline_training.packets.scenes.contrasts import (
    chance_port_scenario,
    contrast_scenario,
    first_second_scenario,
    light_syn_scenario,
    ordinary_syn_scenario,
    repeated_probes_scenario,
    sampled_syn_scenario,
    steady_spray_scenario,
)
from floodline_training.packets.scenes.faint import faint_scenario
from floodline_training.packets.scenes.heavy import heavy_scenario
from floodline_training.packets.scenes.unanswered import keepalives_scenario, lasting_feed_scenario

SIMULATED = "simulated"
_CLOSE_UP, _SPARSE = "close-up", "sparse"
SEEDS_PER_FOREST = 10_000
_OWN_SCENES = {
    "heavy": heavy_scenario,
    "contrast": contrast_scenario,
    "sampled-syn": sampled_syn_scenario,
    "first-second": first_second_scenario,
    "light-syn": light_syn_scenario,
    "ordinary-syn": ordinary_syn_scenario,
    "chance-port": chance_port_scenario,
    "repeated-probes": repeated_probes_scenario,
    "small-botnet": small_botnet_scenario,
    "steady-spray": steady_spray_scenario,
    "answered": answered_scenario,
    "beside-a-service": beside_a_service_scenario,
    "faint": faint_scenario,
    "keepalives": keepalives_scenario,
    "lasting-feed": lasting_feed_scenario,
}
# Scenarios with more ways to vary, or that lie close to the other class, are drawn this many times a round.
_REPEATS = {
    "heavy": 30,
    "contrast": 25,
    "sampled-syn": 6,
    "first-second": 3,
    "light-syn": 4,
    "ordinary-syn": 6,
    "chance-port": 3,
    "repeated-probes": 2,
    "small-amplification": 8,
    "small-botnet": 20,
    "steady-spray": 6,
    "answered": 20,
    "beside-a-service": 4,
    "faint": 8,
    "keepalives": 8,
    "lasting-feed": 4,
    "http-flood": 12,
    "port-scan": 12,
    _CLOSE_UP: 12,
    _SPARSE: 24,
    **dict.fromkeys(("udp-flood", "syn-flood"), 6),
    "ack-flood": 4,
    **dict.fromkeys(("udp-amplification", "dns-query-flood", "udp-bot-flood", "request-flood"), 3),
    **dict.fromkeys(("udp-socket-flood", "rst-flood", "syn-ack-reflection", "fragment-flood", "icmp-flood"), 2),
    **dict.fromkeys(("dns-amplification", "other-amplification", "slowloris"), 2),
    **dict.fromkeys(("ack-socket-flood", "port-sweep-flood", "connection-flood"), 2),
    **dict.fromkeys(("served-port-flood", "spraying-flood"), 2),
    **dict.fromkeys(("dns-resolver", "video", "poller"), 4),
    **dict.fromkeys(("load-test", "dns-server", "flash-crowd", "tunnel"), 3),
    **dict.fromkeys(("fragmented", "monitoring", "calls", "lock-step", "bittorrent", "upload", "download"), 2),
    **dict.fromkeys(("game-server", "quic-download", "quic-server", "file-server"), 2),
    **dict.fromkeys(("service-down", "health-checks", "syslog", "stun-server"), 2),
    # These are costly to play, and much alike.
    **dict.fromkeys((*IMITATIONS, "slow-read"), 0.25),
}
# Light floods are cheap to play and hardest to tell from their honest neighbours, so both are played again, with every
# packet seen. Each flood has its range of rates.
_CLOSE_UPS = (
    *[("syn-flood", (100, 1500))] * 6,
    *[("request-flood", (4000, 9000))] * 3,
    *((name, (150, 1500)) for name in ("ack-flood", "udp-flood", "rst-flood", "icmp-flood", "dns-amplification")),
    *((name, None) for name in ("connection-flood", "small-amplification", "dns-query-flood")),
    *((name, None) for name in ("port-scan", "port-scan", "port-scan", "service-down", "health-checks", "deploy")),
    *((name, None) for name in ("syslog", "stun-server", "time-server", "dns-server", "video", "fragmented")),
)
# A router's samples and flow records tell least, so they need the most examples.
_SPARSE_SCENES = (
    *(name for name in HONEST if not needs_every_packet(name)),
    *("served-port-flood", "spraying-flood", "ack-flood", "ack-socket-flood", "syn-flood", "udp-flood", "rst-flood"),
)
_ROWS_PER_SCENARIO, _ROWS_PER_CAPTURE = 3, 8
_SEEDS_IN_A_FILE = 10
_CLOSE_UP_SEEDS = 1 << 40
_WATCHED_BEFORE = 3.0
# Honest captures are mostly of one user. Played this much faster, they stand for a busier network.
_SPEED_UP = 8
_OVERLAID_SECONDS, _EXPORTED_SECONDS = 6, 30


def simulated_examples(first_seed: int, rounds: int, cache: Path | None, progress: Progress = no_progress) -> Examples:
    """Seeds lie in the SEEDS_PER_FOREST from `first_seed`."""
    parts, names = [], (*HONEST, *FLOODS, _CLOSE_UP, _SPARSE, *_OWN_SCENES)
    for done, name in enumerate(names):
        # Honest scenes are played twice as often, since honest traffic that is accused may be banned.
        count = math.ceil(rounds * _REPEATS.get(name, 1) * (2 if name in HONEST else 1))
        seeds = range(first_seed, first_seed + min(count, SEEDS_PER_FOREST))
        for batch in (seeds[first : first + _SEEDS_IN_A_FILE] for first in range(0, len(seeds), _SEEDS_IN_A_FILE)):
            parts.append(cached(cache, f"{name}-{batch[0]}-{batch[-1]}", partial(_scene_examples, name, batch)))
        progress(done / len(names))
    return pool(parts)


def _scenario(name: str, seed: int) -> Scenario:
    # Some facts show only to a sensor that was already watching.
    past = _WATCHED_BEFORE * (seed % 3 == 0)
    if name in _OWN_SCENES:
        return _OWN_SCENES[name](seed)
    if name == _SPARSE:
        view = sparse_view(np.random.default_rng(seed))
        return simulate(_SPARSE_SCENES[seed % len(_SPARSE_SCENES)], seed + 2 * _CLOSE_UP_SEEDS, view, past=past)
    if name != _CLOSE_UP:
        return simulate(name, seed, past=past)
    (name, rates), rng = _CLOSE_UPS[seed % len(_CLOSE_UPS)], np.random.default_rng(seed)
    rate = float(np.exp(rng.uniform(*np.log(rates)))) if rates else None
    return simulate(name, seed + _CLOSE_UP_SEEDS, View(bool(rng.random() < 0.5)), 2.5, past, rate=rate)


def _scene_examples(name: str, seeds: Sequence[int]) -> Examples:
    parts = []
    for seed in seeds:
        scenario = _scenario(name, seed)
        label = label_by_packet(scenario.traffic, scenario.vectors)
        examples = examples_of(scenario.traffic.packets, label, f"{name}/{seed}", SIMULATED, scenario.name)
        parts.append(examples.take(examples.window > scenario.onset).at_most(_ROWS_PER_SCENARIO))
    return pool(parts)


def split_captures(captures: Sequence[Capture]) -> tuple[list[Capture], list[Capture]]:
    """For forests A and B. A often decides alone, so it gets two of every three."""
    usable = sorted((capture for capture in captures if capture.may_train), key=lambda c: (c.vectors, c.origin, c.path))
    return [capture for number, capture in enumerate(usable) if number % 3 != 2], usable[2::3]


def capture_examples(
    captures: Sequence[Capture], seed: int, cache: Path | None, progress: Progress = no_progress
) -> list[Examples]:
    parts = []
    for number, capture in enumerate(captures):
        identity = zlib.crc32(f"{capture} {capture.path.stat().st_mtime}".encode())
        parts.append(cached(cache, f"capture-{identity}-{seed}", partial(_capture_examples, capture, seed)))
        progress(number / len(captures))
    return parts


def _capture_examples(capture: Capture, seed: int) -> Examples:
    packets, rng = capture.read(), np.random.default_rng((seed, *capture.name.encode()))
    names = capture.name, capture.origin, capture.vectors[0] if capture.vectors else "honest"
    label = label_by_capture(capture)
    parts = [examples_of(view, label, *names).at_most(_ROWS_PER_CAPTURE) for view in _views(capture, packets, rng)]
    if not capture.vectors and len(packets) and ip_network(capture.target).num_addresses == 1:
        flood, vectors, traffic = _overlay(capture, packets, rng)
        overlaid = examples_of(traffic.packets, label_by_packet(traffic, vectors), *names[:2], flood)
        parts.append(overlaid.take(overlaid.is_flood).at_most(_ROWS_PER_SCENARIO))
    return pool(parts)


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
    name = str(rng.choice([name for name in FLOODS if name not in (*NEED_EVERY_PACKET, *IMITATIONS)]))
    stage = Stage(
        int(rng.integers(1 << 31)),
        _OVERLAID_SECONDS,
        version=ip_network(capture.target).version,
        epoch=start,
        shows_replies=False,
    )
    vectors = stage.play(FLOODS[name], attack=True)
    flood = views.inbound_only(stage.traffic()).packets
    flood.dst_hi[:], flood.dst_lo[:] = address_parts(capture.target)
    real = packets.take((packets.time >= start) & (packets.time < start + _OVERLAID_SECONDS))
    both = concatenate([flood, real])
    traffic = replace(as_traffic(both), attack=np.arange(len(both)) < len(flood))
    return name, vectors, traffic.take(np.argsort(both.time, kind="stable"))

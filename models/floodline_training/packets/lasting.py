"""Scenes that last longer than a verdict takes, with many windows kept of each.

A false attack needs only a few bad windows in a row, so the rarest shapes of honest traffic have to be in training.
Floods last as long here, or lasting would itself look honest.
"""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_common.inputs import Progress
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, View, needs_every_packet, simulate, sparse_view
from floodline_training.packets.cache import cached
from floodline_training.packets.corpus import SIMULATED
from floodline_training.packets.examples import Examples, examples_of, label_by_packet, pool

_SECONDS, _ROWS_PER_CLASS = 5, 10
# How a scene is seen: as a router shows it, with every packet, or in any way and after a longer past. Each way has its
# first seed, apart from those of all other training and of the evaluation, and its honest and flood plays in a round.
_WAYS = {"sparse": (3 << 40, 2, 1), "whole": (4 << 40, 2, 1), "any": (6 << 40, 8, 0)}


def lasting_examples(first_seed: int, rounds: int, cache: Path | None, progress: Progress) -> Examples:
    parts = []
    for turn, (seen, (_, *plays)) in product(range(rounds), _WAYS.items()):
        seed = first_seed + max(plays) * turn
        for kind, names, count in zip(("honest", "floods"), (list(HONEST), list(FLOODS)), plays, strict=True):
            if seeds := range(seed, seed + count):
                parts.append(cached(cache, f"{seen}-{kind}-{seed}", partial(_played, seen, names, seeds)))
        progress((turn + 1) / rounds)
    return _without_glimpsed_syns(pool(parts))


def _without_glimpsed_syns(examples: Examples) -> Examples:
    """Samples miss handshakes, so more honest SYNs there would only hide light SYN floods."""
    column = dict(zip(COLUMN, examples.features.T, strict=True))
    are_glimpsed = (column["traffic_class"] == TrafficClass.SYN) & (column["packets_per_record"] >= 1)
    return examples.take(examples.is_flood | ~are_glimpsed)


def _played(seen: str, names: list[str], seeds: range) -> Examples:
    parts = []
    for seed, name in product(seeds, names):
        if seen == "sparse" and needs_every_packet(name):
            continue
        rng = np.random.default_rng((seed, *name.encode()))
        if seen == "any":
            view, past = None, rng.choice((0, 12))
        else:
            view = sparse_view(rng) if seen == "sparse" else View(bool(rng.random() < 0.55))
            past = rng.choice((0, 0, 0, 6))
        scenario = simulate(name, _WAYS[seen][0] + seed, view, _SECONDS, past)
        label = label_by_packet(scenario.traffic, scenario.vectors)
        examples = examples_of(scenario.traffic.packets, label, f"more-{name}/{seed}", SIMULATED, name)
        if scenario.vectors:
            examples = examples.take(examples.window > scenario.onset)
        parts.append(examples.at_most(_ROWS_PER_CLASS))
    return pool(parts)

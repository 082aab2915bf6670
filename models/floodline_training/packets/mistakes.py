"""The rare honest windows that look like floods. A draft forest picks them out of far more than could be trained on.

They are all of samples and flow records, where nearly every false attack is made. The same for whole captures leaves
the forest too unsure of a brief flood.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from floodline_agent.detect.measure.features.names import COLUMN, WINDOW_FEATURES
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_common.inputs import Progress
from floodline_training.lab.simulated.scenarios import HONEST, needs_every_packet, simulate, sparse_view
from floodline_training.packets.cache import cached
from floodline_training.packets.corpus import SIMULATED
from floodline_training.packets.examples import Examples, examples_of, pool
from floodline_training.packets.forest import BlendedForest

_PLAYS_A_ROUND, _SECONDS, _ROWS_PER_CLASS = 2, 5, 10
# Apart from the seeds of all other training, and of the evaluation.
_SEEDS = 3 << 40
_DRAFT_TREES, _SUSPECT = 16, 0.4


def more_honest_examples(first_seed: int, rounds: int, cache: Path | None, progress: Progress) -> Examples:
    parts = []
    for turn in range(rounds):
        seeds = [first_seed + turn * _PLAYS_A_ROUND + play for play in range(_PLAYS_A_ROUND)]
        parts.append(cached(cache, f"sparse-honest-{seeds[0]}", partial(_played, seeds)))
        progress((turn + 1) / rounds)
    return pool(parts)


def _played(seeds: Sequence[int]) -> Examples:
    parts = []
    for seed, name in product(seeds, (name for name in HONEST if not needs_every_packet(name))):
        rng = np.random.default_rng((seed, *name.encode()))
        packets = simulate(name, _SEEDS + seed, sparse_view(rng), _SECONDS, rng.choice((0, 0, 0, 6))).traffic.packets
        examples = examples_of(packets, lambda *_: False, f"more-{name}/{seed}", SIMULATED, name)
        parts.append(examples.at_most(_ROWS_PER_CLASS))
    return pool(parts)


def mistaken(honest: Examples, training: Examples, seed: int) -> Examples:
    """Those of `honest` that a forest which was fitted to `training` suspects."""
    columns = slice(len(WINDOW_FEATURES))
    # Samples miss handshakes, so more honest SYNs there would only hide light SYN floods.
    honest = honest.take(honest.features[:, COLUMN["traffic_class"]] != TrafficClass.SYN)
    draft = BlendedForest(_DRAFT_TREES, seed).fit(training.features[:, columns], training.is_flood)
    return honest.take(draft.predict_proba(honest.features[:, columns])[:, 1] >= _SUSPECT)

"""Trains forests A and B, each on its own data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.measure.features.change import CHANGE_FEATURES
from floodline_agent.detect.measure.features.names import WINDOW_FEATURES
from floodline_common.inputs import Progress, no_progress
from floodline_models.loader import Manifest
from floodline_training.packets.adjustments import for_forest_a, for_forest_b
from floodline_training.packets.captures import Capture
from floodline_training.packets.corpus import (
    SEEDS_PER_FOREST,
    capture_examples,
    has_exporter,
    simulated_examples,
    split_captures,
)
from floodline_training.packets.examples import Examples, pool
from floodline_training.packets.export import export_forest
from floodline_training.packets.fitting import find_recipe
from floodline_training.packets.lasting import lasting_examples

# Beside change, forest B reads only enough to tell an honest surge from one that nobody wanted.
_SHARED_FEATURES = (
    *("traffic_class", "packet_rate", "sources", "conversations", "mean_payload", "destination_ports"),
    *("unwanted_share", "senseless_share", "handshake_share", "client_share", "answering_ratio", "packets_per_record"),
    *("pace_per_source", "conversation_packets", "leads_per_prefix", "payload_variation", "stream_share"),
    *("payload_spread", "retry_share"),
)
OFFERED_FEATURES = (WINDOW_FEATURES, (*_SHARED_FEATURES, *CHANGE_FEATURES))
# The first release's forests read the first so many features, and so the rulings that it stored hold those.
_FIRST_RELEASE_FEATURES = 61
# A ruling is one row, and has to outweigh the simulated floods that resemble it.
_FALSE_ALARM_WEIGHT = 20


@dataclass(frozen=True)
class Material:
    """What a training run draws on."""

    captures: Sequence[Capture]
    seed: int
    rounds: int
    # A folder that keeps the examples between runs.
    cache: Path | None = None

    def examples(self, forest: int, progress: Progress = no_progress) -> Examples:
        # Captures first, so that a bad one is refused before minutes of simulation.
        captures = split_captures(self.captures)[forest]
        real = capture_examples(captures, self.seed, self.cache, lambda share: progress(0.2 * share))
        first_seed = (self.seed * len(FOREST_NAMES) + forest) * SEEDS_PER_FOREST
        # Forest A often decides alone, and has far more features to learn.
        rounds = max(self.rounds // (1 + forest), 1)
        simulated = simulated_examples(first_seed, rounds, self.cache, lambda share: progress(0.2 + 0.4 * share))
        lasting = lasting_examples(first_seed, rounds, self.cache, lambda share: progress(0.6 + 0.4 * share))
        examples = pool([simulated, *real, lasting])
        return (for_forest_b if forest else for_forest_a)(examples, self.seed)


def train_forests(
    material: Material,
    out: Path,
    false_alarms: Sequence[Sequence[float]],
    progress: Sequence[Progress],
    say: Callable[[str], None],
) -> list[Manifest]:
    """`false_alarms` holds the features of attacks that an admin ruled out, as the shipped forest A reads them."""
    if material.captures and not has_exporter():
        say("softflowd is not installed, so the captures' flow records are simulated")
    manifests = []
    for number, name in enumerate(FOREST_NAMES):
        examples = material.examples(number, progress[number])
        say(f"{name}: choosing features and tuning on {len(examples):,} examples")
        recipe = find_recipe(examples, OFFERED_FEATURES[number], material.seed + number)
        examples = pool([examples, _rulings(examples, false_alarms)])
        forest = recipe.fit(examples, material.seed + number)
        notes = {"seed": material.seed, "rounds": material.rounds}
        manifests.append(export_forest(forest, recipe, examples, out / name, notes))
    return manifests


def _rulings(examples: Examples, false_alarms: Sequence[Sequence[float]]) -> Examples:
    """A ruling has only the features that forest A read. The nearest known example lends it the others."""
    lent = [examples.take(np.zeros(0, np.intp))]
    for columns in (Forest(FOREST_NAMES[0]).columns, list(range(_FIRST_RELEASE_FEATURES))) if false_alarms else ():
        known = examples.features[:, columns]
        for row in (np.array(row, np.float32) for row in false_alarms if len(row) == len(columns)):
            nearest = (((known - row) / (known.std(axis=0) + 1e-6)) ** 2).sum(axis=1).argmin()
            lent.append(examples.take(np.full(_FALSE_ALARM_WEIGHT, nearest)))
            lent[-1].features[:, columns], lent[-1].is_flood[:] = row, False
    return pool(lent)

"""Trains forests A and B, each on its own data."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.measure.features import FEATURES
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_common.inputs import Progress, no_progress
from floodline_models.loader import Manifest
from floodline_training.packets.captures import Capture
from floodline_training.packets.corpus import capture_examples, has_exporter, simulated_examples, split_captures
from floodline_training.packets.examples import Examples, pool
from floodline_training.packets.export import export_forest
from floodline_training.packets.fitting import find_recipe

# Each training seed owns this many scenario seeds: a thousand for each forest, and the rest for evaluation.
SEEDS_PER_RUN = 3000
_CACHE_FORMAT = 1
_HAMMERING_CONNECTIONS = 100
# A ruling is one row, and has to outweigh the simulated floods that resemble it.
_FALSE_ALARM_WEIGHT = 20


@dataclass(frozen=True)
class Material:
    """What a training run draws on."""

    captures: Sequence[Capture]
    seed: int
    rounds: int
    # A folder that keeps the simulated examples between runs.
    cache: Path | None = None

    def examples(self, forest: int, progress: Progress = no_progress) -> Examples:
        # Captures first, so that a bad one is refused before minutes of simulation.
        real = capture_examples(split_captures(self.captures)[forest], self.seed, lambda share: progress(0.2 * share))
        first_seed = self.seed * SEEDS_PER_RUN + 1000 * forest
        # Forest A often decides alone, so it gets two thirds of the time.
        rounds = max(self.rounds // (1 + forest), 1)
        return pool([self._simulated(first_seed, rounds, lambda share: progress(0.2 + 0.8 * share)), *real])

    def _simulated(self, first_seed: int, rounds: int, progress: Progress) -> Examples:
        if self.cache is None:
            return simulated_examples(first_seed, rounds, progress)
        names = hashlib.sha256(" ".join(FEATURES).encode()).hexdigest()[:8]
        path = self.cache / f"simulated-v{_CACHE_FORMAT}-{names}-{first_seed}-{rounds}.npz"
        if not path.exists():
            examples = simulated_examples(first_seed, rounds, progress)
            self.cache.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npz")
            np.savez_compressed(partial, **{field.name: getattr(examples, field.name) for field in fields(Examples)})
            partial.replace(path)
        with np.load(path) as saved:
            return Examples(**saved)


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
        if name == "forest_b":
            examples = with_hammering_as_floods(examples)
        say(f"{name}: choosing features and tuning on {len(examples):,} examples")
        recipe = find_recipe(examples, material.seed + number)
        examples = pool([examples, _rulings(examples, false_alarms)])
        forest = recipe.fit(examples, material.seed + number)
        notes = {"seed": material.seed, "rounds": material.rounds}
        manifests.append(export_forest(forest, recipe, examples, out / name, notes))
    return manifests


def with_hammering_as_floods(examples: Examples) -> Examples:
    """B's verdict counts only beside symptoms, and a load test of a hundred connections that hurts is a flood."""
    traffic_class, conversations, handshakes = (
        examples.features[:, FEATURES.index(name)] for name in ("lane", "conversations", "handshake_share")
    )
    are_many = 2**conversations >= _HAMMERING_CONNECTIONS
    hammers = (traffic_class == TrafficClass.WEB_REQUEST) & are_many & (handshakes >= 0)
    return replace(examples, is_flood=examples.is_flood | (hammers & (examples.family == "load-test")))


def _rulings(examples: Examples, false_alarms: Sequence[Sequence[float]]) -> Examples:
    """A ruling has only the features that forest A read. The nearest known example lends it the others."""
    columns = Forest(FOREST_NAMES[0]).columns if false_alarms else []
    rows = np.array([row for row in false_alarms if len(row) == len(columns)], np.float32)
    known = examples.features[:, columns]
    nearest = [int((((known - row) / (known.std(axis=0) + 1e-6)) ** 2).sum(axis=1).argmin()) for row in rows]
    lent = examples.take(np.repeat(np.array(nearest, np.intp), _FALSE_ALARM_WEIGHT))
    if nearest:
        lent.features[:, columns] = np.repeat(rows, _FALSE_ALARM_WEIGHT, axis=0)
    return replace(lent, is_flood=np.zeros(len(lent), bool))

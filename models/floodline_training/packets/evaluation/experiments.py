"""The evaluation's runs: new scenarios, real captures, and forests refitted without an origin."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.packets.columns import Packets
from floodline_common.inputs import Progress
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, NEED_EVERY_PACKET, View, simulate
from floodline_training.packets.captures import Capture
from floodline_training.packets.evaluation.rate_rule import FAIR_SECONDS, Rates, peak_rates
from floodline_training.packets.evaluation.trials import Trial, run_trial, simulated_trial
from floodline_training.packets.evaluation.windows import Windows
from floodline_training.packets.examples import Examples, examples_of, label_by_capture, label_by_packet, pool
from floodline_training.packets.export import export_forest, recipe_of

EVERY_PACKET, BRIEF = "packets 1:1", "packets 1:1, 20 ms to 1 s"
_SECONDS = 12
_ORIGIN_GROUPS = 4


@dataclass
class Results:
    trials: list[Trial] = field(default_factory=list)
    # For each trial, the peak that the rate rule sees; None where the capture is too short to be fair to it.
    peaks: list[Rates | None] = field(default_factory=list)
    examples: list[Examples] = field(default_factory=list)
    scores: list[NDArray[np.float32]] = field(default_factory=list)

    def add(self, trial: Trial, inbound: Packets, examples: Examples, forest: Forest) -> None:
        self.trials.append(trial)
        is_fair = len(inbound) and np.ptp(inbound.time) >= FAIR_SECONDS
        self.peaks.append(peak_rates(inbound) if is_fair else None)
        self.examples.append(examples)
        scores = forest.score(examples.features) if len(examples) else np.zeros(0, np.float32)
        self.scores.append(scores)

    @property
    def windows(self) -> Windows:
        return Windows.of(pool(self.examples), np.concatenate(self.scores))


def new_scenarios(first_seed: int, rounds: int, models: Path | None, progress: Progress) -> dict[str, Results]:
    """By view. Each round plays every scenario twice: with every packet seen, and in one of the other views in turn."""
    results: dict[str, Results] = {}
    forest = Forest(FOREST_NAMES[0], models)
    others = [(1, False), (100, False), (1000, False), (1, True), (100, True), (1000, True)]
    for turn in range(rounds):
        for number, name in enumerate((*HONEST, *FLOODS)):
            seed, inbound_only = first_seed + 2 * turn, (turn + number) % 2 == 1
            plays = {EVERY_PACKET: simulate(name, seed, View(inbound_only), _SECONDS)}
            if name not in NEED_EVERY_PACKET:
                view = View(turn // len(others) % 2 != number % 2, *others[turn % len(others)])
                brief = view.name == EVERY_PACKET
                seconds = 0.02 * 50 ** np.random.default_rng((seed, number)).random() if brief else _SECONDS
                plays[BRIEF if brief else view.name] = simulate(name, seed + 1, view, seconds)
            for title, scenario in plays.items():
                traffic, label = scenario.traffic, label_by_packet(scenario.traffic, scenario.vectors)
                examples = examples_of(traffic.packets, label, f"{name}/{seed}", "simulated", name)
                inbound = traffic.packets.take(traffic.inbound)
                results.setdefault(title, Results()).add(simulated_trial(scenario, models), inbound, examples, forest)
        progress((turn + 1) / rounds)
    return results


def try_captures(captures: Sequence[Capture], models: Path | None, results: Results) -> Results:
    """Each whole, and then cut to its inbound direction."""
    forest = Forest(FOREST_NAMES[0], models)
    for capture in captures:
        whole = capture.read()
        inbound = capture.inbound(whole)
        first = max(capture.start, float(whole.time[0])) if len(whole) else 0
        for suffix, packets in {"": whole, ", inbound": inbound}.items():
            if capture.fair_inbound or not suffix:
                name = capture.name + suffix
                trial = run_trial(name, packets, capture.target, capture.vectors, first, models)
                examples = examples_of(packets, label_by_capture(capture), name, capture.origin, "")
                results.add(trial, inbound, examples, forest)
    return results


@contextmanager
def refitted(examples: Examples, models: Path | None) -> Iterator[Path]:
    """A folder of models with a forest A that has the given one's features and settings, fitted to these examples."""
    manifest = Forest(FOREST_NAMES[0], models).manifest
    recipe = recipe_of(manifest)
    with tempfile.TemporaryDirectory() as scratch:
        forest = recipe.fit(examples, manifest.parameters["seed"])
        export_forest(forest, recipe, examples, Path(scratch, FOREST_NAMES[0]), {})
        yield Path(scratch)


def without_each_origin(
    captures: Sequence[Capture], training: Examples, models: Path | None, progress: Progress
) -> Results:
    """The origins are dealt into a few groups, and each group is judged by a forest that saw none of it."""
    results, origins = Results(), sorted({capture.origin for capture in captures})
    groups = min(len(origins), _ORIGIN_GROUPS)
    for number in range(groups):
        group = origins[number::groups]
        with refitted(training.take(~np.isin(training.origin, group)), models) as folder:
            try_captures([capture for capture in captures if capture.origin in group], folder, results)
        progress((number + 1) / groups)
    return results

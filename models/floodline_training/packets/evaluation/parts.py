"""The parts of the packet witness's evaluation. Each gives its tables by title, or none where it lacks its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_common.inputs import Progress
from floodline_training.lab.recorded.recordings import load_recordings
from floodline_training.packets.captures import Capture, recorded_captures
from floodline_training.packets.evaluation import evasions, families, honest, report
from floodline_training.packets.examples import Examples
from floodline_training.packets.training import Material
from floodline_training.tables import table
from floodline_training.vote import evaluation as vote_table
from floodline_training.vote.seconds import replay

# No training seed reaches this far, and no evaluation uses more seeds than lie between two values of `skip`.
_FIRST_SEED, _SEEDS_APART = 10_000_000_000, 1_000_000


@dataclass
class Evaluation:
    public: Sequence[Capture]
    recordings: Path | None
    trained_on: Path | None
    models: Path | None
    plots: Path
    rounds: int
    skip: int
    tries: int
    cache: Path | None

    @property
    def _seed(self) -> int:
        return _FIRST_SEED + _SEEDS_APART * self.skip

    @cached_property
    def _training(self) -> Examples:
        """Forest A's examples, made again as its manifest says."""
        made = Forest(FOREST_NAMES[0], self.models).manifest.parameters
        captures = [*self.public, *(recorded_captures(self.trained_on) if self.trained_on else ())]
        return Material(captures, made["seed"], made["rounds"], self.cache).examples(0)

    def captures(self, progress: Progress) -> dict[str, str]:
        recorded = recorded_captures(self.recordings) if self.recordings else []
        if not (self.public or recorded):
            return {}
        return report.captures_report(self.public, recorded, lambda: self._training, self.models, progress)

    def scenarios(self, progress: Progress) -> dict[str, str]:
        self.plots.mkdir(parents=True, exist_ok=True)
        return report.scenarios_report(self._seed, self.rounds, self.models, self.plots, progress)

    def evasions(self, progress: Progress) -> dict[str, str]:
        attempts = evasions.search(self._seed, self.tries, self.models, progress)
        return {"A search for evasions": evasions.as_markdown(attempts)}

    def honest(self, progress: Progress) -> dict[str, str]:
        return {"Honest scenarios": honest.scenarios_table(self._seed, self.tries, self.models, progress)}

    def week(self, progress: Progress) -> dict[str, str]:
        return {"A simulated week": honest.week_table(self._seed, self.rounds, self.models, progress)}

    def families(self, progress: Progress) -> dict[str, str]:
        found = families.families_table(self._training, self._seed, 2 * self.rounds, self.models, progress)
        return {"A family left out": found}

    def features(self, progress: Progress) -> dict[str, str]:
        scores = {name: Forest(name, self.models).manifest.parameters["selections"] for name in FOREST_NAMES}
        rows = ((name, way, f"{score:.4f}") for name, ways in scores.items() for way, score in ways.items())
        return {"Choosing features": table(("model", "features", "average precision"), rows)}

    def vote(self, progress: Progress) -> dict[str, str]:
        runs = [run for run in load_recordings(self.recordings) if run.logs] if self.recordings else []
        if not runs:
            return {}
        classifier, replayed = LogClassifier(self.models), []
        for run in runs:
            replayed.append(replay(run, classifier, self.models))
            progress(len(replayed) / len(runs))
        return {"The vote": vote_table.as_markdown(replayed)}

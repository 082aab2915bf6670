"""How well scores separate flooded windows from honest ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from floodline_agent.detect.measure.candidates import floor_of
from floodline_agent.detect.measure.features.names import FEATURES
from floodline_training.packets.examples import Examples

PREVALENCES = (0.5, 0.2, 0.1, 0.05, 0.02)


@dataclass(frozen=True)
class Windows:
    """A window's score is its highest class's. Windows with no class at its floor are left out: they cannot convict."""

    scores: NDArray[np.float64]
    is_flood: NDArray[np.bool_]

    @classmethod
    def of(cls, examples: Examples, scores: NDArray[np.floating]) -> "Windows":
        """From a score for each example to a score and a label for each window."""
        traffic_class, level, rate = (
            examples.features[:, FEATURES.index(name)] for name in ("traffic_class", "is_prefix", "packet_rate")
        )
        counted = 2.0**rate >= floor_of(traffic_class.astype(np.intp), level.astype(np.intp))
        examples, scores = examples.take(counted), scores[counted]
        _, window = np.unique(np.rec.fromarrays((examples.source, examples.window)), return_inverse=True)
        is_flood = np.bincount(window, examples.is_flood) > 0
        # A flooded window is found only by a flooded class, not by the luck of a false score beside it.
        best = np.zeros(len(is_flood))
        np.maximum.at(best, window, scores * (examples.is_flood == is_flood[window]))
        return cls(best, is_flood)

    @property
    def auc(self) -> float:
        return float(roc_auc_score(self.is_flood, self.scores)) if self.has_both else float("nan")

    @property
    def has_both(self) -> bool:
        return bool(self.is_flood.any() and not self.is_flood.all())

    def confusion(self, threshold: float) -> tuple[int, int, int, int]:
        """Floods found and missed, then honest windows accused and passed."""
        accused = self.scores >= threshold
        found, false = int(accused[self.is_flood].sum()), int(accused[~self.is_flood].sum())
        return found, int(self.is_flood.sum()) - found, false, int((~self.is_flood).sum()) - false

    def precision_and_recall(self, threshold: float, prevalence: float) -> tuple[float, float]:
        """With the two classes weighted so that floods make up `prevalence` of the windows."""
        found, missed, false, passed = self.confusion(threshold)
        recall, false_rate = found / max(found + missed, 1), false / max(false + passed, 1)
        alarms = prevalence * recall + (1 - prevalence) * false_rate
        return (prevalence * recall / alarms if alarms else 1), recall

    def f1(self, threshold: float, prevalence: float) -> float:
        precision, recall = self.precision_and_recall(threshold, prevalence)
        return 2 * precision * recall / max(precision + recall, 1e-9)

"""The area under the precision-recall curve, and how far it can be trusted."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from floodline_training.forecast.examples import Example, Scores, labels_of, weights_of

_RESAMPLES = 1000


class Judge:
    """Scores every method on the same resamples of whole groups, so that differences are paired."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._labels = labels_of(examples)
        names, groups = np.unique([example.group for example in examples], return_inverse=True)
        draws = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), _RESAMPLES)
        weights = np.vstack([np.ones(len(names)), draws])[:, groups] * weights_of(examples)
        self._weights = weights[weights @ self._labels > 0]

    def areas(self, scores: Scores) -> Scores:
        """Average precision: first on the examples as they are, then on each resample."""
        order = np.argsort(-scores)
        last_of_tie = np.append(np.diff(scores[order]) != 0, True)
        weights = self._weights[:, order]
        called = weights.cumsum(axis=1)[:, last_of_tie]
        found = (weights * self._labels[order]).cumsum(axis=1)[:, last_of_tie]
        precision = found / np.maximum(called, 1e-12)
        return np.asarray((np.diff(found, axis=1, prepend=0) * precision).sum(axis=1) / found[:, -1])

    def chance(self) -> Scores:
        """The areas of a forecast that is the same every day: the share of days with an attack."""
        return self.areas(np.zeros(len(self._labels)))


def interval(areas: Scores) -> tuple[float, float]:
    """The central 95% of the resamples."""
    low, high = np.quantile(areas[1:], [0.025, 0.975])
    return float(low), float(high)


def pooled(folds: Sequence[Scores]) -> Scores:
    """Each fold's model has a scale of its own, so folds are joined by rank."""
    return np.concatenate([(rankdata(scores) - 0.5) / len(scores) for scores in folds])

"""A random forest whose later trees are grown mostly on the examples that the earlier ones got wrong.

Nearly all examples are easy, and an even draw would spend each tree's leaves on those. This is Breiman's arcing: every
tree still has one vote. It misses half as many floods as an even draw does, for the same false alarms.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier

STEEPNESS = 20
"""Such trees disagree even on plain cases, so their mean is stretched by a logistic curve this steep."""

_DRAWN_SHARE = 0.4
# An example on which the trees so far are off by this much is drawn twice as often, and ever more steeply beyond.
_HARD, _POWER = 0.16, 8


class ArcedForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, trees: int, random_state: int, max_leaf_nodes: int = 128, max_features: float = 0.15) -> None:
        self.trees, self.random_state = trees, random_state
        self.max_leaf_nodes, self.max_features = max_leaf_nodes, max_features

    def fit(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_]) -> Self:
        self.classes_, self.n_features_in_ = np.array([False, True]), features.shape[1]
        self.forest_ = RandomForestClassifier(
            criterion="entropy",
            max_leaf_nodes=self.max_leaf_nodes,
            max_features=self.max_features,
            bootstrap=False,
            warm_start=True,
            random_state=self.random_state,
        )
        rng, errors = np.random.default_rng(self.random_state), np.zeros(len(is_flood))
        for grown in range(self.trees):
            odds = 1 + (errors / max(grown, 1) / _HARD) ** _POWER
            draws = rng.multinomial(int(_DRAWN_SHARE * len(odds)), odds / odds.sum())
            # Each tree must meet both labels.
            draws[[is_flood.argmin(), is_flood.argmax()]] += 1
            self.forest_.n_estimators = grown + 1
            self.forest_.fit(features[draws > 0], is_flood[draws > 0], draws[draws > 0])
            errors += np.abs(self.forest_.estimators_[-1].predict_proba(features)[:, -1] - is_flood)
        self.feature_importances_ = self.forest_.feature_importances_
        return self

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(expit(STEEPNESS * (self.forest_.predict_proba(features) - 0.5)))

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """scikit-learn's cross-validation insists on this."""
        return self.predict_proba(features)[:, 1] > 0.5

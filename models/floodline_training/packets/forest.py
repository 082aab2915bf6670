"""A random forest in which half of the trees are shared by all classes of traffic, and half first ask for the class."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier

from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass

JUDGED_CLASSES = [traffic_class for traffic_class in TrafficClass if np.isfinite(FLOORS[traffic_class])]
_FEWEST_FLOODS = 10
_SHARED_LEAVES_PER_CLASS_LEAF = 6


class BlendedForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The first feature is the class.

    The `shared_` trees carry what marks a flood from one class to another. `by_class_` has, for each of JUDGED_CLASSES,
    trees that know what is ordinary there; a class in which no flood was seen gets the shared ones again. The two err
    in different places, so together they accuse fewer honest windows than either.
    """

    def __init__(self, trees: int, random_state: int, max_leaf_nodes: int = 128, max_features: float = 0.25) -> None:
        self.trees, self.random_state = trees, random_state
        self.max_leaf_nodes, self.max_features = max_leaf_nodes, max_features

    def fit(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_]) -> Self:
        self.classes_, self.n_features_in_ = np.array([False, True]), features.shape[1]
        self.shared_ = self._grow(features, is_flood, _SHARED_LEAVES_PER_CLASS_LEAF * self.max_leaf_nodes)
        self.by_class_ = [
            self._grow(features[rows], is_flood[rows], self.max_leaf_nodes)
            if is_flood[rows].sum() >= _FEWEST_FLOODS
            else self.shared_
            for rows in (features[:, 0] == traffic_class for traffic_class in JUDGED_CLASSES)
        ]
        return self

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        place = np.searchsorted(JUDGED_CLASSES[:-1], features[:, 0])
        scores = self.shared_.predict_proba(features)[:, -1] / 2
        for number, forest in enumerate(self.by_class_):
            if (rows := place == number).any():
                scores[rows] += forest.predict_proba(features[rows])[:, -1] / 2
        return np.column_stack((1 - scores, scores))

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """scikit-learn's cross-validation insists on this."""
        return self.predict_proba(features)[:, 1] > 0.5

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each class counts alike. The class itself cannot be done without."""
        importances = np.mean([forest.feature_importances_ for forest in self.by_class_], axis=0)
        return np.concatenate(([1], importances[1:]))

    def _grow(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_], leaves: int) -> Any:
        forest = RandomForestClassifier(
            self.trees // 2,
            criterion="entropy",
            max_leaf_nodes=leaves,
            max_features=self.max_features,
            random_state=self.random_state,
        )
        return forest.fit(features, is_flood)

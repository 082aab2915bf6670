"""A random forest whose trees all begin by asking for the class."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier

from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass

JUDGED_CLASSES = [traffic_class for traffic_class in TrafficClass if np.isfinite(FLOORS[traffic_class])]
_FEWEST_FLOODS = 10


class PerClassForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The first feature is the class. `by_class_` has the trees for the other features, for each of JUDGED_CLASSES.

    What marks a flood in one class is ordinary in the next, so trees that must find the classes for themselves are both
    larger and worse. A class in which no flood was seen gets trees that learn from all classes at once.
    """

    def __init__(
        self,
        trees: int,
        random_state: int,
        max_leaf_nodes: int = 96,
        max_features: float = 0.35,
    ) -> None:
        self.trees, self.random_state = trees, random_state
        self.max_leaf_nodes, self.max_features = max_leaf_nodes, max_features

    def fit(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_]) -> Self:
        self.classes_, self.n_features_in_ = np.array([False, True]), features.shape[1]
        self.by_class_: list[Any] = []
        general = None
        for traffic_class in JUDGED_CLASSES:
            rows = features[:, 0] == traffic_class
            if is_flood[rows].sum() >= _FEWEST_FLOODS:
                self.by_class_.append(self._grow(features[rows], is_flood[rows], self.max_leaf_nodes))
            else:
                general = self._grow(features, is_flood, 4 * self.max_leaf_nodes) if general is None else general
                self.by_class_.append(general)
        return self

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        place = np.searchsorted(JUDGED_CLASSES[:-1], features[:, 0])
        scores = np.zeros(len(features))
        for number, forest in enumerate(self.by_class_):
            if (rows := place == number).any():
                scores[rows] = forest.predict_proba(features[rows, 1:])[:, -1]
        return np.column_stack((1 - scores, scores))

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """scikit-learn's cross-validation insists on this."""
        return self.predict_proba(features)[:, 1] > 0.5

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each class counts alike. The class itself cannot be done without."""
        return np.concatenate(([1], np.mean([forest.feature_importances_ for forest in self.by_class_], axis=0)))

    def _grow(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_], leaves: int) -> Any:
        forest = RandomForestClassifier(
            self.trees,
            criterion="entropy",
            max_leaf_nodes=leaves,
            max_features=self.max_features,
            random_state=self.random_state,
        )
        return forest.fit(features[:, 1:], is_flood)

"""A random forest whose trees all begin by asking for the lane."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier

from floodline_agent.detect.measure.traffic_class import FLOORS, Lane

JUDGED_LANES = [lane for lane in Lane if np.isfinite(FLOORS[lane])]
_FEWEST_FLOODS = 10


class LaneForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The first feature is the lane. `by_lane_` has the trees for the other features, for each of JUDGED_LANES.

    What marks a flood in one lane is ordinary in the next, so trees that must find the lanes for themselves are both
    larger and worse. A lane in which no flood was seen gets trees that learn from all lanes at once.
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
        self.by_lane_: list[Any] = []
        general = None
        for lane in JUDGED_LANES:
            rows = features[:, 0] == lane
            if is_flood[rows].sum() >= _FEWEST_FLOODS:
                self.by_lane_.append(self._grow(features[rows], is_flood[rows], self.max_leaf_nodes))
            else:
                general = self._grow(features, is_flood, 4 * self.max_leaf_nodes) if general is None else general
                self.by_lane_.append(general)
        return self

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        place = np.searchsorted(JUDGED_LANES[:-1], features[:, 0])
        scores = np.zeros(len(features))
        for number, forest in enumerate(self.by_lane_):
            if (rows := place == number).any():
                scores[rows] = forest.predict_proba(features[rows, 1:])[:, -1]
        return np.column_stack((1 - scores, scores))

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """scikit-learn's cross-validation insists on this."""
        return self.predict_proba(features)[:, 1] > 0.5

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each lane counts alike. The lane itself cannot be done without."""
        return np.concatenate(([1], np.mean([forest.feature_importances_ for forest in self.by_lane_], axis=0)))

    def _grow(self, features: NDArray[np.float32], is_flood: NDArray[np.bool_], leaves: int) -> Any:
        forest = RandomForestClassifier(
            self.trees,
            criterion="entropy",
            max_leaf_nodes=leaves,
            max_features=self.max_features,
            random_state=self.random_state,
        )
        return forest.fit(features[:, 1:], is_flood)

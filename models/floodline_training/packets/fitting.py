"""Chooses a forest's features three ways, tunes it by randomised search, and sets its threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import RFE
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_predict

from floodline_agent.detect.measure.features.names import COLUMN, FEATURES
from floodline_training.packets.examples import Examples
from floodline_training.packets.forest import ArcedForest

KEPT_FEATURES = 15
TREES = 100
# The leaves of a tree bound the model's size, and with that the agent's memory.
_LEAVES = 480
# Features and settings are compared on this many examples, with this many trees.
_QUICK_EXAMPLES, _QUICK_TREES = 9000, 8
_FOLDS = 3
_TRIALS = 2
_SEARCH_SPACE = {"max_features": [0.15, 0.25]}
# Honest windows are taken to be 49 times as common as flooded ones, and a false window to cost as much as a missed one.
FALSE_ALARM_COST = 49
THRESHOLDS = np.round(np.arange(0.5, 0.91, 0.05), 2)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to fit the same forest on other data."""

    features: list[str]
    parameters: dict[str, Any]
    threshold: float
    # The cross-validated average precision of each way of choosing features.
    selections: dict[str, float]

    @property
    def columns(self) -> list[int]:
        return [COLUMN[name] for name in self.features]

    def fit(self, examples: Examples, seed: int) -> ArcedForest:
        return ArcedForest(TREES, seed, **self.parameters).fit(examples.features[:, self.columns], examples.is_flood)


def find_recipe(examples: Examples, offered: Sequence[str], seed: int) -> Recipe:
    """For a forest that may read the `offered` features, of which the class is the first."""
    few = examples.take(np.random.default_rng(seed).permutation(len(examples))[:_QUICK_EXAMPLES])
    leaves = {"max_leaf_nodes": _LEAVES}
    quick, folds = ArcedForest(_QUICK_TREES, seed, **leaves), GroupKFold(_FOLDS, shuffle=True, random_state=seed)

    def held_out(forest: ArcedForest, part: Examples, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        features = part.features[:, columns]
        both = cross_val_predict(forest, features, part.is_flood, groups=part.source, cv=folds, method="predict_proba")
        return np.asarray(both[:, 1])

    columns = np.array([COLUMN[name] for name in offered])
    ways = _choose_features(quick, few.features[:, columns], few.is_flood)
    choices = {way: np.sort(columns[kept]) for way, kept in ways.items()}
    quality = {way: _quality(few, held_out(quick, few, kept)) for way, kept in choices.items()}
    # So few examples hold too little of the rarest traffic to show which features it needs, so a smaller set has to win
    # by more than chance.
    columns = choices[max(choices, key=lambda way: quality[way] + 0.03 * (len(choices[way]) == len(offered)))]
    search = RandomizedSearchCV(
        quick, _SEARCH_SPACE, n_iter=_TRIALS, scoring="average_precision", cv=folds, refit=False, random_state=seed
    ).fit(few.features[:, columns], few.is_flood, groups=few.source)
    parameters = leaves | search.best_params_
    scores = held_out(ArcedForest(TREES, seed, **parameters), examples, columns)
    threshold = float(THRESHOLDS[threshold_costs(scores, examples.is_flood).argmin()])
    rounded = {way: round(value, 4) for way, value in quality.items()}
    return Recipe([FEATURES[column] for column in columns], parameters, threshold, rounded)


def _quality(examples: Examples, scores: NDArray[np.float64]) -> float:
    """Average precision with each class counting alike, or a feature that only a rare one needs would seem useless."""
    classes = examples.features[:, COLUMN["traffic_class"]]
    each = (classes == traffic_class for traffic_class in np.unique(classes[examples.is_flood]))
    return float(np.mean([average_precision_score(examples.is_flood[rows], scores[rows]) for rows in each]))


def threshold_costs(scores: NDArray[np.floating], is_flood: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each of THRESHOLDS: the share of floods missed, plus FALSE_ALARM_COST times the share of others accused."""
    accused = scores >= THRESHOLDS[:, None]
    return np.asarray(1 - accused[:, is_flood].mean(axis=1) + FALSE_ALARM_COST * accused[:, ~is_flood].mean(axis=1))


def _choose_features(
    forest: ArcedForest, features: NDArray[np.float32], labels: NDArray[np.bool_]
) -> dict[str, NDArray[np.intp]]:
    """For each way of choosing, the columns of `features` that it keeps."""
    centred = features - features.mean(axis=0)
    correlation = np.abs(centred.T @ (labels - labels.mean())) / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    correlation[0] = np.inf
    importance = forest.fit(features, labels).feature_importances_
    survivors = RFE(forest, n_features_to_select=KEPT_FEATURES, step=12).fit(features, labels).support_
    return {
        f"{KEPT_FEATURES} by Pearson correlation": np.argsort(-correlation)[:KEPT_FEATURES],
        f"{KEPT_FEATURES} by forest importance": np.argsort(-importance)[:KEPT_FEATURES],
        f"{KEPT_FEATURES} by recursive elimination": np.flatnonzero(survivors),
        f"all {features.shape[1]}": np.arange(features.shape[1]),
    }

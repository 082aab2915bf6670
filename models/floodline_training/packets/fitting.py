"""Chooses a forest's features three ways, tunes it by randomised search, and sets its threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_selection import RFE
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_predict

from floodline_agent.detect.measure.features import FEATURES
from floodline_training.packets.examples import Examples
from floodline_training.packets.forest import PerClassForest

KEPT_FEATURES = 15
TREES = 24
_QUICK_TREES = 8
_FOLDS = 3
_TRIALS = 6
# The leaves, of each class's part of a tree, bound the model's size, and with that the agent's memory.
_SEARCH_SPACE = {"max_leaf_nodes": [80, 100, 128], "max_features": [0.25, 0.35, 0.5]}
# Honest windows are taken to be 49 times as common as flooded ones. A missed window costs four false ones, since a lone
# false window opens no incident.
FALSE_ALARM_COST = 12
THRESHOLDS = np.round(np.arange(0.3, 0.9, 0.05), 2)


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
        return [FEATURES.index(name) for name in self.features]

    def fit(self, examples: Examples, seed: int) -> PerClassForest:
        return PerClassForest(TREES, seed, **self.parameters).fit(examples.features[:, self.columns], examples.is_flood)


def find_recipe(examples: Examples, seed: int) -> Recipe:
    features, labels = examples.features, examples.is_flood
    folds = list(GroupKFold(_FOLDS, shuffle=True, random_state=seed).split(features, labels, examples.source))
    quick = PerClassForest(_QUICK_TREES, seed)

    def held_out(forest: PerClassForest, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(
            cross_val_predict(forest, features[:, columns], labels, cv=folds, method="predict_proba")[:, 1]
        )

    # In order, so that the class comes first.
    choices = {way: np.sort(kept) for way, kept in _choose_features(quick, examples).items()}
    quality = {way: _quality(examples, held_out(quick, kept)) for way, kept in choices.items()}
    columns = choices[max(choices, key=quality.__getitem__)]
    search = RandomizedSearchCV(
        quick, _SEARCH_SPACE, n_iter=_TRIALS, scoring="average_precision", cv=folds, refit=False, random_state=seed
    ).fit(features[:, columns], labels)
    scores = held_out(PerClassForest(TREES, seed, **search.best_params_), columns)
    threshold = float(THRESHOLDS[threshold_costs(scores, labels).argmin()])
    rounded = {way: round(value, 4) for way, value in quality.items()}
    return Recipe([FEATURES[column] for column in columns], search.best_params_, threshold, rounded)


def _quality(examples: Examples, scores: NDArray[np.float64]) -> float:
    """Average precision with each class counting alike, or a feature that only a rare one needs would seem useless."""
    classes = examples.features[:, FEATURES.index("lane")]
    each = (classes == traffic_class for traffic_class in np.unique(classes[examples.is_flood]))
    return float(np.mean([average_precision_score(examples.is_flood[rows], scores[rows]) for rows in each]))


def threshold_costs(scores: NDArray[np.floating], is_flood: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each of THRESHOLDS: the share of floods missed, plus FALSE_ALARM_COST times the share of others accused."""
    accused = scores >= THRESHOLDS[:, None]
    return np.asarray(1 - accused[:, is_flood].mean(axis=1) + FALSE_ALARM_COST * accused[:, ~is_flood].mean(axis=1))


def _choose_features(forest: PerClassForest, examples: Examples) -> dict[str, NDArray[np.intp]]:
    """For each way of choosing, the indices into FEATURES that it keeps, best first."""
    features, labels = examples.features, examples.is_flood
    centred = features - features.mean(axis=0)
    correlation = np.abs(centred.T @ (labels - labels.mean())) / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    correlation[FEATURES.index("lane")] = np.inf
    importance = forest.fit(features, labels).feature_importances_
    ranking = RFE(forest, n_features_to_select=KEPT_FEATURES, step=5).fit(features, labels).ranking_
    survivors = np.lexsort((-importance, ranking))
    return {
        f"{KEPT_FEATURES} by Pearson correlation": np.argsort(-correlation)[:KEPT_FEATURES],
        f"{KEPT_FEATURES} by forest importance": np.argsort(-importance)[:KEPT_FEATURES],
        f"{KEPT_FEATURES} by recursive elimination": survivors[:KEPT_FEATURES],
        f"{2 * KEPT_FEATURES} by recursive elimination": survivors[: 2 * KEPT_FEATURES],
        f"all {len(FEATURES)}": survivors,
    }

"""Chooses a forest's features three ways, tunes it by randomised search, and sets its threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_predict

from floodline_agent.packets.witness.features import FEATURES
from floodline_training.packets.examples import Examples

KEPT_FEATURES = 15
TREES = 24
_QUICK_TREES = 12
_FOLDS = 3
_TRIALS = 8
# The leaves bound the model's size, and with that the agent's memory.
_SEARCH_SPACE = {
    "max_leaf_nodes": [300, 450, 600],
    "min_samples_leaf": [1, 2, 4],
    "max_features": [3, 5, 7],
    "criterion": ["gini", "entropy"],
    "max_samples": [0.5, 0.8],
}
# A miss costs one window, as the next gets another chance. A false one may page somebody.
FALSE_ALARM_COST = 5
THRESHOLDS = np.round(np.arange(0.3, 0.9, 0.05), 2)


@dataclass(frozen=True)
class Recipe:
    """All that is needed to fit the same forest on other data."""

    features: list[str]
    parameters: dict[str, Any]
    threshold: float
    # The cross-validated average precision of each way of choosing features, and of keeping them all.
    selections: dict[str, float]

    @property
    def columns(self) -> list[int]:
        return [FEATURES.index(name) for name in self.features]

    def fit(self, examples: Examples, seed: int) -> Any:
        forest = RandomForestClassifier(TREES, random_state=seed, **self.parameters)
        return forest.fit(examples.features[:, self.columns], examples.is_flood)


def find_recipe(examples: Examples, seed: int) -> Recipe:
    features, labels = examples.features, examples.is_flood
    folds = list(GroupKFold(_FOLDS, shuffle=True, random_state=seed).split(features, labels, examples.source))
    quick = RandomForestClassifier(_QUICK_TREES, max_leaf_nodes=450, max_samples=0.5, random_state=seed)

    def held_out(forest: Any, columns: NDArray[np.intp]) -> NDArray[np.float64]:
        scores = cross_val_predict(forest, features[:, columns], labels, cv=folds, method="predict_proba")
        return np.asarray(scores[:, 1])

    choices = _choose_features(quick, examples)
    compared = {**choices, "all features": np.arange(len(FEATURES))}
    quality = {way: float(average_precision_score(labels, held_out(quick, kept))) for way, kept in compared.items()}
    columns = np.sort(choices[max(choices, key=quality.__getitem__)])
    search = RandomizedSearchCV(
        quick, _SEARCH_SPACE, n_iter=_TRIALS, scoring="average_precision", cv=folds, refit=False, random_state=seed
    ).fit(features[:, columns], labels)
    scores = held_out(RandomForestClassifier(TREES, random_state=seed, **search.best_params_), columns)
    threshold = float(THRESHOLDS[threshold_costs(scores, labels).argmin()])
    rounded = {way: round(value, 4) for way, value in quality.items()}
    return Recipe([FEATURES[column] for column in columns], search.best_params_, threshold, rounded)


def threshold_costs(scores: NDArray[np.floating], is_flood: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each of THRESHOLDS: the share of floods missed, plus FALSE_ALARM_COST times the share of others accused."""
    accused = scores >= THRESHOLDS[:, None]
    return np.asarray(1 - accused[:, is_flood].mean(axis=1) + FALSE_ALARM_COST * accused[:, ~is_flood].mean(axis=1))


def _choose_features(forest: Any, examples: Examples) -> dict[str, NDArray[np.intp]]:
    features, labels = examples.features, examples.is_flood
    centred = features - features.mean(axis=0)
    correlation = np.abs(centred.T @ (labels - labels.mean())) / np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    importance = forest.fit(features, labels).feature_importances_
    elimination = RFE(forest, n_features_to_select=KEPT_FEATURES, step=2).fit(features, labels)
    return {
        "Pearson correlation": np.argsort(-correlation)[:KEPT_FEATURES],
        "forest importance": np.argsort(-importance)[:KEPT_FEATURES],
        "recursive elimination": np.flatnonzero(elimination.support_),
    }

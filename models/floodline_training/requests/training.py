"""Grows the forest, and writes it as a model folder that the agent loads."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from floodline_agent.requests.flood.features import FEATURES, MODEL_NAME
from floodline_models.loader import Manifest, write_manifest
from floodline_training.packets.export import forest_to_onnx
from floodline_training.requests import floods
from floodline_training.requests.examples import Examples

PARAMETERS = {"n_estimators": 50, "max_leaf_nodes": 320, "max_features": 0.2, "criterion": "entropy"}
# A flood must show in several windows, so one window may lean towards it.
_FLOOD_WEIGHT = 3


def train(examples: Examples, models: Path, without: Collection[str] = ()) -> Manifest:
    """`without` names the sites and the kinds to leave out."""
    kept = ~np.isin(examples.sites, list(without)) & ~np.isin(examples.kinds, list(without))
    is_flood = np.isin(examples.kinds, list(floods.KINDS))
    forest = RandomForestClassifier(**PARAMETERS, class_weight={False: 1, True: _FLOOD_WEIGHT}, random_state=0)
    forest.fit(np.array(examples.features)[kept], is_flood[kept])
    (folder := models / MODEL_NAME).mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(forest_to_onnx(forest, MODEL_NAME).SerializeToString())
    return write_manifest(folder, FEATURES, 0.5, {"forest": PARAMETERS, "examples": int(kept.sum())})

"""Writes a fitted forest as a model folder that the agent loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType

from floodline_models.loader import Manifest, write_manifest
from floodline_training.packets.examples import Examples
from floodline_training.packets.fitting import Recipe

PARITY = "parity.json"
_PARITY_ROWS = 40


def export_forest(forest: Any, recipe: Recipe, examples: Examples, folder: Path, notes: dict[str, Any]) -> Manifest:
    """Beside the model go some fixed inputs with scikit-learn's own scores, for a test to hold the ONNX file to."""
    folder.mkdir(parents=True, exist_ok=True)
    model = convert_sklearn(
        forest,
        folder.name,
        initial_types=[("features", FloatTensorType([None, len(recipe.features)]))],
        options={"zipmap": False},
        target_opset={"": 17, "ai.onnx.ml": 3},
    )
    # onnxruntime needs neither of these, and they are a fifth of the file.
    for node in model.graph.node:
        for attribute in [a for a in node.attribute if a.name in ("nodes_hitrates", "nodes_missing_value_tracks_true")]:
            node.attribute.remove(attribute)
    (folder / "model.onnx").write_bytes(model.SerializeToString())

    # Each column is drawn on its own, so that the inputs are nobody's traffic and reach odd corners of the trees.
    rows = np.random.default_rng(0).integers(0, len(examples), (_PARITY_ROWS, len(recipe.features)))
    inputs = np.round(examples.features[rows, recipe.columns].astype(np.float64), 3)
    scores = forest.predict_proba(inputs.astype(np.float32))[:, 1].round(6)
    (folder / PARITY).write_text(json.dumps({"format": 1, "inputs": inputs.tolist(), "scores": scores.tolist()}) + "\n")
    parameters = {"forest": recipe.parameters, "selections": recipe.selections, "examples": len(examples), **notes}
    return write_manifest(folder, recipe.features, recipe.threshold, parameters)


def recipe_of(manifest: Manifest) -> Recipe:
    return Recipe(
        manifest.features, manifest.parameters["forest"], manifest.threshold, manifest.parameters["selections"]
    )

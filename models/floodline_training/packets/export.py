"""Writes a fitted forest as a model folder that the agent loads."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from floodline_models.loader import Manifest, write_manifest
from floodline_training.packets.examples import Examples
from floodline_training.packets.fitting import Recipe

PARITY = "parity.json"
_PARITY_ROWS = 40
_LESS_OR_EQUAL = 0


def export_forest(forest: Any, recipe: Recipe, examples: Examples, folder: Path, notes: dict[str, Any]) -> Manifest:
    """Beside the model go some fixed inputs with scikit-learn's own scores, for a test to hold the ONNX file to."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(_to_onnx(forest, folder.name).SerializeToString())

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


def _to_onnx(forest: Any, name: str) -> ModelProto:
    """One TreeEnsemble node. skl2onnx writes the older operator, which takes half as much memory again to load."""
    lists: defaultdict[str, list[int]] = defaultdict(list)
    splits: list[float] = []
    leaves: list[float] = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        is_leaf = tree.children_left < 0
        # Forks and leaves are numbered apart, through all the trees.
        number = np.where(is_leaf, len(leaves) + np.cumsum(is_leaf), len(splits) + np.cumsum(~is_leaf)) - 1
        lists["tree_roots"].append(len(splits))
        lists["nodes_featureids"] += tree.feature[~is_leaf].tolist()
        for branch, children in (("true", tree.children_left[~is_leaf]), ("false", tree.children_right[~is_leaf])):
            lists[f"nodes_{branch}nodeids"] += number[children].tolist()
            lists[f"nodes_{branch}leafs"] += is_leaf[children].astype(int).tolist()
        splits += tree.threshold[~is_leaf].tolist()
        leaves += (tree.value[is_leaf, 0, 1] / len(forest.estimators_)).tolist()
    # Rounded down, so that a 32-bit feature takes the branch that it takes against the 64-bit threshold.
    rounded = np.array(splits, np.float32)
    rounded = np.where(rounded > splits, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    attributes: dict[str, Any] = {
        **lists,
        "n_targets": 1,
        "nodes_splits": numpy_helper.from_array(rounded),
        "nodes_modes": numpy_helper.from_array(np.full(len(splits), _LESS_OR_EQUAL, np.uint8)),
        "leaf_weights": numpy_helper.from_array(np.array(leaves, np.float32)),
        "leaf_targetids": [0] * len(leaves),
    }
    graph = helper.make_graph(
        [helper.make_node("TreeEnsemble", ["features"], ["score"], domain="ai.onnx.ml", **attributes)],
        name,
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, forest.n_features_in_])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)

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
from floodline_training.packets.forest import STEEPNESS, ArcedForest

PARITY = "parity.json"
_PARITY_ROWS = 40
_LESS_OR_EQUAL = 0
# A number, and 1 if it is a leaf's or 0 if a fork's.
_Node = tuple[int, int]


def export_forest(
    forest: ArcedForest, recipe: Recipe, examples: Examples, folder: Path, notes: dict[str, Any]
) -> Manifest:
    """Beside the model go some fixed inputs with scikit-learn's own scores, for a test to hold the ONNX file to."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(forest_to_onnx(forest.forest_, folder.name, STEEPNESS).SerializeToString())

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


class _Nodes:
    """The forks and leaves of all trees, each numbered apart, as TreeEnsemble takes them."""

    def __init__(self) -> None:
        self.lists: defaultdict[str, list[int]] = defaultdict(list)
        self.splits: list[float] = []
        self.leaves: list[float] = []

    def tree(self, tree: Any, node: int) -> _Node:
        if tree.children_left[node] < 0:
            self.leaves.append(tree.value[node, 0, -1])
            return len(self.leaves) - 1, 1
        number = len(self.splits)
        self.splits.append(tree.threshold[node])
        self.lists["nodes_featureids"].append(int(tree.feature[node]))
        for name in ("truenodeids", "trueleafs", "falsenodeids", "falseleafs"):
            self.lists[f"nodes_{name}"].append(0)
        for branch, side in (("true", tree.children_left), ("false", tree.children_right)):
            child = self.tree(tree, side[node])
            self.lists[f"nodes_{branch}nodeids"][number], self.lists[f"nodes_{branch}leafs"][number] = child
        return number, 0


def forest_to_onnx(forest: Any, name: str, steepness: float = 0) -> ModelProto:
    """For a RandomForestClassifier. The score is its trees' mean or, given a `steepness`, a logistic curve of that.

    skl2onnx writes an older operator than TreeEnsemble, which takes half as much memory again to load.
    """
    nodes = _Nodes()
    nodes.lists["tree_roots"] = [nodes.tree(tree.tree_, 0)[0] for tree in forest.estimators_]
    splits, votes = nodes.splits, np.array(nodes.leaves)
    leaves = (steepness * (votes - 0.5) if steepness else votes) / len(forest.estimators_)
    # Rounded down, so that a 32-bit feature takes the branch that it takes against the 64-bit threshold.
    rounded = np.array(splits, np.float32)
    rounded = np.where(rounded > splits, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    attributes: dict[str, Any] = {
        **nodes.lists,
        "n_targets": 1,
        "nodes_splits": numpy_helper.from_array(rounded),
        "nodes_modes": numpy_helper.from_array(np.full(len(splits), _LESS_OR_EQUAL, np.uint8)),
        "leaf_weights": numpy_helper.from_array(leaves.astype(np.float32)),
        "leaf_targetids": [0] * len(leaves),
    }
    steps = [helper.make_node("TreeEnsemble", ["features"], ["sum"], domain="ai.onnx.ml", **attributes)]
    steps.append(helper.make_node("Sigmoid" if steepness else "Identity", ["sum"], ["score"]))
    graph = helper.make_graph(
        steps,
        name,
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, [None, forest.n_features_in_])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)

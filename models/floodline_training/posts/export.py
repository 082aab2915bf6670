"""Writes the report filter as ONNX, and reads one back for further training."""

import gzip
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from floodline_collector.social.detect.classifier import FEATURES, MODEL_NAME, TOKENIZER_FILE, read_tokenizer
from floodline_models.loader import Manifest, load_model, write_manifest
from floodline_training.posts.embeddings import Embeddings
from floodline_training.posts.network import WIDTH, Network

# Halfway between the targets for an unclear post and for a report.
THRESHOLD = 0.67
# The source network's scores for these are kept in the manifest, and a test holds the ONNX file against them.
_PROBES = (
    "Is the site down for anyone else?",
    "I can't log in, it only says connection error",
    "Prices are down for the summer sale",
    "Plus de réseau depuis ce matin",
    "My flight is delayed again",
)


def export(network: Network, models: Path) -> Manifest:
    """Write the folder `posts` in `models`. The narrowing layer is folded into the table, which is stored as int8."""
    folder = models / MODEL_NAME
    folder.mkdir(parents=True, exist_ok=True)
    table = network.narrow(network.vectors).detach().numpy()
    scale = np.abs(table).max(axis=0) / 127
    weights = {name: value.numpy() for name, value in network.state_dict().items() if name != "narrow.weight"}
    weights |= {"table": np.round(table / scale).astype(np.int8), "scale": scale}
    node = helper.make_node
    graph = helper.make_graph(
        [
            node("Gather", ["table", "pieces"], ["coarse"]),
            node("Cast", ["coarse"], ["unscaled"], to=TensorProto.FLOAT),
            node("Mul", ["unscaled", "scale"], ["vectors"]),
            node("Transpose", ["vectors"], ["channels"], perm=[0, 2, 1]),
            node("Conv", ["channels", "near.weight", "near.bias"], ["near"], pads=[1, 1]),
            node("Relu", ["near"], ["phrases"]),
            node("Conv", ["phrases", "far.weight", "far.bias"], ["far"], pads=[2, 2], dilations=[2]),
            node("Add", ["phrases", "far"], ["both"]),
            node("Relu", ["both"], ["responses"]),
            node("ReduceMax", ["responses"], ["strongest"], axes=[2], keepdims=0),
            node("ReduceMean", ["responses"], ["mean"], axes=[2], keepdims=0),
            node("Concat", ["strongest", "mean"], ["summary"], axis=1),
            node("Gemm", ["summary", "weigh.weight", "weigh.bias"], ["weighed"], transB=1),
            node("Relu", ["weighed"], ["reasons"]),
            node("Gemm", ["reasons", "verdict.weight", "verdict.bias"], ["logits"], transB=1),
            node("Sigmoid", ["logits"], ["scores"]),
        ],
        MODEL_NAME,
        [helper.make_tensor_value_info("pieces", TensorProto.INT64, ["posts", "length"])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["posts", 2])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "model.onnx"
    )
    (folder / TOKENIZER_FILE).write_bytes(gzip.compress(network.tokenizer.to_str().encode(), mtime=0))
    probes = {text: np.round(scores, 5).tolist() for text, scores in zip(_PROBES, network.scores(_PROBES), strict=True)}
    return write_manifest(folder, FEATURES, THRESHOLD, {"probes": probes})


def shipped_network() -> Network:
    folder = load_model(MODEL_NAME, FEATURES).folder
    stored = onnx.load(folder / "model.onnx").graph.initializer
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in stored}
    vectors = weights.pop("table") * weights.pop("scale")
    spread = float(vectors.std())
    network = Network(Embeddings(read_tokenizer(folder), vectors / spread))
    layers = {name: torch.tensor(value) for name, value in weights.items()}
    network.load_state_dict(layers | {"narrow.weight": torch.eye(WIDTH) * spread})
    return network

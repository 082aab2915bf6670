"""Writes the reader as int8 ONNX."""

from pathlib import Path

import torch

from floodline_collector.social.detect.classifier import FEATURES
from floodline_collector.social.detect.reader import MODEL_NAME, VOCABULARY_FILE
from floodline_models.loader import Manifest, write_manifest
from floodline_training.int8 import export_int8
from floodline_training.posts.reader.training import PRETRAINED, ReaderNetwork

_THRESHOLD = 0.5
# The source network's log odds for these are kept in the manifest, and a test holds the ONNX file against them.
_PROBES = ("The picture turned to soup in the last round", "Another price rise, you should be ashamed", "Best app ever")


def export_reader(network: ReaderNetwork, models: Path) -> Manifest:
    folder = models / MODEL_NAME
    folder.mkdir(parents=True, exist_ok=True)
    export_int8(network, network.pieces(_PROBES[0]), "pieces", folder)
    rows = network.tokenizer.get_vocab()
    (folder / VOCABULARY_FILE).write_text("\n".join(sorted(rows, key=rows.get)) + "\n", encoding="utf-8")
    with torch.no_grad():
        probes = {text: round(network(torch.tensor([network.pieces(text)])).item(), 3) for text in _PROBES}
    return write_manifest(folder, FEATURES, _THRESHOLD, {"pretrained": PRETRAINED, "probes": probes})

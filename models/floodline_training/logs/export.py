"""Writes the network as int8 ONNX, with its manifest and the source model's scores for fixed inputs."""

import json
from pathlib import Path

import torch

from floodline_agent.logs.symptoms.classifier import FEATURES
from floodline_agent.logs.symptoms.word_pieces import WordPieces
from floodline_models.loader import Manifest, write_manifest
from floodline_training.int8 import export_int8
from floodline_training.logs.corpus import Corpus, catalogue
from floodline_training.logs.network import LAYERS, PRETRAINED, LogNetwork
from floodline_training.logs.phrases import PhraseScore

THRESHOLD = 0.5


class _Scorer(torch.nn.Module):
    def __init__(self, network: LogNetwork, phrases: PhraseScore) -> None:
        super().__init__()
        self.network, self.phrases = network, phrases

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # The network's logits run to about twice the size, right or wrong.
        return torch.sigmoid(self.network(tokens) / 2 + self.phrases(tokens))


def export(network: LogNetwork, vocabulary: list[str], corpus: Corpus, folder: Path) -> Manifest:
    folder.mkdir(parents=True, exist_ok=True)
    pieces = WordPieces(vocabulary)
    scorer = _Scorer(network, PhraseScore(corpus.labelled + corpus.everyday, vocabulary)).eval()
    export_int8(scorer, pieces.of("a few words"), "tokens", folder)
    (folder / "vocabulary.txt").write_text("\n".join(vocabulary) + "\n")
    with torch.no_grad():
        scores = {
            example.template: round(scorer(torch.tensor([pieces.of(example.template)])).item(), 4)
            for example in list(catalogue())[::100]
        }
    (folder / "parity.json").write_text(json.dumps({"format": 1, "scores": scores}, indent=1) + "\n")
    parameters = {"pretrained": PRETRAINED, "layers": LAYERS, "left_out_folds": corpus.held_out.folds}
    return write_manifest(folder, FEATURES, THRESHOLD, parameters)

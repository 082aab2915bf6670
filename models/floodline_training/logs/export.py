"""Writes the network as int8 ONNX, with its manifest and the source model's scores for fixed inputs."""

import json
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

from floodline_agent.logs.symptoms.classifier import FEATURES, make_tokenizer
from floodline_models.loader import Manifest, write_manifest
from floodline_training.logs.corpus import Corpus, catalogue
from floodline_training.logs.network import LAYERS, PRETRAINED, LogNetwork
from floodline_training.logs.phrases import PhraseScore

THRESHOLD = 0.5
_WEIGHTS = "weights.bin"


class _Scorer(torch.nn.Module):
    def __init__(self, network: LogNetwork, phrases: PhraseScore) -> None:
        super().__init__()
        self.network, self.phrases = network, phrases

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # The network's logits run to about twice the size, right or wrong.
        return torch.sigmoid(self.network(tokens) / 2 + self.phrases(tokens))


def export(network: LogNetwork, vocabulary: list[str], corpus: Corpus, folder: Path) -> Manifest:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = make_tokenizer(vocabulary)
    scorer = _Scorer(network, PhraseScore(corpus.labelled + corpus.everyday, vocabulary)).eval()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        draft = Path(scratch) / "model.onnx"
        torch.onnx.export(
            scorer,
            (torch.tensor([tokenizer.encode("a few words").ids]),),
            draft,
            input_names=["tokens"],
            output_names=["score"],
            dynamic_axes={"tokens": {1: "length"}},
            opset_version=17,
            dynamo=False,
        )
        # Without the reduced range, 8-bit products overflow on processors that lack VNNI.
        quantize_dynamic(draft, draft, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True)
        # onnxruntime maps a separate file of weights instead of copying it, which saves an agent 18 MB.
        (folder / _WEIGHTS).unlink(missing_ok=True)
        onnx.save(
            onnx.load(draft), folder / "model.onnx", save_as_external_data=True, location=_WEIGHTS, size_threshold=10**5
        )
        (folder / _WEIGHTS).chmod(0o644)
    (folder / "vocabulary.txt").write_text("\n".join(vocabulary) + "\n")
    with torch.no_grad():
        scores = {
            example.template: round(scorer(torch.tensor([tokenizer.encode(example.template).ids])).item(), 4)
            for example in list(catalogue())[::100]
        }
    (folder / "parity.json").write_text(json.dumps({"format": 1, "scores": scores}, indent=1) + "\n")
    parameters = {"pretrained": PRETRAINED, "layers": LAYERS, "left_out_folds": corpus.held_out.folds}
    return write_manifest(folder, FEATURES, THRESHOLD, parameters)

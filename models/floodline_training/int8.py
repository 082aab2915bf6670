"""Writes a network that scores one text as int8 ONNX."""

import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic

_WEIGHTS = "weights.bin"


def export_int8(network: torch.nn.Module, example: list[int], input_name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        draft = Path(scratch) / "model.onnx"
        torch.onnx.export(
            network,
            (torch.tensor([example]),),
            draft,
            input_names=[input_name],
            output_names=["score"],
            dynamic_axes={input_name: {1: "length"}},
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

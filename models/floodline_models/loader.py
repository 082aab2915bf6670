"""Opens a model after checking it against its manifest.

A model is a folder: `manifest.json`, and the files that it lists with their checksums.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from floodline_common.errors import FloodlineError

SHIPPED = Path(__file__).parent / "shipped"
MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    name: str
    version: str
    features: list[str]
    threshold: float
    checksums: dict[str, str]
    # Whatever else one kind of model needs to run.
    parameters: dict[str, Any] = field(default_factory=dict)
    format: int = MANIFEST_FORMAT


@dataclass(frozen=True)
class Model:
    folder: Path
    manifest: Manifest

    def session(self, filename: str = "model.onnx") -> Any:
        return onnx_session(self.folder / filename)


def onnx_session(model: Path | bytes, *, optimise: bool = True) -> Any:
    """An onnxruntime session on one thread: more would spin while idle, and gain little on models this small."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Either would keep memory for every size of input that it has met.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_model(name: str, known_features: Sequence[str], models: Path | None = None, remedy: str = "") -> Model:
    """The model `name` from the folder `models` if that has one, and otherwise the shipped one.

    `remedy` says what to do about a model that was trained on other features. It may name `{models}`.
    """
    if models is not None and not models.is_dir():
        raise FloodlineError(f"{models}: no such folder of models")
    folder = models / name if models is not None and (models / name).exists() else SHIPPED / name
    try:
        manifest = Manifest(**json.loads((folder / "manifest.json").read_bytes()))
        if manifest.format != MANIFEST_FORMAT:
            raise ValueError(f"its manifest has format {manifest.format}, and this release reads {MANIFEST_FORMAT}")
        if unknown := [feature for feature in manifest.features if feature not in known_features]:
            advice = f"; {remedy.format(models=models)}" if remedy else ""
            raise ValueError(f"it needs features that this release does not compute: {', '.join(unknown)}{advice}")
        for filename, checksum in manifest.checksums.items():
            if _checksum(folder / filename) != checksum:
                raise ValueError(f"{filename} does not match the checksum in its manifest")
    except (OSError, TypeError, ValueError, AttributeError) as error:
        raise FloodlineError(f"model {name} in {folder} is refused: {error}") from None
    return Model(folder, manifest)


def shipped_versions() -> dict[str, str]:
    return {path.parent.name: json.loads(path.read_bytes())["version"] for path in SHIPPED.glob("*/manifest.json")}


def write_manifest(
    folder: Path, features: Sequence[str], threshold: float, parameters: Mapping[str, Any] | None = None
) -> Manifest:
    """Describe the files now in `folder`. The version follows from their content."""
    checksums = {path.name: _checksum(path) for path in sorted(folder.iterdir()) if path.name != "manifest.json"}
    version = hashlib.sha256("".join(checksums.values()).encode()).hexdigest()[:12]
    manifest = Manifest(folder.name, version, list(features), threshold, checksums, dict(parameters or {}))
    (folder / "manifest.json").write_text(json.dumps(asdict(manifest), indent=2) + "\n")
    return manifest


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""The two random forests, run through onnxruntime."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features.names import FEATURES
from floodline_common.heap import give_back_freed_memory
from floodline_models.loader import load_model, onnx_session

FOREST_NAMES = ("forest_a", "forest_b")
_RETRAIN = "train it again with `floodline-train packets --out {models}`, or move it away to use the shipped one"


@lru_cache(maxsize=4)
def _session(folder: Path, version: str) -> Any:
    """Shared, since an agent that also hears flow records runs two witnesses. One node leaves nothing to optimise."""
    session = onnx_session(folder / "model.onnx", optimise=False)
    # onnxruntime copies each node several times as it loads.
    give_back_freed_memory()
    return session


class Forest:
    def __init__(self, name: str, models: Path | None = None) -> None:
        model = load_model(name, FEATURES, models, remedy=_RETRAIN)
        self.manifest = model.manifest
        self.columns = [FEATURES.index(feature) for feature in self.manifest.features]
        self._session = _session(model.folder, model.manifest.version)

    def score(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """From 0 to 1 for each row of all FEATURES: the trees' mean probability of a flood."""
        mean = self._session.run(None, {"features": features[:, self.columns]})[-1]
        scores: NDArray[np.float32] = np.clip(mean[:, -1], 0, 1)
        return scores

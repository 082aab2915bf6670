"""The two random forests, run through onnxruntime."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features import FEATURES
from floodline_models.loader import load_model, onnx_session

FOREST_NAMES = ("forest_a", "forest_b")


@lru_cache(maxsize=4)
def _session(folder: Path, version: str) -> Any:
    """Shared, since an agent that also hears flow records runs two witnesses. One node leaves nothing to optimise."""
    return onnx_session(folder / "model.onnx", optimise=False)


class Forest:
    def __init__(self, name: str, models: Path | None = None) -> None:
        model = load_model(name, FEATURES, models)
        self.manifest = model.manifest
        self.columns = [FEATURES.index(feature) for feature in self.manifest.features]
        self._session = _session(model.folder, model.manifest.version)

    def score(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """From 0 to 1 for each row of all FEATURES: the trees' mean probability of a flood."""
        mean = self._session.run(None, {"features": features[:, self.columns]})[-1]
        scores: NDArray[np.float32] = np.clip(mean[:, -1], 0, 1)
        return scores

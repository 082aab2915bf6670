"""The two random forests, run through onnxruntime."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.witness.features import FEATURES
from floodline_models.loader import load_model

FOREST_NAMES = ("forest_a", "forest_b")


class Forest:
    def __init__(self, name: str, models: Path | None = None) -> None:
        model = load_model(name, FEATURES, models)
        self.manifest = model.manifest
        self.columns = [FEATURES.index(feature) for feature in self.manifest.features]
        self._session = model.session()

    def score(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """From 0 to 1 for each row of all FEATURES: the trees' mean probability of a flood."""
        mean = self._session.run(None, {"features": features[:, self.columns]})[-1]
        scores: NDArray[np.float32] = np.clip(mean[:, -1], 0, 1)
        return scores

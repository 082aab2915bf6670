"""Keeps examples between training runs."""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import numpy as np

from floodline_agent.detect.measure.features.names import FEATURES
from floodline_training.packets.examples import Examples

_FORMAT = 3


def cached(folder: Path | None, name: str, make: Callable[[], Examples]) -> Examples:
    if folder is None:
        return make()
    path = folder / f"{name}-v{_FORMAT}-{hashlib.sha256(' '.join(FEATURES).encode()).hexdigest()[:8]}.npz"
    if not path.exists():
        examples = make()
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, **{field.name: getattr(examples, field.name) for field in fields(Examples)})
        partial.replace(path)
    with np.load(path) as saved:
        return Examples(**saved)

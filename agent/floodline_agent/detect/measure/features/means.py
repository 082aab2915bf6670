"""From a value for each row to one for each candidate."""

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[np.float64]]


def means_of(values: dict[str, NDArray[np.generic]], weight: NDArray[np.float64], starts: NDArray[np.intp]) -> Columns:
    """From a value for each row to its weighted mean for each candidate, whose rows begin at `starts`."""
    sums = np.add.reduceat(np.array(list(values.values()), np.float64) * weight, starts, axis=1)
    return dict(zip(values, sums / np.maximum(np.add.reduceat(weight, starts), 1e-9), strict=True))

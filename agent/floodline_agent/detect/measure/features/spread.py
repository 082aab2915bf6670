"""How many sources, ports and sizes a candidate has.

The counts are effective ones: how many equally busy values would be as spread as the real ones (the inverse Simpson
index), which a small sample estimates well.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.candidates import Candidates
from floodline_agent.detect.measure.features.means import Columns
from floodline_agent.detect.measure.hashing import mix

_SPREADS = (
    "sources",
    "destinations",
    "conversations",
    "source_ports",
    "destination_ports",
    "sizes",
    "leads",
    "lead_prefixes",
)
_OWNER_SHIFT, _VALUE_SHIFT, _ROW_MASK = np.uint64(50), np.uint64(19), np.uint64((1 << 19) - 1)


def spreads(candidates: Candidates, weight: NDArray[np.float64]) -> Columns:
    """Every effective count of every candidate, from one sort."""
    rows, starts = candidates.rows, candidates.starts[:-1]
    names = ("source", "destination", "conversation", "src_port", "dst_port", "length", "lead")
    # A protocol's header is a constant and then a counter. A tool's filling is all constant, or all random.
    values = np.array([*(rows[name] for name in names), rows["lead"] >> 16], np.uint64)
    owner = np.repeat(np.arange(len(candidates), dtype=np.uint64), np.diff(candidates.starts))
    # From the top: the candidate, the hashed value, the row.
    hashed = mix(values) >> np.uint64(33)
    packed = owner << _OWNER_SHIFT | hashed << _VALUE_SHIFT | np.arange(len(rows), dtype=np.uint64)
    packed.sort(axis=1)
    value = packed >> _VALUE_SHIFT
    begins = np.ones(packed.shape, bool)
    begins[:, 1:] = value[:, 1:] != value[:, :-1]
    first = np.flatnonzero(begins)
    squares = np.zeros(packed.size)
    squares[first] = np.add.reduceat(weight[(packed & _ROW_MASK).view(np.int64)].ravel(), first) ** 2
    collisions = np.add.reduceat(squares.reshape(packed.shape), starts, axis=1)
    # A row that stands for many would otherwise count as that many equal values.
    collisions -= np.add.reduceat(weight**2 * (1 - 1 / np.maximum(rows["records"], 1)), starts)
    effective = np.add.reduceat(weight, starts) ** 2 / np.maximum(collisions, 1e-9)
    # Honest clients are a few busy ones and many quiet ones. Bots are all alike.
    seen = np.add.reduceat(begins[0], starts, dtype=np.float64)
    return dict(zip(_SPREADS, effective, strict=True)) | {"source_skew": np.maximum(seen / effective[0], 1)}

"""Many frames in one buffer, and reading a field from all of them at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PADDING = 64
"""Spare bytes that a buffer needs after its last frame, so that a short frame's header can be read, then rejected."""
_MANY = 1024

Offsets = NDArray[np.signedinteger[Any]]
Rows = NDArray[np.intp] | slice

U8, U16, U32 = np.dtype("u1"), np.dtype(">u2"), np.dtype(">u4")


def layout(size: int, /, **fields: tuple[str, int]) -> np.dtype[Any]:
    """A header of `size` bytes, from each field's type and offset."""
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


def gather(data: NDArray[np.uint8], at: Offsets, dtype: np.dtype[Any]) -> NDArray[Any]:
    """One value or header from each offset, or from as near to it as the data allows.

    Copying them as opaque bytes is several times faster than by field.
    """
    size = dtype.itemsize
    windows: NDArray[Any] = np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))
    if (even := _as_slice(at)) and even.stop <= len(windows):
        return windows[even].copy().view(dtype)
    if at.max(initial=0) >= len(windows):
        at = np.minimum(at, len(windows) - 1)
    found: NDArray[Any] = windows[at.astype(np.intp, copy=False)]
    return found.view(dtype)


def _as_slice(at: Offsets) -> slice | None:
    """Of many offsets that are evenly spaced, as those in a ring's slots mostly are. Reading is then twice as fast."""
    if len(at) < _MANY or (first := int(at[0])) < 0 or (step := int(at[1]) - first) <= 0:
        return None
    is_even = (last := int(at[-1])) == first + step * (len(at) - 1) and (at[1:] - at[:-1] == step).all()
    return slice(first, last + 1, step) if is_even else None


def rows_where(chosen: NDArray[np.bool_]) -> Rows:
    """A slice where that is all of them, as in a flood of one kind, so that nothing has to be picked out."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


@dataclass(slots=True)
class Frames:
    """A position in each of many frames. All offsets count from the start of `data`."""

    data: NDArray[np.uint8]
    at: Offsets
    captured_end: Offsets
    # Where the frame would end had all of it been captured.
    wire_end: Offsets

    def __len__(self) -> int:
        return len(self.at)

    def read(self, dtype: np.dtype[Any], offset: int | Offsets = 0) -> NDArray[Any]:
        """What lies past the captured end is arbitrary: callers check `holds`."""
        return gather(self.data, self.at if isinstance(offset, int) and not offset else self.at + offset, dtype)

    def holds(self, size: int | Offsets) -> NDArray[np.bool_]:
        return self.at + size <= self.captured_end

    def skip(self, size: int | NDArray[np.integer]) -> "Frames":
        return Frames(self.data, self.at + size, self.captured_end, self.wire_end)

    def take(self, rows: Rows) -> "Frames":
        return Frames(self.data, self.at[rows], self.captured_end[rows], self.wire_end[rows])

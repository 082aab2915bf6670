"""The form in which baselines are kept across restarts."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.traffic_class import CLASS_COUNT
from floodline_agent.detect.measure.usual.regulars import Regulars
from floodline_common.errors import FloodlineError

STATE_FORMAT = 2
# The format, a checksum of what follows, and the clock.
_HEADER = struct.Struct("<IId")
PARTS_OF_DAY = 8

MEANS = np.dtype(
    [
        ("key", "u8"),
        ("hi", "u8"),
        ("lo", "u8"),
        ("outbound", "?"),
        # On the baseline's own clock, which runs only while there is traffic.
        ("updated", "f8"),
        # Sums that fade with time.
        ("seconds", "f4"),
        ("bytes", "f4"),
        ("packets", "f4", CLASS_COUNT),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Saved:
    clock: float
    # An entry of each for each address.
    means: NDArray[np.void]
    peaks: NDArray[np.uint8]
    regulars: NDArray[np.uint16]


def no_peaks(count: int) -> NDArray[np.uint8]:
    return np.zeros((count, PARTS_OF_DAY, CLASS_COUNT), np.uint8)


def pack(saved: Saved) -> bytes:
    # Straight from the tables, which for a wide network are too large to copy.
    packer, tables = zlib.compressobj(1), (saved.regulars, saved.means, saved.peaks)
    body = b"".join([*(packer.compress(table.ravel().view(np.uint8).data) for table in tables), packer.flush()])
    return _HEADER.pack(STATE_FORMAT, zlib.crc32(body), saved.clock) + body


def unpack(state: bytes) -> Saved:
    body, regulars = state[_HEADER.size :], Regulars().table
    version, checksum, clock = _HEADER.unpack_from(state.ljust(_HEADER.size))
    if version not in (1, STATE_FORMAT) or checksum != zlib.crc32(body):
        raise FloodlineError("the saved baselines are damaged, or of another release's format")
    if version == 1:
        # It holds the means alone.
        means = np.frombuffer(body, MEANS)
        return Saved(clock, means, no_peaks(len(means)), regulars)
    body = zlib.decompress(body)
    count = (len(body) - regulars.nbytes) // (MEANS.itemsize + no_peaks(1).nbytes)
    means = np.frombuffer(body, MEANS, count, regulars.nbytes)
    peaks = np.frombuffer(body, np.uint8)[regulars.nbytes + means.nbytes :].reshape(count, PARTS_OF_DAY, CLASS_COUNT)
    return Saved(clock, means, peaks, np.frombuffer(body, np.uint16, regulars.size).reshape(regulars.shape))

"""A capture file as a series of bounded buffers, and the frames found in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.decode.frames import PADDING, Frames
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.unpacking import BrokenPacking, open_input

CHUNK_BYTES = 2 << 20
MAX_RECORD_BYTES = 16 << 20


class Damaged(Exception):
    """Nothing after this point of the file can be read."""


@dataclass(slots=True)
class Records:
    frames: Frames
    times: NDArray[np.float64]
    link_types: NDArray[np.uint16]


class Stream:
    """`data[:size]` is the part of the file in hand. A reader uses some of it, then asks for more."""

    def __init__(self, source: BufferedIOBase) -> None:
        self._source = source
        self.data: NDArray[np.uint8] = np.zeros(0, np.uint8)
        self.size = 0
        # The compressed data broke off, or failed its checksum.
        self.broken = False

    @property
    def buffer(self) -> memoryview:
        return self.data.data

    def word(self, position: int) -> bytes:
        return self.data[position : position + 4].tobytes()

    def advance(self, used: int) -> bool:
        """Drop the first `used` bytes and read on. False at the end of the file."""
        kept = self.size - used
        # A new one each time, since headers are still read from the old.
        data = np.empty(kept + CHUNK_BYTES + PADDING, np.uint8)
        data[:kept], size, end = self.data[used : self.size], kept, kept + CHUNK_BYTES
        try:
            while size < end and not self.broken and (count := self._source.readinto1(data.data[size:end])):
                size += count
        except (OSError, BrokenPacking):
            self.broken = True
        data[size : size + PADDING] = 0
        self.data, self.size = data[: size + PADDING], size
        return size > kept


@contextmanager
def open_stream(tally: InputTally) -> Iterator[Stream]:
    with open_input(tally.path, tally.progress) as file:
        stream = Stream(file)
        if not stream.advance(0):
            raise FloodlineError(f"{tally.path}: " + ("it cannot be read" if stream.broken else "the file is empty"))
        yield stream

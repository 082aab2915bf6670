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
    """`buffer[:size]` is the part of the file in hand. A reader uses some of it, then asks for more."""

    def __init__(self, source: BufferedIOBase) -> None:
        self._source = source
        self.buffer = b""
        self.size = 0
        # The compressed data broke off, or failed its checksum.
        self.broken = False

    @property
    def data(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.buffer, np.uint8)

    def advance(self, used: int) -> bool:
        """Drop the first `used` bytes and read on. False at the end of the file."""
        parts = [self.buffer[used : self.size]]
        wanted = CHUNK_BYTES
        try:
            while wanted > 0 and not self.broken and (part := self._source.read1(wanted)):
                parts.append(part)
                wanted -= len(part)
        except (OSError, BrokenPacking):
            self.broken = True
        self.buffer = b"".join([*parts, bytes(PADDING)])
        self.size = len(self.buffer) - PADDING
        return len(parts) > 1


@contextmanager
def open_stream(tally: InputTally) -> Iterator[Stream]:
    with open_input(tally.path, tally.progress) as file:
        stream = Stream(file)
        if not stream.advance(0):
            raise FloodlineError(f"{tally.path}: " + ("it cannot be read" if stream.broken else "the file is empty"))
        yield stream

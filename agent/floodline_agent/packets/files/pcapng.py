"""The pcapng container: sections of either byte order, each with its own interfaces."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from floodline_agent.packets.decode.frames import Frames, Offsets, gather, layout
from floodline_agent.packets.files.chain import follow_chain
from floodline_agent.packets.files.stream import MAX_RECORD_BYTES, Damaged, Records, Stream

PCAPNG_MAGIC = b"\n\r\r\n"
MAX_INTERFACES = 4096

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_TIME_UNIT_OPTION, _TIME_OFFSET_OPTION = 9, 14
_SMALLEST_BLOCK = 12


class _Interface(NamedTuple):
    link_type: int
    snap_length: int
    units_per_second: float
    time_offset: float


_UNDESCRIBED = _Interface(0xFFFF, 0, 1e6, 0)


class _Reader:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._order = "<"
        self._interfaces: list[_Interface] = []
        self._last_time = 0.0

    def records(self) -> Iterator[Records]:
        stream, position = self._stream, 0
        while True:
            # Once for each buffer, or a file of many small sections would be scanned over and over.
            proved, position = self._guess() if position == 0 else (np.zeros(0, np.intp), position)
            walked, position = self._walk(position)
            if len(starts := np.concatenate((proved, np.array(walked, np.intp)))):
                yield self._packets(starts)
            if stream.size - position >= _SMALLEST_BLOCK:
                if stream.word(position) == PCAPNG_MAGIC:
                    self._start_section(position)
                (size,) = struct.unpack_from(f"{self._order}I", stream.buffer, position + 4)
                if size < _SMALLEST_BLOCK or size % 4 or size > MAX_RECORD_BYTES:
                    raise Damaged("a block has an impossible length")
                if position + size <= stream.size:
                    position += size
                    continue
            if not stream.advance(position):
                return
            position = 0

    def _start_section(self, position: int) -> None:
        order = _BYTE_ORDERS.get(self._stream.word(position + 8))
        if order is None:
            raise Damaged("a section has no byte-order mark")
        self._order, self._interfaces = order, []

    def _guess(self) -> tuple[Offsets, int]:
        size = self._stream.size
        words = np.frombuffer(self._stream.buffer, f"{self._order}u4", size // 4 + 1)
        guesses = np.flatnonzero(words[:-1] == _PACKET)
        sizes = words[guesses + 1].astype(np.intp)
        possible = (sizes >= _SMALLEST_BLOCK) & (sizes % 4 == 0)
        return follow_chain(0, 4 * guesses[possible], (4 * guesses + sizes)[possible], size)

    def _walk(self, position: int) -> tuple[list[int], int]:
        """The packet blocks up to the next section, damage or the buffer's end, and where that is."""
        buffer, end, read_block = self._stream.buffer, self._stream.size, struct.Struct(f"{self._order}II").unpack_from
        starts: list[int] = []
        while True:
            kind, size = read_block(buffer, position)
            if size < _SMALLEST_BLOCK or size % 4 or position + size > end or kind == _SECTION:
                return starts, position
            if kind in (_PACKET, _SIMPLE_PACKET, _OLD_PACKET):
                starts.append(position)
            elif kind == _INTERFACE and len(self._interfaces) < MAX_INTERFACES:
                self._interfaces.append(self._interface(buffer[position + 8 : position + size - 4]))
            position += size

    def _interface(self, body: memoryview) -> _Interface:
        if len(body) < 8:
            return _UNDESCRIBED
        link_type, snap_length = struct.unpack_from(f"{self._order}H2xI", body)
        units, offset, position = 1e6, 0, 8
        while position + 4 <= len(body):
            code, size = struct.unpack_from(f"{self._order}HH", body, position)
            value = body[position + 4 : position + 4 + size]
            if code == _TIME_UNIT_OPTION and value:
                units = 2.0 ** (value[0] & 0x7F) if value[0] & 0x80 else 10.0 ** value[0]
            elif code == _TIME_OFFSET_OPTION and len(value) == 8:
                (offset,) = struct.unpack(f"{self._order}q", value)
            position += 4 + (size + 3 & ~3)
        return _Interface(link_type, snap_length, units, offset)

    def _packets(self, starts: Offsets) -> Records:
        """The frame, time and link type of each packet block that begins at one of `starts`."""
        data, word = self._stream.data, f"{self._order}u4"
        names = ("kind", "size", "interface", "high", "low", "captured", "wire")
        fields = {name: (word, 4 * index) for index, name in enumerate(names)}
        block = gather(data, starts, layout(28, **fields, old_interface=(f"{self._order}u2", 8)))
        simple = block["kind"] == _SIMPLE_PACKET
        number = np.where(block["kind"] == _PACKET, block["interface"], block["old_interface"] * ~simple)
        described = np.array([*self._interfaces, _UNDESCRIBED], np.float64).T
        link_types, snap_lengths, units, offsets = described.take(number, axis=1, mode="clip")

        times = block["high"] * (2.0**32 / units) + block["low"] / units + offsets
        at, captured, wire = starts + 28, block["captured"].astype(np.intp), block["wire"].astype(np.intp)
        if simple.any():
            # A simple block has its length where the others name their interface, and no time: it takes the last.
            at[simple], wire[simple] = starts[simple] + 12, block["interface"][simple]
            captured[simple] = np.where(snap_lengths > 0, np.minimum(wire, snap_lengths), wire)[simple]
            latest = np.maximum.accumulate(np.where(simple, -1, np.arange(len(starts))))
            times = np.where(latest >= 0, times[latest], self._last_time)
        self._last_time = float(times[-1])
        captured_end = np.minimum(at + captured, starts + block["size"] - 4)
        frames = Frames(data, at, captured_end, np.maximum(at + wire, captured_end))
        return Records(frames, times, link_types.astype(np.uint16))


def read_pcapng(stream: Stream) -> Iterator[Records]:
    return _Reader(stream).records()

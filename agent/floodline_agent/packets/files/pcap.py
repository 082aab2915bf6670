"""The classic pcap container."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.decode.frames import Frames, Offsets, gather, layout
from floodline_agent.packets.files.chain import follow_chain
from floodline_agent.packets.files.stream import MAX_RECORD_BYTES, Damaged, Records, Stream

FILE_HEADER = 24

# The byte order, the fractions in a second, and the size of a record's header.
PCAP_MAGICS = {
    struct.pack(f"{order}I", magic): (order, fractions, header_size)
    for order in "<>"
    for magic, fractions, header_size in ((0xA1B2C3D4, 10**6, 16), (0xA1B23C4D, 10**9, 16), (0xA1B2CD34, 10**6, 24))
}


def read_pcap(stream: Stream) -> Iterator[Records]:
    order, fractions, header_size = PCAP_MAGICS[stream.word(0)]
    word = f"{order}u4"
    record = layout(16, seconds=(word, 0), fraction=(word, 4), captured=(word, 8), wire=(word, 12))
    link_type = struct.unpack_from(f"{order}I", stream.buffer, 20)[0] & 0xFFFF
    used = FILE_HEADER
    while True:
        starts, used = _walk(stream, used, order, header_size)
        if len(starts):
            header, at = gather(stream.data, starts, record), starts + header_size
            wire = np.maximum(header["captured"], header["wire"])
            frames = Frames(stream.data, at, at + header["captured"], at + wire)
            times = header["seconds"] + header["fraction"] / fractions
            times[header["fraction"] > fractions] = np.nan
            yield Records(frames, times, np.full(len(at), link_type, np.uint16))
        if stream.size - used >= 16 and struct.unpack_from(f"{order}I", stream.buffer, used + 8)[0] > MAX_RECORD_BYTES:
            raise Damaged("a frame has an impossible length")
        if not stream.advance(used):
            return
        used = 0


def _walk(stream: Stream, position: int, order: str, header_size: int) -> tuple[Offsets, int]:
    """Where each whole record starts, and where the last ends."""
    buffer, size, read_length = stream.buffer, stream.size, struct.Struct(f"{order}8xI").unpack_from
    proved, position = _guess(stream, position, order, header_size)
    starts = []
    while (following := position + header_size + read_length(buffer, position)[0]) <= size:
        starts.append(position)
        position = following
    return np.concatenate((proved, np.array(starts, np.intp))), position


def _guess(stream: Stream, position: int, order: str, header_size: int) -> tuple[Offsets, int]:
    """For 18 hours on end, every record has the same two high bytes in its seconds."""
    data, mark = stream.data, position + (2 if order == "<" else 0)
    guesses = _places_of_pair(data[mark:], stream.size - mark, stream.size // header_size) + position
    return follow_chain(
        position, guesses, guesses + header_size + gather(data, guesses + 8, np.dtype(f"{order}u4")), stream.size
    )


def _places_of_pair(data: NDArray[np.uint8], count: int, most: int) -> Offsets:
    """Where the first two bytes recur among the first `count`, unless that is more than `most` times.

    Too many are runs of zeros, as in a capture dated 1970.
    """
    # In rows of eight, most of which can then be passed over as one number.
    size, pair = -(-max(count, 0) // 8) * 8, data[:2].view(np.uint16)[0]
    even, odd = (data[shift : shift + size].view(np.uint16) == pair for shift in (0, 1))
    rows = np.flatnonzero((even.view(np.uint32) | odd.view(np.uint32)) != 0)
    alike = np.empty((4 * len(rows), 2), np.bool_)
    alike[:, 0], alike[:, 1] = (half.view(np.uint32).take(rows).view(np.bool_) for half in (even, odd))
    if np.count_nonzero(alike) > most:
        return rows[:0]
    found = np.flatnonzero(alike)
    places: Offsets = rows.take(found >> 3) * 8 + (found & 7)
    return places[: places.searchsorted(count)]

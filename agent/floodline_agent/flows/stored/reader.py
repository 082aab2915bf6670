"""Files of stored flows, for `analyze`.

A flow is written when it ends, so rows are out of order, by hours for a long connection. Each file is parsed once, into
sorted pieces in a temporary file. The pieces are then played by their starts, which takes little memory.
"""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from typing import IO, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import slots
from floodline_agent.flows.decode.directions import Copies
from floodline_agent.flows.decode.records import FLOW, Flows, flow_keys
from floodline_agent.flows.stored import nfcapd
from floodline_agent.flows.stored.conversion import Converter, Reading
from floodline_agent.flows.stored.layouts import Layout, is_nfcapd, layout_of
from floodline_agent.flows.stored.tables import read_table
from floodline_agent.flows.timing.spreading import Spreader, kept_start
from floodline_agent.packets.columns import Packets
from floodline_common.inputs import InputTally, Repeat
from floodline_common.unpacking import as_text, open_input, peek

SECOND_INTERFACE = Repeat("row that another interface logged too")
_PIECE = 16_384
_SLOT_BITS = 20
# A cloud's records cover up to 10 minutes.
_LONGEST_RECORD = 660


class _Piece(NamedTuple):
    start: float
    offset: int
    length: int
    file: int


def read_stored(tallies: Sequence[InputTally], reading: Reading) -> Iterator[Packets]:
    """The rows of all the files together, in time order."""
    with tempfile.TemporaryFile(prefix="floodline-") as spill:
        pieces: list[_Piece] = []
        copies = Copies()
        for file, tally in enumerate(tallies):
            with tally.reading():
                for flows, interfaces in _read_file(tally, reading, copies):
                    if len(flows):
                        tally.saw_times(float(kept_start(flows).min()), float(flows["end"].max()))
                        pieces += _spill(spill, flows, interfaces, file)
        pieces.sort()
        spreader, loggers = Spreader(), _Loggers()
        for piece, until in zip(pieces, [*(piece.start for piece in pieces[1:]), math.inf], strict=False):
            spill.seek(piece.offset)
            flows = np.frombuffer(spill.read(piece.length * FLOW.itemsize), FLOW)
            if (interfaces := np.frombuffer(spill.read(piece.length * 8), np.uint64)).any():
                flows = flows.compress(loggers.are_first(flows, interfaces))
                tallies[piece.file].skipped[SECOND_INTERFACE] += piece.length - len(flows)
            spreader.add(flows, Packets.zeros())
            yield from spreader.release(until)


def _read_file(tally: InputTally, reading: Reading, copies: Copies) -> Iterator[tuple[Flows, NDArray[np.uint64]]]:
    def converted(text: TextIO, layout: Layout, reading: Reading) -> Iterator[tuple[Flows, NDArray[np.uint64]]]:
        converter = Converter(tally, layout, reading, copies)
        yield from map(converter.convert, read_table(text, layout, tally))
        converter.close()

    if is_nfcapd(head := peek(tally.path)):
        with nfcapd.printed_by_nfdump(tally) as text:
            yield from converted(text, nfcapd.LAYOUT, replace(reading, zone=UTC))
    elif layout := layout_of(head):
        with open_input(tally.path, tally.progress) as file:
            yield from converted(as_text(file), layout, reading)


def _spill(spill: IO[bytes], flows: Flows, interfaces: NDArray[np.uint64], file: int) -> Iterator[_Piece]:
    starts = kept_start(flows)
    for rows in np.array_split(np.argsort(starts), math.ceil(len(flows) / _PIECE)):
        yield _Piece(float(starts[rows[0]]), spill.tell(), len(rows), file)
        spill.write(flows.take(rows).tobytes() + interfaces[rows].tobytes())


class _Loggers:
    """A cloud logs a flow at each interface that it passes. It counts at the first that is heard of."""

    def __init__(self) -> None:
        self._keys, self._interfaces = np.zeros((2, 1 << _SLOT_BITS), np.uint64)
        self._times = np.zeros(1 << _SLOT_BITS)

    def are_first(self, flows: Flows, interfaces: NDArray[np.uint64]) -> NDArray[np.bool_]:
        keys = flow_keys(flows)
        slot = slots(keys, _SLOT_BITS)
        new = (self._keys[slot] != keys) | (flows["start"] - self._times[slot] > _LONGEST_RECORD)
        self._keys[slot[new]], self._interfaces[slot[new]] = keys[new], interfaces[new]
        first: NDArray[np.bool_] = (self._keys[slot] != keys) | (self._interfaces[slot] == interfaces)
        self._times[slot[first]] = flows["end"][first]
        return first

"""Many datagrams in one buffer, so that a field is read from all of them at once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.records import Counts, Datagram
from floodline_agent.packets.decode.frames import PADDING, U32, Offsets, gather

MOST_STEPS = 4096
"""The sets or samples of all datagrams are walked in step. Those that need more steps than this are refused."""
CUT_SHORT, TOO_MANY_PARTS = "cut short", "too many sets or samples"


class Payloads:
    """One exporter's datagrams. Each has a row, and offsets count from the start of `data`."""

    def __init__(self, buffer: bytes, starts: Offsets, ends: Offsets, times: NDArray[np.float64]) -> None:
        self.bytes, self.data = buffer, np.frombuffer(buffer, np.uint8)
        self.starts, self.ends, self.times = starts, ends, times
        self.is_sound = np.ones(len(starts), np.bool_)
        self._faults: list[str] = []

    @classmethod
    def of(cls, datagrams: Sequence[Datagram]) -> "Payloads":
        payloads = list(map(itemgetter(2), datagrams))
        sizes = np.fromiter(map(len, payloads), np.intp, len(payloads))
        ends, times = sizes.cumsum(), np.fromiter(map(itemgetter(0), datagrams), np.float64, len(payloads))
        return cls(b"".join([*payloads, bytes(PADDING)]), ends - sizes, ends, times)

    def take(self, wanted: NDArray[np.bool_]) -> "Payloads":
        return Payloads(self.bytes, self.starts[wanted], self.ends[wanted], self.times[wanted])

    def words(self, at: Offsets, count: int) -> NDArray[np.intp]:
        """A row for each of the `count` 32-bit words from each offset on. Past a datagram's end they mean nothing."""
        found = gather(self.data, at, np.dtype(f"V{4 * count}")).view(U32)
        return found.reshape(-1, count).T.astype(np.intp, order="C")

    def refuse(self, rows: Offsets, cause: str) -> None:
        """Only a datagram's first fault is counted."""
        if len(rows):
            self._faults += [cause] * len(np.unique(rows[self.is_sound[rows]]))
            self.is_sound[rows] = False

    def account(self, counts: Counts) -> None:
        counts.datagrams += int(np.count_nonzero(self.is_sound))
        counts.skipped.update(f"malformed datagram: {cause}" for cause in self._faults)


def alike(keys: NDArray[Any]) -> Iterator[Offsets]:
    """The rows of each key, in their order."""
    if len(keys) and (keys == keys[0]).all():
        yield np.arange(len(keys))
    elif len(keys):
        ordered = keys[order := keys.argsort(kind="stable")]
        edges = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
        yield from (order[start:stop] for start, stop in pairwise([0, *edges.tolist(), len(keys)]))


def in_order(steps: Sequence[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Joins the columns that each step of a walk found, by the first of them, which holds offsets."""
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = columns[0].argsort(kind="stable")
    return [column.take(order) for column in columns]

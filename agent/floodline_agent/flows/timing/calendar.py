"""Keeps rows by the slice of time in which they are due, so that taking those that are due touches no others."""

import heapq
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import sorted_order

Entries = NDArray[np.void]

_BATCH_BYTES = 1 << 19


class Calendar:
    """Each entry has its time in the field `next`."""

    def __init__(self, dtype: np.dtype[np.void], seconds_a_page: float) -> None:
        self._dtype, self._seconds = dtype, seconds_a_page
        # As bytes, since joining hundreds of small arrays would take longer than copying them does.
        self._pages: dict[int, list[bytes]] = {}
        self._numbers: list[int] = []
        self._bytes = 0

    def __len__(self) -> int:
        return self._bytes // self._dtype.itemsize

    @property
    def begins(self) -> float:
        """No entry is due before this."""
        return self._numbers[0] * self._seconds if self._numbers else math.inf

    def add(self, entries: Entries) -> None:
        if not len(entries):
            return
        numbers = np.floor(entries["next"] / self._seconds).astype(np.intp)
        numbers = numbers.take(order := sorted_order(numbers - numbers.min()))
        firsts = np.flatnonzero(np.concatenate(([True], numbers[1:] != numbers[:-1])))
        data = entries.take(order).view(np.uint8).data
        edges = [*(firsts * self._dtype.itemsize).tolist(), len(data)]
        for number, start, stop in zip(numbers[firsts].tolist(), edges, edges[1:], strict=False):
            if (page := self._pages.get(number)) is None:
                page = self._pages[number] = []
                heapq.heappush(self._numbers, number)
            page.append(data[start:stop].tobytes())
        self._bytes += len(data)

    def take_before(self, end: float) -> Entries:
        """Removes whole pages, so the last of these entries may be due a little later."""
        parts = []
        while self.begins < end:
            parts += self._pages.pop(heapq.heappop(self._numbers))
        self._bytes -= len(data := bytearray().join(parts))
        return np.frombuffer(data, self._dtype)

    def column(self, name: str) -> NDArray[np.generic]:
        """A field of all entries, in the order of `take_all`."""
        pages = (self._pages[number] for number in sorted(self._pages))
        return np.concatenate([entries[name].copy() for entries in self._in_batches(pages)])

    def take_all(self) -> Iterator[Entries]:
        """A batch at a time, so that no second copy of them all is made. What is added meanwhile stays."""
        pages, self._pages, self._numbers, self._bytes = self._pages, {}, [], 0
        return self._in_batches(pages.pop(number) for number in sorted(pages))

    def _in_batches(self, pages: Iterable[list[bytes]]) -> Iterator[Entries]:
        batch = bytearray()
        for page in pages:
            batch += b"".join(page)
            if len(batch) >= _BATCH_BYTES:
                yield np.frombuffer(batch, self._dtype)
                batch = bytearray()
        yield np.frombuffer(batch, self._dtype)

"""Finds what is worth judging in a window: the classes of addresses and of prefixes that carry enough traffic."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_agent.detect.measure.breadth import MOST_CANDIDATES
from floodline_agent.detect.measure.cells import Cells
from floodline_agent.detect.measure.hashing import Keys, address_key, sorted_order
from floodline_agent.detect.measure.sample import Rows, join, scale_up
from floodline_agent.detect.measure.traffic_class import CLASS_COUNT, FLOOR_OF_CLASS, SEGMENTS, TrafficClass

ADDRESS, BLOCK, WIDE_BLOCK = range(3)
PREFIX_LENGTHS = {4: (32, 24, 16), 6: (128, 64, 32)}
# A prefix is many hosts, so it takes more to flood one.
_FLOOR_FACTOR = np.array([1, 4, 16])
# Traffic is spread once it goes evenly to this many addresses, or for a wide block this many blocks.
_SPREAD = (0, 6, 1.5)

LOWEST_JUDGED = 1 / 3
"""The share of its floor from which a class is scored."""

MOST_ROWS = 512
# Fewer rows of input than this say too little, unless they are flow records of this many packets.
FEWEST_RECORDS, HEAVY_FLOWS = 12, 20_000
_FEWEST_ROWS, _FEWEST_LUCKY_ROWS = 8, 32
_CLASS_BITS = np.uint64(CLASS_COUNT - 1)


@dataclass(frozen=True)
class Candidates:
    """Candidate i is one class of one address or prefix. Its rows are rows[starts[i]:starts[i + 1]]."""

    rows: Rows
    starts: NDArray[np.intp]
    level: NDArray[np.intp]
    # The address or prefix, hashed, with the class in the lowest bits.
    key: Keys
    packets: NDArray[np.float64]
    seconds: NDArray[np.float64]
    floor: NDArray[np.float64]
    # The packets in each class of the same address or prefix.
    class_packets: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.key)

    @cached_property
    def traffic_class(self) -> NDArray[np.intp]:
        return (self.key & _CLASS_BITS).astype(np.intp)

    @cached_property
    def rate(self) -> NDArray[np.float64]:
        return self.packets / self.seconds

    @cached_property
    def first_rows(self) -> Rows:
        return self.rows.take(self.starts[:-1])

    def rows_of(self, index: int) -> Rows:
        return self.rows[self.starts[index] : self.starts[index + 1]]


@dataclass(slots=True)
class Census:
    """Of the addresses' classes in a window."""

    busy: int = 0
    # Those that the cap on candidates left unjudged.
    cut: int = 0


class _Window:
    """A window's rows. Reading a field is a walk through all of them, so each is read once for all levels."""

    def __init__(self, rows: Rows, start: float, end: float) -> None:
        self.rows, self.start, self.end = rows, start, end
        self.kind, self.weight = rows["class"].astype(np.intp), rows["weight"].astype(np.float64)

    @cached_property
    def time_records_and_luck(self) -> list[NDArray[Any]]:
        return [self.rows[name].copy() for name in ("time", "records", "lucky")]

    def cells(self, level: int, narrower: Cells | None) -> Cells:
        if narrower is None:
            return Cells(self.rows["destination"].copy(), self.kind, self.weight)
        keys = _prefix_key(self.rows["dst_hi"][narrower.example], self.rows["dst_lo"][narrower.example], level)
        return Cells(keys, narrower.kind, narrower.packets, narrower)


def block_key(rows: Rows, level: int) -> Keys:
    """Each row's destination address, or the prefix around it, hashed."""
    if level == ADDRESS:
        return rows["destination"]
    return _prefix_key(rows["dst_hi"], rows["dst_lo"], level)


def _prefix_key(hi: Keys, lo: Keys, level: int) -> Keys:
    ipv4_shift, ipv6_shift = (np.uint64(32 - PREFIX_LENGTHS[4][level]), np.uint64(64 - PREFIX_LENGTHS[6][level]))
    return address_key(hi >> ipv6_shift, (lo >> ipv4_shift) * (hi == 0) + np.uint64(level << 60))


def floor_of(traffic_class: NDArray[np.intp], level: NDArray[np.intp] | int) -> NDArray[np.float64]:
    floors: NDArray[np.float64] = FLOOR_OF_CLASS[traffic_class] * _FLOOR_FACTOR[level]
    return floors


def whole_seconds(first: ArrayLike, end: float) -> NDArray[np.float64]:
    """The time that a rate is taken over. Never under a second, and whole, as flow records come by the second."""
    return np.asarray(np.maximum(np.ceil(end - np.asarray(first) - 0.05), 1))


def find_candidates(rows: Rows, start: float, end: float, most: int) -> tuple[Candidates | None, Census]:
    """The candidates with traffic since `start`: at each level, the `most` that are most pressing."""
    window, cells = _Window(rows, start, end), None
    per_class = np.bincount(window.kind, window.weight, CLASS_COUNT)
    found: list[Candidates] = []
    census = Census()
    for level in (ADDRESS, BLOCK, WIDE_BLOCK):
        if not (per_class >= FLOOR_OF_CLASS * _FLOOR_FACTOR[level] * LOWEST_JUDGED).any():
            break
        if cells and len(cells.blocks) == 1 and level == BLOCK:
            break
        cells = window.cells(level, cells)
        if candidates := _candidates_at(level, cells, window, most, census if level == ADDRESS else Census()):
            found.append(candidates)
    if len(found) < 2:
        return next(iter(found), None), census
    columns = ("level", "key", "packets", "seconds", "floor", "class_packets")
    return Candidates(
        join([candidates.rows for candidates in found]),
        _starts(np.concatenate([np.diff(candidates.starts) for candidates in found])),
        *(np.concatenate([getattr(candidates, name) for candidates in found]) for name in columns),
    ), census


def _worth_a_look(cells: Cells, pressure: NDArray[np.float64], most: int, census: Census) -> NDArray[np.intp]:
    busy = np.flatnonzero(pressure >= LOWEST_JUDGED)
    census.busy = len(busy)
    if len(busy) > MOST_CANDIDATES:
        # Among very many destinations the sample is thin, and one lucky row can stand for hundreds of packets.
        busy = busy[cells.count[busy] >= _FEWEST_ROWS]
    if census.busy > most and len(busy) > most / 2:
        census.cut = census.busy - min(len(busy), most)
    if len(busy) > most:
        # These are nearly always honest, and on a router so many that they would crowd out a small flood.
        is_stream = SEGMENTS[cells.kind[busy]] | (cells.kind[busy] == TrafficClass.UDP_STREAM.value)
        busy = np.sort(busy[np.argsort(-pressure[busy] / np.where(is_stream, 30, 1), kind="stable")[:most]])
    return busy


def _candidates_at(level: int, cells: Cells, window: _Window, most: int, census: Census) -> Candidates | None:
    """The candidates of one prefix length."""
    rows, floors = window.rows, FLOOR_OF_CLASS * _FLOOR_FACTOR[level]
    pressure = cells.packets / floors.take(cells.kind)
    if not len(busy := _worth_a_look(cells, pressure, most, census)):
        return None
    is_busy = np.zeros(len(pressure), bool)
    is_busy[busy] = True
    order = np.flatnonzero(is_busy.take(cells.of_row))
    if len(busy) > 1:
        order = order.take(sorted_order(cells.of_row.take(order)))
    weight = window.weight.take(order)
    time, records, lucky = (column.take(order) for column in window.time_records_and_luck)
    count, packets, traffic_class = cells.count[busy], cells.packets[busy], cells.kind[busy]
    first = (starts := _starts(count))[:-1]
    is_slow = traffic_class == TrafficClass.SLOW_REQUEST.value
    seconds = np.where(is_slow, 1, whole_seconds(np.minimum.reduceat(time, first), window.end))
    is_heavy = rows["from_flows"][order[first]] & (np.maximum.reduceat(weight, first) >= HEAVY_FLOWS)
    is_recent = is_slow | (np.maximum.reduceat(time, first) >= window.start - 2)
    judged = is_recent & (pressure[busy] / seconds >= LOWEST_JUDGED)
    judged &= is_heavy | ((np.add.reduceat(records, first) >= FEWEST_RECORDS) & (count >= _FEWEST_ROWS))
    if has_luck := lucky.any():
        # A flow that was lucky in a crowd's sample stands for a hundred, and would make a flood of a quiet address.
        by_luck = np.add.reduceat(weight * lucky, first) > packets / 2
        judged &= ~by_luck | (np.add.reduceat(lucky, first, dtype=np.intp) >= _FEWEST_LUCKY_ROWS)
    if level != ADDRESS:
        judged &= cells.spread()[busy] >= _SPREAD[level]
    if not len(kept := np.flatnonzero(judged)):
        return None
    chosen, sizes = _rows_of(rows, order, weight, starts, judged)
    if has_luck and level != ADDRESS:
        # A busy address is counted exactly, but not its senders, and among a prefix's thousands one has luck twice.
        chosen["lucky"] |= chosen["outbound"]
    busy, traffic_class = busy[kept], traffic_class[kept]
    return Candidates(
        chosen,
        _starts(sizes),
        np.full(len(kept), level),
        cells.block_of(busy) & ~_CLASS_BITS | traffic_class.astype(np.uint64),
        packets[kept],
        seconds[kept],
        floors[traffic_class],
        cells.by_class(busy),
    )


def _starts(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.concatenate(([0], np.cumsum(sizes)))


def _rows_of(
    rows: Rows, order: NDArray[np.intp], weight: NDArray[np.float64], starts: NDArray[np.intp], kept: NDArray[np.bool_]
) -> tuple[Rows, NDArray[np.intp]]:
    """At most MOST_ROWS of each of the `kept` runs of `order`, and how many each has."""
    sizes = np.diff(starts)
    scale = np.repeat(kept.astype(np.float64), sizes)
    for index in np.flatnonzero(kept & (sizes > MOST_ROWS)).tolist():
        # Evenly along the running weight, so that a heavy row is never left out.
        run = slice(starts[index], starts[index + 1])
        running = weight[run].cumsum()
        stride = running[-1] / MOST_ROWS
        times = np.bincount(running.searchsorted((np.arange(MOST_ROWS) + 0.01) * stride), minlength=len(running))
        scale[run], sizes[index] = times * stride / np.maximum(weight[run], 1e-30), np.count_nonzero(times)
    chosen = rows.take(order.take(stay := np.flatnonzero(scale > 0)))
    scale_up(chosen, scale.take(stay))
    return chosen, sizes[kept]

"""Finds what is worth judging in a window: the classes of addresses and of prefixes that carry enough traffic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_agent.detect.measure.breadth import MOST_CANDIDATES
from floodline_agent.detect.measure.hashing import Keys, address_key, group, with_part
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


def block_key(rows: Rows, level: int) -> Keys:
    """Each row's destination address, or the prefix around it, hashed."""
    if level == ADDRESS:
        return rows["destination"]
    hi, lo = rows["dst_hi"], rows["dst_lo"]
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
    per_class = np.bincount(rows["class"], rows["weight"], CLASS_COUNT)
    found: list[Candidates] = []
    census = Census()
    for level in (ADDRESS, BLOCK, WIDE_BLOCK):
        if not (per_class >= FLOOR_OF_CLASS * _FLOOR_FACTOR[level] * LOWEST_JUDGED).any():
            break
        if level == BLOCK and (rows["destination"] == rows["destination"][0]).all():
            break
        if candidates := _candidates_at(level, rows, start, end, most, census if level == ADDRESS else Census()):
            found.append(candidates)
    if len(found) < 2:
        return next(iter(found), None), census
    columns = ("level", "key", "packets", "seconds", "floor", "class_packets")
    return Candidates(
        join([candidates.rows for candidates in found]),
        _starts(np.concatenate([np.diff(candidates.starts) for candidates in found])),
        *(np.concatenate([getattr(candidates, name) for candidates in found]) for name in columns),
    ), census


def _candidates_at(level: int, rows: Rows, start: float, end: float, most: int, census: Census) -> Candidates | None:
    """The candidates of one prefix length. A cell is one class of one block; `busy` lists the cells worth a look."""
    blocks, _, block = group(block_key(rows, level))
    cell = block * CLASS_COUNT + rows["class"]
    packets = np.bincount(cell, rows["weight"], len(blocks) * CLASS_COUNT).astype(np.float64, copy=False)
    packets = packets.reshape(-1, CLASS_COUNT)
    floors = FLOOR_OF_CLASS * _FLOOR_FACTOR[level]
    pressure = (packets / floors).ravel()
    if not len(busy := np.flatnonzero(pressure >= LOWEST_JUDGED)):
        return None
    census.busy = len(busy)
    count = np.bincount(cell)
    if len(busy) > MOST_CANDIDATES:
        # Among very many destinations the sample is thin, and one lucky row can stand for hundreds of packets.
        busy = busy[count[busy] >= _FEWEST_ROWS]
    if census.busy > most and len(busy) > most / 2:
        census.cut = census.busy - min(len(busy), most)
    if len(busy) > most:
        # These are nearly always honest, and on a router so many that they would crowd out a small flood.
        is_stream = SEGMENTS[busy % CLASS_COUNT] | (busy % CLASS_COUNT == TrafficClass.UDP_STREAM.value)
        busy = np.sort(busy[np.argsort(-pressure[busy] / np.where(is_stream, 30, 1), kind="stable")[:most]])
    if not len(busy):
        return None
    is_busy = np.zeros(len(count), bool)
    is_busy[busy] = True
    order = np.flatnonzero(is_busy[cell])
    if len(busy) > 1:
        # Small numbers are sorted in one pass.
        order = order[cell[order].astype(np.min_scalar_type(len(count))).argsort(kind="stable")]
    rows = rows.take(order)
    starts = _starts(count[busy])
    first, (owner, traffic_class) = starts[:-1], np.divmod(busy, CLASS_COUNT)
    is_slow = traffic_class == TrafficClass.SLOW_REQUEST.value
    seconds = np.where(is_slow, 1, whole_seconds(np.minimum.reduceat(rows["time"], first), end))
    is_heavy = rows["from_flows"][first] & (np.maximum.reduceat(rows["weight"], first) >= HEAVY_FLOWS)
    is_recent = is_slow | (np.maximum.reduceat(rows["time"], first) >= start - 2)
    judged = is_recent & (pressure[busy] / seconds >= LOWEST_JUDGED)
    judged &= is_heavy | ((np.add.reduceat(rows["records"], first) >= FEWEST_RECORDS) & (count[busy] >= _FEWEST_ROWS))
    # A flow that was lucky in a crowd's sample stands for a hundred, and would make a flood of a quiet address.
    by_luck = np.add.reduceat(rows["weight"] * rows["lucky"], first) > packets.ravel()[busy] / 2
    judged &= ~by_luck | (np.add.reduceat(rows["lucky"], first, dtype=np.intp) >= _FEWEST_LUCKY_ROWS)
    if level != ADDRESS:
        judged &= _evenly_to(block_key(rows, level - 1), rows, first) >= _SPREAD[level]
        if rows["lucky"].any():
            # A busy address is counted exactly, but not its senders, and among a prefix's thousands one has luck twice.
            rows["lucky"] |= rows["outbound"]
    if not len(kept := np.flatnonzero(judged)):
        return None
    parts = [_at_most(rows[starts[index] : starts[index + 1]]) for index in kept.tolist()]
    owner, traffic_class = owner[kept], traffic_class[kept]
    return Candidates(
        join(parts),
        _starts(np.array([len(part) for part in parts])),
        np.full(len(kept), level),
        blocks[owner] & ~_CLASS_BITS | traffic_class.astype(np.uint64),
        packets[owner, traffic_class],
        seconds[kept],
        floors[traffic_class],
        packets[owner],
    )


def _starts(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.concatenate(([0], np.cumsum(sizes)))


def _evenly_to(keys: Keys, rows: Rows, first: NDArray[np.intp]) -> NDArray[np.float64]:
    """For each candidate, how many equally busy destinations would be as spread as its own."""
    weight, place = rows["weight"].astype(np.float64), group(with_part(keys, rows["class"]))[2]
    squares = np.add.reduceat(weight * np.bincount(place, weight)[place], first)
    return np.asarray(np.add.reduceat(weight, first) ** 2 / squares)


def _at_most(rows: Rows) -> Rows:
    if len(rows) <= MOST_ROWS:
        return rows
    # Evenly along the running weight, so that a heavy row is never left out.
    running = np.cumsum(rows["weight"], dtype=np.float64)
    stride = running[-1] / MOST_ROWS
    times = np.bincount(running.searchsorted((np.arange(MOST_ROWS) + 0.01) * stride))
    rows = rows.take(chosen := times.nonzero()[0])
    scale_up(rows, times[chosen] * stride / rows["weight"])
    return rows

"""Finds what is worth judging in a window: the lanes of addresses and of prefixes that carry enough traffic."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.witness.keys import Keys, address_key
from floodline_agent.packets.witness.lanes import FLOORS, LANES, Lane, is_any
from floodline_agent.packets.witness.sample import Rows, join, scale_up

ADDRESS, BLOCK, WIDE_BLOCK = range(3)
PREFIX_LENGTHS = {4: (32, 24, 16), 6: (128, 64, 32)}
# A prefix is many hosts, so it takes more to flood one.
_FLOOR_FACTOR = np.array([1, 4, 16])
# Traffic is spread once it goes evenly to this many addresses, or for a wide block this many blocks.
_SPREAD = (0, 6, 1.5)
_FLOOR = np.array([FLOORS[lane] for lane in Lane])

LOWEST_JUDGED = 1 / 3
"""The share of its floor from which a lane is scored."""

MOST_GROUPS = 96
MOST_ROWS = 512
# Fewer rows of input than this say too little, unless they are flow records of this many packets.
_FEWEST_RECORDS, _HEAVY_FLOWS = 12, 20_000
_FEWEST_ROWS = 8
_LANE_BITS = np.uint64(LANES - 1)


@dataclass(frozen=True, slots=True)
class Groups:
    """Group i is one lane of one address or prefix. Its rows are rows[starts[i]:starts[i + 1]]."""

    rows: Rows
    starts: NDArray[np.intp]
    level: NDArray[np.intp]
    # The address or prefix, hashed, with the lane in the lowest bits.
    key: Keys
    packets: NDArray[np.float64]
    seconds: NDArray[np.float64]
    floor: NDArray[np.float64]
    # The packets in each lane of the same address or prefix.
    lane_packets: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.key)

    @property
    def lane(self) -> NDArray[np.intp]:
        return (self.key & _LANE_BITS).astype(np.intp)

    @property
    def rate(self) -> NDArray[np.float64]:
        return self.packets / self.seconds

    def rows_of(self, index: int) -> Rows:
        return self.rows[self.starts[index] : self.starts[index + 1]]


@dataclass(frozen=True, slots=True)
class _Group:
    rows: Rows
    level: int
    key: np.uint64
    packets: float
    seconds: float
    floor: float
    lane_packets: NDArray[np.float64]


def block_key(rows: Rows, level: int) -> Keys:
    """Each row's destination address, or the prefix around it, hashed."""
    if level == ADDRESS:
        return rows["destination"]
    hi, lo = rows["dst_hi"], rows["dst_lo"]
    ipv4_shift, ipv6_shift = (np.uint64(32 - PREFIX_LENGTHS[4][level]), np.uint64(64 - PREFIX_LENGTHS[6][level]))
    return address_key(hi >> ipv6_shift, (lo >> ipv4_shift) * (hi == 0) + np.uint64(level << 60))


def floor_of(lane: NDArray[np.intp], level: NDArray[np.intp] | int) -> NDArray[np.float64]:
    floors: NDArray[np.float64] = _FLOOR[lane] * _FLOOR_FACTOR[level]
    return floors


def whole_seconds(first: float, end: float) -> float:
    """The time that a rate is taken over. Never under a second, and whole, as flow records come by the second."""
    return max(float(np.ceil(end - first - 0.05)), 1)


def find_groups(rows: Rows, start: float, end: float) -> Groups | None:
    """The groups with traffic since `start`, the most pressing first."""
    per_lane = np.bincount(rows["lane"], rows["weight"], LANES)
    found: list[_Group] = []
    for level in (ADDRESS, BLOCK, WIDE_BLOCK):
        if not (per_lane >= _FLOOR * _FLOOR_FACTOR[level] * LOWEST_JUDGED).any():
            break
        if level == BLOCK and (rows["destination"] == rows["destination"][0]).all():
            break
        found += _groups_at(level, rows, start, end)
    if not found:
        return None
    return Groups(
        join([group.rows for group in found]),
        np.cumsum([0] + [len(group.rows) for group in found]),
        *(
            np.array([getattr(group, name) for group in found])
            for name in ("level", "key", "packets", "seconds", "floor", "lane_packets")
        ),
    )


def _groups_at(level: int, rows: Rows, start: float, end: float) -> list[_Group]:
    blocks, block = np.unique(block_key(rows, level), return_inverse=True)
    cell = block * LANES + rows["lane"]
    packets = np.bincount(cell, rows["weight"], len(blocks) * LANES).reshape(-1, LANES)
    floors = _FLOOR * _FLOOR_FACTOR[level]
    pressure = (packets / floors).ravel()
    busy = np.flatnonzero(pressure >= LOWEST_JUDGED)
    if len(busy) > MOST_GROUPS:
        # Among very many destinations the sample is thin, and one lucky row can stand for hundreds of packets.
        busy = busy[np.bincount(cell)[busy] >= _FEWEST_ROWS]
        # These are nearly always honest, and on a router so many that they would crowd out a small flood.
        is_stream = is_any(busy % LANES, (Lane.UDP_STREAM, Lane.TCP, Lane.WEB_REQUEST))
        busy = busy[np.argsort(-pressure[busy] / np.where(is_stream, 30, 1), kind="stable")[:MOST_GROUPS]]
    groups = []
    for index in busy.tolist():
        owner, lane = divmod(index, LANES)
        mine = rows.take(np.flatnonzero(cell == index))
        times = mine["time"]
        seconds = 1.0 if lane == Lane.HELD else whole_seconds(times.min(), end)
        fewest = 1 if mine["from_flows"][0] and mine["weight"].max() >= _HEAVY_FLOWS else _FEWEST_RECORDS
        if (
            (lane == Lane.HELD or times.max() >= start - 2)
            and pressure[index] / seconds >= LOWEST_JUDGED
            and mine["records"].sum() >= fewest
            and len(mine) >= min(fewest, _FEWEST_ROWS)
            and (level == ADDRESS or _evenly_to(block_key(mine, level - 1), mine["weight"]) >= _SPREAD[level])
        ):
            key = blocks[owner] & ~_LANE_BITS | np.uint64(lane)
            total = packets[owner, lane]
            groups.append(_Group(_at_most(mine), level, key, total, seconds, floors[lane], packets[owner]))
    return groups


def _evenly_to(keys: Keys, weight: NDArray[np.float32]) -> float:
    """How many equally busy destinations would be as spread as these."""
    totals = np.bincount(np.unique(keys, return_inverse=True)[1], weight)
    return float(totals.sum() ** 2 / (totals**2).sum())


def _at_most(rows: Rows) -> Rows:
    if len(rows) <= MOST_ROWS:
        return rows
    # Evenly along the running weight, so that a heavy row is never left out.
    running = np.cumsum(rows["weight"], dtype=np.float64)
    stride = running[-1] / MOST_ROWS
    chosen, times = np.unique(np.searchsorted(running, (np.arange(MOST_ROWS) + 0.01) * stride), return_counts=True)
    rows = rows.take(chosen)
    scale_up(rows, times * stride / rows["weight"])
    return rows

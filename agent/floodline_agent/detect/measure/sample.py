"""A capped sample of packets that still adds up to the exact totals.

Every packet is counted under its destination and class. Only some are kept, with their weights scaled up to that count,
so the costly work that follows is the same at any rate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.hashing import Keys, RowKeys, draws, group, slots, with_part
from floodline_agent.detect.measure.traffic_class import FLOOR_OF_CLASS
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import Packets, is_blank
from floodline_agent.packets.decode.frames import rows_where

Rows = NDArray[np.void]
Chosen = NDArray[np.intp] | slice

_COPIED = [
    ("time", "f8"),
    ("src_hi", "u8"),
    ("src_lo", "u8"),
    ("dst_hi", "u8"),
    ("dst_lo", "u8"),
    ("lead", "u4"),
    ("length", "u2"),
    ("payload", "u2"),
    ("src_port", "u2"),
    ("dst_port", "u2"),
    ("protocol", "u1"),
    ("tcp_flags", "u1"),
    ("fragment", "u1"),
]
ROW = np.dtype(
    [
        ("source", "u8"),
        ("destination", "u8"),
        ("conversation", "u8"),
        *_COPIED,
        ("class", "u1"),
        # The packets and bytes on the wire, and the rows of input, that this row stands for.
        ("weight", "f4"),
        ("bytes", "f4"),
        ("records", "f4"),
        # Only for slow requests: seconds waited, and the small pieces sent meanwhile.
        ("waited", "f4"),
        ("partial_writes", "u2"),
        ("side", "?"),
        ("from_flows", "?"),
        ("outbound", "?"),
        ("allowed", "?"),
        # Its weight is a guess: it was drawn from a crowd, and its address was not counted exactly.
        ("lucky", "?"),
    ],
    align=True,
)
NO_ROWS = np.zeros(0, ROW)

CHUNK_ROWS = 1 << 14
WINDOW_ROWS = 1 << 13
_BUCKET_BITS = 12
_ROWS_PER_BUCKET = 192
_BUSY_BUCKET = 12
_FEWEST_KEPT = 3
_ROWS_TO_JUDGE_BY = 24
# A class that is never judged has little need of rows.
_CLAIM = np.where(np.isfinite(FLOOR_OF_CLASS), 1, 0.01)
_BUSIEST_KEPT_WHOLE = 8
_ROWS_IN_BUSY_BUCKETS = 1536
_ROWS_IN_OTHER_BUCKETS = 512
_DRAWS = draws(CHUNK_ROWS, salt=0)
_CLASS_SALT = np.uint64(0x9E3779B97F4A7C15)


def join(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    # As plain bytes, since numpy would otherwise copy field by field.
    return np.concatenate([part.view(np.uint8) for part in parts] or [NO_ROWS.view(np.uint8)]).view(ROW)


def copy(rows: Rows) -> Rows:
    return rows.view(np.uint8).copy().view(ROW)


def select(rows: Rows, mask: NDArray[np.bool_]) -> Rows:
    return rows if len(chosen := mask.nonzero()[0]) == len(mask) else rows.take(chosen)


def rows_of(packets: Packets, keys: RowKeys, classes: NDArray[np.uint8], chosen: Chosen) -> Rows:
    rows = np.zeros(len(weight := packets.weight[chosen]), ROW)
    for name, _ in _COPIED:
        if not is_blank(column := getattr(packets, name)):
            rows[name] = column[chosen]
    rows["source"], rows["destination"] = keys.source[chosen], keys.destination[chosen]
    rows["conversation"], rows["side"] = keys.conversation[chosen], keys.side[chosen]
    rows["class"], rows["from_flows"] = classes[chosen], packets.from_flows
    rows["weight"], rows["records"] = weight, 1
    rows["bytes"] = weight * packets.length[chosen]
    return rows


def draw(
    packets: Packets,
    keys: RowKeys,
    classes: NDArray[np.uint8],
    counted: NDArray[np.bool_] | None = None,
    stands_for: NDArray[np.float32] | None = None,
    whole: bool = False,
) -> tuple[Rows, Chosen]:
    """A sample of the `counted` ones among at most CHUNK_ROWS packets, and the packets that it was drawn from.

    `stands_for` is how many each packet stands for, where they have been thinned already.
    `whole` keeps them all: a chunk has too few packets of each of thousands of addresses to sample them by.
    """
    if whole or len(packets) <= _ROWS_PER_BUCKET:
        chosen = slice(None) if counted is None else rows_where(counted)
        rows = rows_of(packets, keys, classes, chosen)
        if stands_for is not None:
            scale_up(rows, stands_for[chosen])
        return rows, chosen
    bucket = slots(keys.destination + classes * _CLASS_SALT, _BUCKET_BITS)
    size = 1 << _BUCKET_BITS
    if counted is not None:
        bucket[~counted] = size
    records = np.bincount(bucket, minlength=size + 1)
    chance = np.zeros(size + 1, np.float32)
    used = np.flatnonzero(records[:size] > 0)
    chance[used] = _chances(records[used])
    weight = packets.weight
    lightest, heaviest = weight.min(), weight.max()
    packet_totals: NDArray[Any]
    if lightest == heaviest:
        row_chance, packet_totals = chance.take(bucket), records * float(lightest)
    else:
        # A row that stands for many packets is the more likely to be kept.
        packet_totals = np.bincount(bucket, weight, size + 1)
        mean_weight = packet_totals / np.maximum(records, 1)
        row_chance = chance.take(bucket) * np.maximum(weight / np.maximum(mean_weight, 1e-9).take(bucket), 1)
    is_busy = records >= _BUSY_BUCKET
    if stands_for is not None:
        weight = weight * stands_for
        records, packet_totals = np.bincount(bucket, stands_for, size + 1), np.bincount(bucket, weight, size + 1)
    byte_totals = np.bincount(bucket, weight * packets.length, size + 1)

    chosen = np.flatnonzero(_DRAWS[: len(packets)] < row_chance)
    rows, bucket = rows_of(packets, keys, classes, chosen), bucket[chosen]
    scale = (1 if stands_for is None else stands_for[chosen]) / np.minimum(row_chance[chosen], 1)
    busy = is_busy[bucket]
    for name, totals in (("records", records), ("weight", packet_totals), ("bytes", byte_totals)):
        estimate = rows[name] * scale
        correction = totals[bucket] / np.maximum(np.bincount(bucket, estimate)[bucket], 1e-9)
        rows[name] = np.where(busy, estimate * correction, estimate)
    return rows, chosen


def _chances(records: NDArray[np.intp]) -> NDArray[np.float64]:
    """From each bucket's count of packets to the chance that one of them is kept."""
    busy = records >= _BUSY_BUCKET
    quota = np.full(len(records), min(_ROWS_PER_BUCKET, _ROWS_IN_BUSY_BUCKETS / max(busy.sum(), 1)))
    if len(records) > _BUSIEST_KEPT_WHOLE:
        quota[np.argpartition(records, -_BUSIEST_KEPT_WHOLE)[-_BUSIEST_KEPT_WHOLE:]] = _ROWS_PER_BUCKET
    return np.minimum(np.where(busy, quota / records, _ROWS_IN_OTHER_BUCKETS / max(records[~busy].sum(), 1)), 1)


def thin(rows: Rows, most: int = WINDOW_ROWS) -> Rows:
    """About half of `most` rows, if there are more than that. A busy class keeps its totals for each tick."""
    if len(rows) <= most:
        return rows
    # Each field that is read is a walk through all the rows, so none is read twice.
    time, kind = rows["time"].copy(), rows["class"].copy()
    amounts = {name: rows[name].astype(np.float64) for name in ("records", "weight", "bytes")}
    classes = rows["destination"] + kind * _CLASS_SALT
    cells, first, cell = group(with_part(classes, (time / TICK).astype(np.int64)))
    count = np.bincount(cell)
    if most > WINDOW_ROWS:
        busy, chance = _wide_chances(amounts["weight"], kind, float(np.ptp(time)), classes[first], cell, most)
    else:
        busy = count >= _FEWEST_KEPT
        quota = np.clip(most * 0.4 / max(busy.sum(), 1), 1, _ROWS_PER_BUCKET)
        chance = np.minimum(np.where(busy, quota / count, most * 0.1 / max(count[~busy].sum(), 1)), 1)[cell]
    # Drawn anew for each size, or the rows that stayed last time would always stay.
    stays = draws(len(rows), salt=len(rows)) < chance
    stays[first[busy]] = True
    kept = np.flatnonzero(stays)
    thinned, owner = rows.take(kept), cell[kept]
    is_exact, by_chance = busy[owner], 1 / np.maximum(chance[kept], 1e-9)
    for name, amount in amounts.items():
        exact = np.bincount(cell, amount) / np.maximum(np.bincount(owner, thinned[name], len(cells)), 1e-9)
        thinned[name] *= np.where(is_exact, exact[owner], by_chance)
    return thinned


def _wide_chances(
    weight: NDArray[np.float64], kind: NDArray[np.uint8], span: float, classes: Keys, cell: NDArray[np.intp], most: int
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which cells keep their totals, and each row's chance to stay, where thousands of classes are to be judged."""
    keys, _, traffic_class = group(classes)
    count = np.bincount(cell)
    room = int(most / max(_ROWS_TO_JUDGE_BY, 2 * (span // TICK + 1)))
    has_room = np.bincount(traffic_class, count) >= (1 if len(keys) <= room else _FEWEST_KEPT)
    if has_room.sum() > room:
        # Enough rows of some beat a few of each. Among equals it goes by address, so each thinning favours the same.
        claim = np.bincount(traffic_class.take(cell), weight * _CLAIM.take(kind))
        priority = claim * has_room / (1 + slots(keys, _BUCKET_BITS))
        has_room = priority > np.partition(priority, -room - 1)[-room - 1]
    busy = has_room[traffic_class]
    # Beside each cell's first row, which always stays.
    quota = min(most * 0.55 / max(busy.sum(), 1) - 1, _ROWS_PER_BUCKET)
    # The others stay by their weight, or a row that was lucky several times would come to stand for a flood.
    chance, others = (quota / count).take(cell), np.flatnonzero(~busy.take(cell))
    weight = weight.take(others)
    chance[others] = weight * most * 0.1 / max(weight.sum(), 1)
    return busy, np.minimum(chance, 1)


def scale_up(rows: Rows, factor: NDArray[np.floating]) -> None:
    for name in ("records", "weight", "bytes"):
        rows[name] *= factor

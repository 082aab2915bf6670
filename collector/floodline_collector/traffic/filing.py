"""Files the agents' counts into minutes, and rolls those up. Order and repeats change nothing."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from google.protobuf.message import DecodeError

from floodline_collector.store import Store
from floodline_collector.store.traffic import ALL_SHARDS, STEPS, Link, Waiting
from floodline_collector.traffic import link_use
from floodline_collector.traffic.rows import add_up, in_shards, join, key_of, subjects, unpack
from floodline_collector.traffic.vantage import FILLED_IN, hosts_share, seen_once
from floodline_common.times import MINUTE
from floodline_proto.traffic import (
    ADDRESS,
    BITS,
    COUNT,
    LINK,
    MOST_ADDRESSES,
    PACKETS,
    TOTAL,
    Rows,
    busiest,
    unpack_part,
)
from floodline_proto.v1.traffic_pb2 import TrafficCount

_COUNTS_AT_ONCE = 500
# About 30 MB. A count takes the memory of a few rows besides its own.
_ROWS_AT_ONCE, _ROWS_FOR_A_COUNT = 250_000, 5
# What is read and written for each is held in memory together.
_FRAMES_AT_ONCE = 20
_MOST_ROWS_OF_AN_AGENT = 16 * MOST_ADDRESSES
# An interface's counters include the Ethernet header.
_HEADER_BITS = 14 * 8

Frame = tuple[float, Rows]


def file_counts(store: Store) -> None:
    """All that wait. Only one process may do this at a time."""
    while _file_some(store):
        pass


def _file_some(store: Store) -> bool:
    """Returns whether more wait. Each time, whole frames are made anew, so it takes a large fleet's minute at once."""
    by_minute: dict[int, list[tuple[Rows, Link]]] = defaultdict(list)
    ids: list[int] = []
    size, horizon = 0, store.traffic.horizons()[MINUTE]
    while size < _ROWS_AT_ONCE and (waiting := store.traffic.waiting(_COUNTS_AT_ONCE, ids[-1] if ids else 0)):
        for entry in waiting:
            ids.append(entry.id)
            # Before the horizon, what the other agents saw is no longer known, so it might be counted twice.
            # A damaged one was sound when it was stored. Left in the inbox, it would hold up all that follows.
            with suppress(DecodeError, ValueError):
                if entry.minute >= horizon:
                    rows, link = _rows_of(entry)
                    by_minute[entry.minute].append((rows, link))
                    size += len(rows) + _ROWS_FOR_A_COUNT
    for starts in _in_batches(by_minute):
        write_frames(store, MINUTE, {start: _with_counts(store, start, by_minute[start]) for start in starts})
    roll_up(store, by_minute, MINUTE)
    # Last, so that after a crash all of it is done again.
    store.traffic.filed(ids)
    return size >= _ROWS_AT_ONCE


def roll_up(store: Store, changed: Iterable[int], step: int) -> None:
    """Makes anew each coarser frame around these."""
    for finer, coarser in pairwise(STEPS[STEPS.index(step) :]):
        changed = {start // coarser * coarser for start in changed}
        for starts in _in_batches(changed):
            write_frames(store, coarser, {start: _rolled_up(store, finer, start, start + coarser) for start in starts})


def write_frames(store: Store, step: int, frames: dict[int, Frame]) -> None:
    store.traffic.replace_frames(step, {start: (seconds, in_shards(rows)) for start, (seconds, rows) in frames.items()})
    if step == link_use.STEP:
        link_use.note(store, {start: rows.compress(rows["kind"] == LINK) for start, (_, rows) in frames.items()})


def _in_batches(starts: Iterable[int]) -> list[list[int]]:
    ordered = sorted(starts)
    return [ordered[first : first + _FRAMES_AT_ONCE] for first in range(0, len(ordered), _FRAMES_AT_ONCE)]


def _with_counts(store: Store, minute: int, counts: Sequence[tuple[Rows, Link]]) -> Frame:
    """A minute keeps each agent's rows apart, since more may come."""
    stored, _ = unpack(store.traffic.shards(MINUTE, ALL_SHARDS, minute, minute + MINUTE))
    store.traffic.note_links({link.id: link for _, link in counts}.values())
    rows = join([stored.compress(stored["agent"] != FILLED_IN), *(rows for rows, _ in counts)])[::-1]
    rows = rows.take(np.sort(np.unique(key_of(subjects(rows), rows["agent"], rows["count"]), return_index=True)[1]))
    for agent, count in zip(*np.unique_counts(rows["agent"]), strict=True):
        if count > _MOST_ROWS_OF_AN_AGENT:
            rows = np.delete(rows, np.flatnonzero(rows["agent"] == agent)[:-_MOST_ROWS_OF_AN_AGENT])
    of_links = rows.compress(rows["kind"] == LINK)
    seconds = seen_once(of_links, np.zeros(len(of_links)))[0]["seconds"].max(initial=1)
    return float(seconds), join([rows[::-1], hosts_share(rows)])


def _rows_of(entry: Waiting) -> tuple[Rows, Link]:
    count = TrafficCount.FromString(entry.body)
    rows = unpack_part(count.rows, COUNT)
    rows = rows.compress((rows["kind"] != TOTAL) | rows["sums"].any(axis=(1, 2, 3)))
    # An agent's groups of exporters are one way in.
    name = "/".join(filter(None, (entry.agent, count.view and "flows", count.link[:64])))
    link_id = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())
    rows["agent"], rows["exported"] = zlib.crc32(entry.agent.encode()) or 1, bool(count.view)
    rows["count"] = zlib.crc32(f"{count.view} {count.start} {count.first_packet}".encode()) or 1
    is_link = rows["kind"] == LINK
    for name_of_column in ("hi", "lo", "length"):
        rows[name_of_column][is_link | (rows["kind"] == TOTAL)] = 0
    rows["length"][rows["kind"] == ADDRESS], rows["local"][rows["kind"] != ADDRESS] = 0, 0
    rows["lo"][is_link], rows["seconds"] = link_id, is_link * min(max(count.end - count.start, 1), MINUTE)
    for amounts in (rows["sums"], rows["peaks"]):
        amounts[is_link, :, BITS] += _HEADER_BITS * amounts[is_link, :, PACKETS]
    return rows, Link(link_id, name, count.link_bits_per_second, entry.minute)


def _rolled_up(store: Store, step: int, start: int, end: int) -> Frame:
    shards = store.traffic.shards(step, ALL_SHARDS, start, end)
    rows, places = unpack(shards)
    starts = np.array([shard.start for shard in shards], np.int64)[places]
    if step == MINUTE:
        rows, starts = seen_once(rows, starts)
    room = max(2 * MOST_ADDRESSES, np.unique_counts(starts[rows["kind"] == ADDRESS]).counts.max(initial=0))
    rows, _ = add_up(rows, subjects(rows), side_by_side=False)
    for name in ("local", "exported", "agent", "count"):
        rows[name] = 0
    if np.count_nonzero(is_address := rows["kind"] == ADDRESS) > room:
        addresses = rows.compress(is_address)
        rows = join([rows.compress(~is_address), addresses.take(busiest(addresses["sums"], room))])
    return sum({shard.start: shard.seconds for shard in shards}.values()), rows

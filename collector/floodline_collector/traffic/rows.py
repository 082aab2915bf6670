"""Rows of counts: how they are named, grouped, and packed into a frame's shards."""

import logging
import zlib
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_collector.store.traffic import ADDRESS_SHARDS, LINK_SHARD, PREFIX_SHARD, WHOLE_FRAME, Shard
from floodline_common.times import format_time
from floodline_proto.traffic import ADDRESS, COUNT, PREFIX, Rows, pack, prefix_masks

log = logging.getLogger(__name__)

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Network = IPv4Network | IPv6Network

_IPV4_MAPPED = 0xFFFF << 32
# Neighbouring IPv4 addresses share a shard, so that a small network is read from few.
_NEIGHBOUR_BITS = 6
_TOO_FEW_TO_CUT = 64
_OPAQUE = np.dtype((np.void, COUNT.itemsize))
_ODD = np.uint64(0x9E3779B97F4A7C15)


def key_of(*columns: NDArray[Any]) -> Keys:
    """One number for each row's values in these columns."""
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key += column.astype(np.uint64)
        key *= _ODD
        key ^= key >> np.uint64(32)
    return key


def subjects(rows: Rows) -> Keys:
    """The same for all rows about one link, prefix or address."""
    return key_of(rows["hi"], rows["lo"], rows["kind"].astype(np.uint16) << 8 | rows["length"])


def groups(keys: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """A row of each distinct key, and for each row the number of its group."""
    distinct, group = np.unique(keys, return_inverse=True)
    examples = np.zeros(len(distinct), np.intp)
    examples[group] = np.arange(len(group))
    return examples, group


def add_up(rows: Rows, keys: NDArray[Any], *, side_by_side: bool) -> tuple[Rows, NDArray[np.intp]]:
    """One row for each key, with the place of a row that went into it.

    The peaks of rows `side_by_side` add up, which is an upper bound. Of rows that follow each other the highest stays.
    """
    examples, group = groups(keys)
    added = rows.take(examples)
    if len(added) < len(rows):
        for name in ("sums", "seconds", "peaks"):
            # A column at a time is several times quicker than any one call along the rows.
            for place in np.ndindex(COUNT[name].shape):
                column, total = rows[name][:, *place], added[name][:, *place]
                if name == "peaks" and not side_by_side:
                    np.maximum.at(total, group, column)
                else:
                    total[:] = np.bincount(group, column)
    return added, examples


def join(parts: Iterable[Rows]) -> Rows:
    # Opaque rows are copied several times faster than rows of fields.
    return np.concatenate([np.zeros(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)]).view(COUNT)


def unpack(shards: Sequence[Shard]) -> tuple[Rows, NDArray[np.intp]]:
    """All rows, and for each the place of its shard."""
    bodies = []
    for shard in shards:
        try:
            bodies.append(zlib.decompress(shard.body, bufsize=8 * len(shard.body)))
        except zlib.error:
            log.error("skipped stored traffic of %s, which is damaged", format_time(shard.start))
            bodies.append(b"")
    counts = [len(body) // COUNT.itemsize for body in bodies]
    return np.frombuffer(bytearray().join(bodies), COUNT), np.repeat(np.arange(len(shards)), counts)


def in_shards(rows: Rows) -> dict[int, bytes]:
    if len(rows) <= _TOO_FEW_TO_CUT:
        return {WHOLE_FRAME: pack(rows)}
    others = np.where(rows["kind"] == PREFIX, PREFIX_SHARD, LINK_SHARD)
    shard = np.where(rows["kind"] == ADDRESS, _address_shards(rows["hi"], rows["lo"]), others)
    return {number: pack(rows.compress(shard == number)) for number in {LINK_SHARD, *np.unique(shard).tolist()}}


def shards_of(network: Network) -> list[int]:
    """Those that may hold its addresses."""
    hi, lo, _ = network_parts(network)
    blocks = max(network.num_addresses >> _NEIGHBOUR_BITS, 1) if network.version == 4 else network.num_addresses
    if blocks >= len(ADDRESS_SHARDS):
        return list(ADDRESS_SHARDS)
    steps = np.arange(blocks, dtype=np.uint64) << np.uint64(_NEIGHBOUR_BITS if network.version == 4 else 0)
    return sorted(set(_address_shards(np.full(blocks, hi, np.uint64), np.uint64(lo) + steps).tolist()))


def _address_shards(hi: Keys, lo: Keys) -> NDArray[np.intp]:
    # Blocks that follow each other take turns, from a start that depends on their /16.
    of_ipv4 = (lo >> np.uint64(_NEIGHBOUR_BITS)) + (key_of(lo >> np.uint64(16)) >> np.uint64(8))
    spread = np.where(_is_ipv4(hi, lo), of_ipv4, key_of(hi, lo))
    return (spread % np.uint64(len(ADDRESS_SHARDS))).astype(np.intp)


def _is_ipv4(hi: Keys, lo: Keys) -> Mask:
    mapped: Mask = (hi == 0) & (lo >> np.uint64(32) == 0xFFFF)
    return mapped


def network_parts(network: Network) -> tuple[int, int, int]:
    """Its `hi`, `lo` and `length`."""
    first = int(network.network_address) | (_IPV4_MAPPED if network.version == 4 else 0)
    return *divmod(first, 1 << 64), 128 - network.max_prefixlen + network.prefixlen


def inside(rows: Rows, network: Network) -> Mask:
    """Which rows' addresses, or first addresses, it holds."""
    hi, lo, length = network_parts(network)
    hi_mask, lo_mask = prefix_masks(length)
    found: Mask = (rows["hi"] & hi_mask == np.uint64(hi)) & (rows["lo"] & lo_mask == np.uint64(lo))
    return found if length >= 96 else found & ~_is_ipv4(rows["hi"], rows["lo"])


def address_name(hi: int, lo: int) -> str:
    address = IPv6Address(hi << 64 | lo)
    return str(address.ipv4_mapped or address)


def name_of(row: np.void) -> str:
    """Of an address or a prefix."""
    address, length = address_name(int(row["hi"]), int(row["lo"])), int(row["length"])
    if row["kind"] == ADDRESS:
        return address
    return str(ip_network((address, length if ":" in address else max(length - 96, 0)), strict=False))

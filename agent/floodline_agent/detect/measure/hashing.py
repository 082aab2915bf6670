"""Hashes of addresses and conversations. They index fixed tables, so nothing grows with what a stranger sends."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Packets, address_hash
from floodline_common.protocols import TCP, UDP

Keys = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_OTHER_ODD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def mix(values: Keys) -> Keys:
    """Scramble `values` in place, so that the top bits depend on every bit."""
    values ^= values >> _HALF
    values *= _ODD
    return values


def address_key(hi: Keys, lo: Keys) -> Keys:
    return mix(address_hash(hi, lo))


def draws(count: int, salt: int) -> NDArray[np.float32]:
    """Fixed numbers that are spread like random ones from 0 to 1. numpy.random would cost 2 MB to import."""
    scrambled = mix(mix(np.arange(1, count + 1, dtype=np.uint64) * _OTHER_ODD + np.uint64(salt)))
    return (scrambled >> np.uint64(40)).astype(np.float32) / np.float32(1 << 24)


def with_part(keys: Keys, part: NDArray[np.integer]) -> Keys:
    """A key for each pair of a key and a small number. They differ in their top bits, as `group` likes them to."""
    return keys + part.astype(np.uint64) * _OTHER_ODD


def count_distinct(keys: Keys) -> int:
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(keys))


def sorted_order(numbers: NDArray[np.intp]) -> NDArray[np.intp]:
    """A stable argsort of numbers from 0 up. Sorting numbers that end in their index is several times quicker."""
    bits = len(numbers).bit_length()
    needed = int(numbers.max(initial=0)).bit_length() + bits
    if needed > 64:
        return numbers.argsort(kind="stable")
    kind = np.dtype(np.uint32 if needed <= 32 else np.uint64)
    keys: NDArray[np.unsignedinteger] = numbers.astype(kind)
    keys <<= bits
    keys |= np.arange(len(keys), dtype=kind)
    keys.sort()
    return (keys & (1 << bits) - 1).astype(np.intp)


def group(keys: Keys) -> tuple[Keys, NDArray[np.intp], NDArray[np.intp]]:
    """What np.unique gives with its index and inverse, without its slow stable sort, or any sort for a single key."""
    which = np.zeros(len(keys), np.intp)
    if not np.count_nonzero(keys != keys[:1]):
        return keys[:1], which[:1].copy(), which
    # A sort of values is several times quicker than argsort, so each row's number rides in its key's lowest bits.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    order = (np.sort(keys & ~low | np.arange(len(keys), dtype=np.uint64)) & low).view(np.intp)
    ordered, begins = keys.take(order), np.ones(len(keys), bool)
    if (ordered[1:] < ordered[:-1]).any():
        order = order.take(ordered.argsort(kind="stable"))
        ordered = keys.take(order)
    begins[1:] = ordered[1:] != ordered[:-1]
    starts = begins.nonzero()[0]
    which[order] = begins.cumsum() - 1
    return ordered.take(starts), order.take(starts), which


def places_of(keys: Keys, known: Keys) -> NDArray[np.intp]:
    """For each key, one of its places in `known`, counted from 1, or 0. A table spares most of them a search."""
    if not len(known):
        return np.zeros(len(keys), np.intp)
    bits, keys, known = len(known).bit_length() + 2, keys * _ODD, known * _ODD
    table = np.zeros(1 << bits, np.int32)
    table[slots(known, bits)] = np.arange(1, len(known) + 1)
    places = table.take(slots(keys, bits)).astype(np.intp)
    if len(astray := np.flatnonzero((known.take(places - 1) != keys) & (places > 0))):
        crowded_out = np.flatnonzero(known.take(table.take(slots(known, bits)) - 1) != known)
        # The 0 stands in for a key that is higher than them all.
        order, wanted = np.append(crowded_out[known[crowded_out].argsort()], 0), keys[astray]
        found = order[known[order[:-1]].searchsorted(wanted)]
        places[astray] = (found + 1) * (known[found] == wanted)
    return places


def slots(keys: Keys, bits: int) -> NDArray[np.int64]:
    """An index into a table of 2**bits entries."""
    return (keys >> np.uint64(64 - bits)).view(np.int64)


def pair_key(speaker: Keys, listener: Keys) -> Keys:
    key = speaker * _OTHER_ODD
    key += listener
    return key


@dataclass(frozen=True, slots=True)
class RowKeys:
    source: Keys
    destination: Keys
    # The same for both directions of a conversation; `side` tells them apart.
    conversation: Keys
    side: NDArray[np.bool_]


def row_keys(packets: Packets) -> RowKeys:
    source = address_key(packets.src_hi, packets.src_lo)
    destination = address_key(packets.dst_hi, packets.dst_lo)
    # ICMP's types differ between a request and its reply, so they must not count as ports.
    has_ports = (packets.protocol == TCP) | (packets.protocol == UDP)
    sender, receiver = _end(source, packets.src_port * has_ports), _end(destination, packets.dst_port * has_ports)
    side = sender > receiver
    sender += receiver
    sender += packets.protocol
    return RowKeys(source, destination, mix(sender), side)


def _end(address: Keys, port: NDArray[np.uint16]) -> Keys:
    end = address + port
    end *= _OTHER_ODD
    end ^= end >> _HALF
    return end

"""The rows of a traffic count and of a list of sources, as both ends pack them."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.void]

IN, OUT = 0, 1
PACKETS, BITS = 0, 1
PROTOCOLS = ("tcp", "udp", "icmp", "other")

LINK, TOTAL, PREFIX, ADDRESS = range(4)
"""A link has all that an agent saw. Its total and its prefixes leave out the addresses of its own machine."""

MOST_ADDRESSES = 4096
"""A count lists this many of its minute's busiest addresses."""

MOST_SOURCES = 10_000

# The store keeps these rows, so a change takes a migration. IPv4 addresses are held as ::ffff:a.b.c.d.
COUNT = np.dtype(
    [
        ("hi", "<u8"),
        ("lo", "<u8"),
        # By direction, by PACKETS or BITS, and by protocol.
        ("sums", "<f4", (2, 2, len(PROTOCOLS))),
        # The busiest second, by direction and by PACKETS or BITS.
        ("peaks", "<f4", (2, 2)),
        ("kind", "u1"),
        # Of a prefix, out of 128.
        ("length", "u1"),
        # The address is one of the agent's own machine.
        ("local", "u1"),
        # The collector fills in the rest: whether flow exports are the source, which agent and which of its counts.
        ("exported", "u1"),
        ("agent", "<u4"),
        ("count", "<u4"),
        # For how long a link was watched.
        ("seconds", "<f4"),
    ]
)

SOURCE = np.dtype(
    [
        ("hi", "<u8"),
        ("lo", "<u8"),
        ("packets", "<f4"),
        ("bytes", "<f4"),
        # Seconds after the attack's first packet.
        ("first", "<f4"),
        ("last", "<f4"),
        # Of one of its packets.
        ("source_port", "<u2"),
        ("destination_port", "<u2"),
        ("protocol", "u1"),
    ]
)

_PART_BYTES = 60_000
# Past any real amount, and small enough that years of them add up within a float32.
_CEILING = 1e18


def pack(rows: Rows) -> bytes:
    return zlib.compress(rows.tobytes(), 1)


def packed_parts(rows: Rows) -> Iterator[bytes]:
    step = _PART_BYTES // rows.itemsize
    return (pack(rows[first : first + step]) for first in range(0, len(rows), step))


def unpack_part(packed: bytes, dtype: np.dtype[Any]) -> Rows:
    """For what an agent sent. Raises ValueError unless it is whole rows with sound numbers."""
    inflater = zlib.decompressobj()
    try:
        rows: Rows = np.frombuffer(bytearray(inflater.decompress(packed, _PART_BYTES + 1)), dtype)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    amounts = [rows[name] for name in dtype.names or () if dtype[name].base.kind == "f"]
    if not (inflater.eof and all(((amount >= 0) & (amount <= _CEILING)).all() for amount in amounts)):
        raise ValueError("it is cut short, too long or out of range")
    if dtype == COUNT and ((rows["kind"] > ADDRESS) | (rows["length"] > 128) | (rows["local"] > 1)).any():
        raise ValueError("a row is of no known kind")
    return rows


def busiest(sums: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The places of the busiest rows, in order. A flood of small packets ranks as high as a large transfer."""
    packets, bits = (np.einsum("rdp->r", sums[:, :, measure], dtype=np.float64) for measure in (PACKETS, BITS))
    return np.argsort(-np.maximum(packets / max(packets.sum(), 1), bits / max(bits.sum(), 1)))[:count]


def seldom_repeat(repeats: int, strangers: int) -> bool:
    """Whether so few packets came from a known sender that the addresses look drawn at random."""
    return repeats < 0.15 * (repeats + strangers)


def prefix_masks(length: int) -> tuple[np.uint64, np.uint64]:
    """For the high and low halves of an address."""
    hi, lo = divmod(((1 << length) - 1) << (128 - length), 1 << 64)
    return np.uint64(hi), np.uint64(lo)

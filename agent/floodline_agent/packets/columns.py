"""Decoded headers as columns: what every packet source gives and the witness takes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_common.networks import PRIVATE_NETWORKS

IPV4_MAPPED = 0xFFFF << 32
"""An IPv4 address is held as ::ffff:a.b.c.d, so that both families take one path."""

WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT = 0, 1, 2

COLUMNS: dict[str, type[np.generic]] = {
    "time": np.float64,
    "src_hi": np.uint64,
    "src_lo": np.uint64,
    "dst_hi": np.uint64,
    "dst_lo": np.uint64,
    "weight": np.float32,
    "length": np.uint16,
    "payload": np.uint16,
    "protocol": np.uint8,
    "src_port": np.uint16,
    "dst_port": np.uint16,
    "tcp_flags": np.uint8,
    "lead": np.uint32,
    "fragment": np.uint8,
}

# Up to this many, comparing with each beats a search.
_FEW = 8
_FEW_VALUES = 32

_NOTHING = np.zeros(1 << 20, np.uint8)
_NOTHING.flags.writeable = False

Headers = Callable[[NDArray[np.intp]], list[bytes]]


@dataclass(slots=True)
class Packets:
    """One row for each IP packet, sample or slice of a flow, in the order seen. A field that a row lacks is 0."""

    time: NDArray[np.float64]
    src_hi: NDArray[np.uint64]
    src_lo: NDArray[np.uint64]
    dst_hi: NDArray[np.uint64]
    dst_lo: NDArray[np.uint64]
    # How many packets on the wire the row stands for: above 1 for samples, merged frames and flows.
    weight: NDArray[np.float32]
    # Of one IP packet on the wire, with its IP header.
    length: NDArray[np.uint16]
    # Bytes after the TCP, UDP or ICMP header.
    payload: NDArray[np.uint16]
    protocol: NDArray[np.uint8]
    # For ICMP, the type is the source port and the code the destination port.
    src_port: NDArray[np.uint16]
    dst_port: NDArray[np.uint16]
    tcp_flags: NDArray[np.uint8]
    # The first four bytes of the payload, big-endian: enough to tell a DNS query from a reply, or HTTP from TLS.
    lead: NDArray[np.uint32]
    fragment: NDArray[np.uint8]
    # The rows come from flow records: TCP flags are merged over the flow, lengths are means, and `lead` is missing.
    from_flows: bool = False
    # The raw headers of the given rows, from the IP header on. None where the source has none.
    # It keeps the source's whole buffer alive, so take what you need and let go of it.
    headers: Headers | None = None
    # Of an exporter that has interfaces of a known capacity: see `Interfaces.numbered`.
    interfaces: NDArray[np.uint32] | None = None

    def __len__(self) -> int:
        return len(self.time)

    @classmethod
    def zeros(cls, count: int = 0) -> "Packets":
        columns: dict[str, Any] = {name: np.zeros(count, dtype) for name, dtype in COLUMNS.items()}
        return cls(**columns)

    @classmethod
    def blank(cls, count: int) -> "Packets":
        """Zeros that cost nothing. Columns are to be replaced whole, or changed through `put`."""
        columns: dict[str, Any] = {name: empty_column(name, count) for name in COLUMNS}
        return cls(**columns)

    def put(self, name: str, rows: NDArray[np.intp] | slice, values: NDArray[Any]) -> None:
        if not (column := getattr(self, name)).flags.writeable:
            new = np.empty if len(values) == len(column) else np.zeros
            setattr(self, name, column := new(len(column), column.dtype))
        column[rows] = values

    def take(self, rows: NDArray[np.integer] | NDArray[np.bool_] | slice) -> "Packets":
        """The rows given by index, mask or slice. A slice shares its memory with this one."""
        chosen = np.flatnonzero(rows) if isinstance(rows, np.ndarray) and rows.dtype == np.bool_ else rows
        taken = Packets(*(picked(getattr(self, name), chosen) for name in COLUMNS))
        taken.from_flows = self.from_flows
        taken.interfaces = None if self.interfaces is None else self.interfaces[chosen]
        if (headers := self.headers) is not None:
            count = len(self)
            taken.headers = lambda wanted: headers(np.arange(count)[chosen][wanted])
        return taken


def picked(column: NDArray[Any], rows: NDArray[Any] | slice) -> Any:
    if isinstance(rows, slice):
        return column[rows]
    return column[: len(rows)] if is_blank(column) and len(rows) <= len(column) else column.take(rows)


def empty_column(name: str, count: int) -> NDArray[Any]:
    """Zeros that may be read-only. In IPv4 a third of a row is zeros, and these take no memory and no copying."""
    column = _NOTHING.view(COLUMNS[name])[:count]
    return column if len(column) == count else np.zeros(count, COLUMNS[name])


def port_table(ports: Iterable[int]) -> NDArray[np.bool_]:
    table = np.zeros(1 << 16, bool)
    table[list(ports)] = True
    return table


def is_any(values: NDArray[np.generic], wanted: tuple[int, ...]) -> NDArray[np.bool_]:
    """As np.isin, and many times quicker for a few wanted values."""
    if len(wanted) > _FEW_VALUES:
        return np.isin(values, np.array(wanted, values.dtype))
    found: NDArray[np.bool_] = values == wanted[0]
    for value in wanted[1:]:
        found |= values == value
    return found


def overwrite(column: NDArray[np.uint8], chosen: NDArray[np.bool_], value: int) -> None:
    """As `column[chosen] = value`, which is twenty times slower where the processor cannot guess the rows."""
    column ^= (column ^ np.uint8(value)) * chosen.view(np.uint8)


def is_blank(column: NDArray[Any]) -> bool:
    """Whether it is an `empty_column`, which need not be read."""
    return column.base is _NOTHING


def is_all_zero(column: NDArray[Any]) -> bool:
    """Of unsigned numbers."""
    return is_blank(column) or not column.max(initial=0)


def _joined(name: str, parts: Sequence[Packets]) -> NDArray[Any]:
    columns = [getattr(part, name) for part in parts]
    if all(map(is_blank, columns)):
        return empty_column(name, sum(map(len, columns)))
    return np.concatenate(columns)


def concatenate(parts: Sequence[Packets]) -> Packets:
    """The rows of all parts, in order. Rows of a part without raw headers have empty ones."""
    if len(parts) < 2:
        return parts[0] if parts else Packets.zeros()
    columns: dict[str, Any] = {name: _joined(name, parts) for name in COLUMNS}
    whole = Packets(**columns, from_flows=any(part.from_flows for part in parts))
    if any(part.interfaces is not None for part in parts):
        each = (np.zeros(len(part), np.uint32) if part.interfaces is None else part.interfaces for part in parts)
        whole.interfaces = np.concatenate(list(each))
    sources = [part.headers for part in parts]
    starts = np.cumsum([0, *map(len, parts)])

    def headers(rows: NDArray[np.intp]) -> list[bytes]:
        found: dict[int, bytes] = {}
        owners = np.searchsorted(starts, rows, side="right") - 1
        for owner in set(owners.tolist()):
            if source := sources[owner]:
                own = rows[owners == owner]
                found.update(zip(own.tolist(), source(own - starts[owner]), strict=True))
        return [found.get(row, b"") for row in rows.tolist()]

    if any(sources):
        whole.headers = headers
    return whole


def address_parts(text: str) -> tuple[int, int]:
    """The high and low 64 bits of an address."""
    address = ip_address(text)
    return (0, IPV4_MAPPED | int(address)) if address.version == 4 else divmod(int(address), 1 << 64)


def address_text(hi: int | np.integer, lo: int | np.integer) -> str:
    address = IPv6Address(int(hi) << 64 | int(lo))
    return str(address.ipv4_mapped or address)


def is_ipv4(hi: NDArray[np.uint64], lo: NDArray[np.uint64]) -> NDArray[np.bool_]:
    mapped: NDArray[np.bool_] = (hi == 0) & (lo >> np.uint64(32) == 0xFFFF)
    return mapped


def address_hash(hi: NDArray[np.uint64], lo: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One number for each address. Its high bits are the well-mixed ones."""
    return (lo if is_all_zero(hi) else hi * np.uint64(0xC2B2AE3D27D4EB4F) + lo) * np.uint64(0x9E3779B97F4A7C15)


class _Ranges:
    """Inclusive ranges of 64-bit numbers, which may overlap."""

    def __init__(self, ranges: list[tuple[int, int]]) -> None:
        firsts, lasts = np.array(sorted(ranges), np.uint64).T
        self._firsts, self._reach = firsts.copy(), np.maximum.accumulate(lasts)
        self._spans = list(zip(firsts[:_FEW], (lasts - firsts)[:_FEW], strict=True))

    def contains(self, values: NDArray[np.uint64]) -> NDArray[np.bool_]:
        if len(self._firsts) <= _FEW:
            # Below a range, the difference wraps around.
            each = (values - first <= span if span else values == first for first, span in self._spans)
            return np.asarray(reduce(np.logical_or, each))
        before = np.searchsorted(self._firsts, values, side="right") - 1
        return (before >= 0) & (values <= self._reach[before])


class NetworkSet:
    """Tests columns of addresses against any number of networks of both families. False when empty."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network] = ()) -> None:
        wide: list[tuple[int, int]] = []
        narrow: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        for network in networks:
            first_hi, first_lo = address_parts(str(network.network_address))
            last_hi, last_lo = address_parts(str(network.broadcast_address))
            if network.version == 6 and network.prefixlen <= 64:
                wide.append((first_hi, last_hi))
            else:
                narrow[first_hi].append((first_lo, last_lo))
        self._wide = _Ranges(wide) if wide else None
        # As it is held, all of IPv4 lies inside ::/64.
        self._spans_ipv4 = any(first == 0 for first, _ in wide)
        self._narrow = {hi: _Ranges(ranges) for hi, ranges in narrow.items()}
        self._narrow_his = _Ranges([(hi, hi) for hi in narrow]) if narrow else None

    def __bool__(self) -> bool:
        return bool(self._wide or self._narrow)

    def contains(self, hi: NDArray[np.uint64], lo: NDArray[np.uint64]) -> NDArray[np.bool_]:
        if is_blank(hi):
            # A decoder that met only IPv4 leaves it so.
            return self._narrow[0].contains(lo) if 0 in self._narrow else np.zeros(len(lo), np.bool_)
        found = self._wide.contains(hi) if self._wide else np.zeros(len(hi), np.bool_)
        if self._spans_ipv4:
            found &= ~is_ipv4(hi, lo)
        if self._narrow_his and len(self._narrow) > _FEW:
            present = np.unique_counts(hi[self._narrow_his.contains(hi)]).values.tolist()
        else:
            present = list(self._narrow)
        for value in present:
            if (here := hi == value).any():
                found |= here & self._narrow[value].contains(lo)
        return found


PRIVATE = NetworkSet(PRIVATE_NETWORKS)

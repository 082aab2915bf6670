"""Reads many datagrams in one system call.

Python lets go of its lock for each call, and must then wait for a busy thread to give it back. Read one at a time,
few datagrams would get in while the agent is decoding.
"""

import ctypes
import mmap
import socket
import sys
from ipaddress import IPv4Address, IPv6Address

import numpy as np
from numpy.typing import NDArray

SLOTS = 1024
# Not a power of two, or all the slots would compete for the same few lines of the cache.
_SLOT_BYTES = 17 << 12
CELL = np.dtype("V128")
"""Datagrams are packed and moved as whole cells, so that no Python runs for each."""
_NAME_BYTES = 28
_POINTER, _SIZE = np.uintp, np.uintp
# Linux's struct msghdr, and struct mmsghdr around it.
_HEADER = np.dtype(
    [
        *(("name", _POINTER), ("name_length", "u4"), ("vectors", _POINTER), ("vector_count", _SIZE)),
        *(("control", _POINTER), ("control_length", _SIZE), ("flags", "i4")),
    ],
    align=True,
)
_MESSAGE = np.dtype([("header", _HEADER), ("length", "u4")], align=True)

Cells = NDArray[np.void]
Numbers = NDArray[np.intp]


def cells_for(sizes: Numbers) -> Numbers:
    return (sizes + (CELL.itemsize - 1)) // CELL.itemsize


def packed(cells: Cells, firsts: Numbers, sizes: Numbers) -> Cells:
    """One after another, the datagrams that begin at these cells and have so many bytes."""
    counts = cells_for(sizes)
    places: Numbers = (firsts + counts - counts.cumsum()).repeat(counts)
    return np.asarray(cells.take(places + np.arange(len(places))))


def sender_address(name: bytes) -> IPv4Address | IPv6Address:
    """From a struct sockaddr_in or sockaddr_in6."""
    if int.from_bytes(name[:2], sys.byteorder) == socket.AF_INET:
        return IPv4Address(name[4:8])
    address = IPv6Address(name[8:24])
    return address.ipv4_mapped or address


class BatchReader:
    """Fills its slots over any number of calls, and gives them up together."""

    def __init__(self) -> None:
        self._receive = ctypes.CDLL(None).recvmmsg
        self._receive.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p)
        # Only the pages that datagrams touch take memory.
        self._cells = np.frombuffer(mmap.mmap(-1, SLOTS * _SLOT_BYTES), CELL)
        self._names = np.zeros((SLOTS, _NAME_BYTES), np.uint8)
        self._vectors = np.full((SLOTS, 2), _SLOT_BYTES, _POINTER)
        self._messages = np.zeros(SLOTS, _MESSAGE)
        slots, headers = np.arange(SLOTS, dtype=_POINTER), self._messages["header"]
        self._firsts = np.arange(SLOTS) * (_SLOT_BYTES // CELL.itemsize)
        self._vectors[:, 0] = self._cells.ctypes.data + slots * _SLOT_BYTES
        headers["name"] = self._names.ctypes.data + slots * _NAME_BYTES
        headers["vectors"], headers["vector_count"] = self._vectors.ctypes.data + slots * self._vectors.strides[0], 1
        self._name_lengths, self._lengths = headers["name_length"], self._messages["length"]
        self._name_lengths[:], self._address = _NAME_BYTES, self._messages.ctypes.data
        # The time of each call that found any, and how many it found.
        self.calls: list[tuple[float, int]] = []
        self.held = 0

    def read(self, channel: socket.socket, now: float) -> None:
        """Takes in the datagrams that are waiting and have room, without blocking."""
        free = self._address + self.held * _MESSAGE.itemsize
        if (count := self._receive(channel.fileno(), free, SLOTS - self.held, socket.MSG_DONTWAIT, None)) > 0:
            self.calls.append((now, count))
            self.held += count

    def names(self) -> list[bytes]:
        """The senders' socket addresses."""
        names: list[bytes] = self._names[: self.held].view(f"V{_NAME_BYTES}")[:, 0].tolist()
        return names

    def payloads(self, wanted: Numbers | slice) -> tuple[NDArray[np.float64], Cells, Numbers]:
        """The times of those datagrams, themselves, and their sizes."""
        times, counts = zip(*self.calls, strict=True)
        sizes = self._lengths[wanted].astype(np.intp)
        return np.repeat(times, counts)[wanted], packed(self._cells, self._firsts[wanted], sizes), sizes

    def clear(self) -> None:
        self._names[: self.held], self._name_lengths[: self.held] = 0, _NAME_BYTES
        self.calls, self.held = [], 0

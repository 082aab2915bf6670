"""Reads many datagrams in one system call.

Python lets go of its lock for each call, and must then wait for a busy thread to give it back. Read one at a time,
few datagrams would get in while the agent is decoding.
"""

import ctypes
import mmap
import socket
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
    if len(name) < _NAME_BYTES:
        return IPv4Address(name[4:8])
    address = IPv6Address(name[8:24])
    return address.ipv4_mapped or address


class BatchReader:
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

    def read(self, channel: socket.socket) -> list[bytes]:
        """The senders' socket addresses of the datagrams that are waiting, without blocking."""
        count = max(self._receive(channel.fileno(), self._address, SLOTS, socket.MSG_DONTWAIT, None), 0)
        length = int(self._name_lengths[0])
        self._name_lengths[:count] = _NAME_BYTES
        names: list[bytes] = self._names[:count, :length].view(f"V{length}")[:, 0].tolist()
        return names

    def payloads(self, wanted: Numbers | slice) -> tuple[Cells, Numbers]:
        """Those datagrams of the last read, and their sizes."""
        sizes = self._lengths[wanted].astype(np.intp)
        return packed(self._cells, self._firsts[wanted], sizes), sizes

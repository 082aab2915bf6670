"""Which of an interface's offloads merge packets, asked the way ethtool does."""

import ctypes
import fcntl
import socket
import struct

_ETHTOOL = 0x8946
# The request, and the bit of its answer.
_OFFLOADS = {"gro": (0x2B, 1), "lro": (0x25, 1 << 15), "tso": (0x1E, 1), "gso": (0x23, 1)}


def merging_offloads(interface: str) -> list[str]:
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
        for name, (request, bit) in _OFFLOADS.items():
            value = (ctypes.c_uint32 * 2)(request, 0)
            try:
                fcntl.ioctl(channel, _ETHTOOL, struct.pack("16sP16x", interface.encode(), ctypes.addressof(value)))
            except OSError:
                continue
            if value[1] & bit:
                found.append(name)
    return found

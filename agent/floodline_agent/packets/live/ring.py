"""A TPACKET_V2 ring. Its slots have one size, so numpy reads any number of them as an array."""

import bisect
import ctypes
import errno
import mmap
import platform
import re
import socket
import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.live.links import Link
from floodline_common.errors import FloodlineError

SLOT_BYTES = 256
"""Leaves 166 bytes from the IP header on: enough for TCP in VXLAN over IPv6."""

OUTGOING = 4

_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _VNET_HDR = 263, 1, 5, 6, 10, 15
_TPACKET_V2, _PROMISCUOUS, _ALL_PROTOCOLS, _ATTACH_FILTER = 1, 1, 3, 26
_BLOCK_BYTES = 1 << 16
_FILLED = 1

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ABOVE, _RETURN = 0x20, 0x15, 0x25, 0x06
_PACKET_TYPE, _INTERFACE_INDEX, _RANDOM = 0xFFFFF004, 0xFFFFF008, 0xFFFFF038
_REJECT = (_RETURN, 0, 0, 0)

Instruction = tuple[int, int, int, int]
"""Classic BPF: (operation, instructions to skip if true, if false, operand)."""


def _filter_program(links: Sequence[Link], choice: Sequence[Instruction]) -> list[Instruction]:
    program = [*choice, (_LOAD, 0, 0, _INTERFACE_INDEX)]
    for link in links:
        accept = [(_RETURN, 0, 0, SLOT_BYTES)]
        if link.loopback:  # It shows each packet twice: leaving, then arriving.
            accept = [(_LOAD, 0, 0, _PACKET_TYPE), (_JUMP_IF_EQUAL, 0, 1, OUTGOING), _REJECT, *accept]
        program += [(_JUMP_IF_EQUAL, 0, len(accept), link.index), *accept]
    return [*program, _REJECT]


def kernel_tells_segment_sizes() -> bool:
    """Before Linux 6.2, asking for them makes the kernel withhold merged UDP, which QUIC servers send."""
    return [int(number) for number in re.findall(r"\d+", platform.release())[:2]] >= [6, 2]


def open_packet_socket(protocol: int = 0) -> socket.socket:
    try:
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(protocol))
    except PermissionError:
        raise FloodlineError(
            "capturing packets needs CAP_NET_RAW: run the agent from its systemd unit or as root,"
            " or set enabled = false under [capture]"
        ) from None


class Ring:
    def __init__(self, links: Sequence[Link], promiscuous: Sequence[Link], megabytes: int, sampling: int) -> None:
        self._links = links
        self.has_segment_sizes = kernel_tells_segment_sizes()
        self.slots = (megabytes << 20) // SLOT_BYTES
        self._head = 0
        # Making the ring discards whatever came before the filter.
        self._socket = open_packet_socket(_ALL_PROTOCOLS)
        try:
            self.set_sampling(sampling)
            self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
            self._socket.setsockopt(_SOL_PACKET, _VNET_HDR, self.has_segment_sizes)
            if len(links) == 1:
                # Unbound, the filter would run for the packets of every other interface too.
                self._socket.bind((links[0].name, _ALL_PROTOCOLS))
            for link in promiscuous:
                self._socket.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", link.index, _PROMISCUOUS, 0))
            request = struct.pack("4I", _BLOCK_BYTES, (megabytes << 20) // _BLOCK_BYTES, SLOT_BYTES, self.slots)
            self._socket.setsockopt(_SOL_PACKET, _RX_RING, request)
            memory = mmap.mmap(self._socket.fileno(), megabytes << 20)
        except OSError as error:
            self._socket.close()
            cause = "the interface went away" if error.errno == errno.ENODEV else error.strerror
            raise FloodlineError(f"cannot capture on {', '.join(link.name for link in links)}: {cause}") from None
        self._bytes = np.frombuffer(memory, np.uint8)
        self._status = self._bytes.view(np.uint32)[:: SLOT_BYTES // 4]

    def set_sampling(self, sampling: int) -> None:
        """From now on the kernel passes 1 in this many packets, at random."""
        at_random = [(_LOAD, 0, 0, _RANDOM), (_JUMP_IF_ABOVE, 0, 1, 2**32 // sampling - 1), _REJECT]
        self.set_choice(at_random if sampling > 1 else [])

    def set_choice(self, choice: Sequence[Instruction]) -> None:
        """From now on the kernel passes the packets that run off the end of this program."""
        program = _filter_program(self._links, choice)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _ATTACH_FILTER, struct.pack("HP", len(program), ctypes.addressof(code))
        )

    def waiting(self) -> int:
        status, head, slots = self._status, self._head, self.slots
        if not status[head] & _FILLED:
            return 0
        return bisect.bisect(range(slots), False, key=lambda ahead: not status[(head + ahead) % slots] & _FILLED)

    def peek(self, count: int) -> NDArray[np.uint8]:
        """Up to `count` filled slots, in place. Nothing may refer to them after `release`."""
        # Several cores fill slots at once, so one may still be open in front of finished ones.
        filled = self._status[self._head : self._head + count].astype(np.uint8) & _FILLED
        ready = len(filled) if filled.all() else int(filled.argmin())
        return self._bytes[self._head * SLOT_BYTES : (self._head + ready) * SLOT_BYTES]

    def release(self, count: int) -> None:
        self._status[self._head : self._head + count] = 0
        self._head = (self._head + count) % self.slots

    def drops(self) -> int:
        """Packets that passed the filter but found no slot, since this was last asked."""
        return int(struct.unpack("II", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 8))[1])

    def close(self) -> None:
        del self._bytes, self._status
        self._socket.close()

"""From the start of a frame to its IP header."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.decode.frames import U8, U16, Frames, rows_where

EtherTypes = NDArray[np.uint16]
Located = tuple[Frames, EtherTypes]

IPV4, IPV6 = 0x0800, 0x86DD
BRIDGED_ETHERNET = 0x6558
PPP = 0x880B
PPPOE = 0x8864
NOT_IP = 0

MAX_LAYERS = 16
"""Tags and labels in front of one IP header."""


def _ethernet(frames: Frames) -> Located:
    return frames.skip(14), frames.read(U16, 12).astype(np.uint16)


def _typed(size: int, type_at: int) -> Callable[[Frames], Located]:
    """A header of a fixed size with an EtherType in it."""
    return lambda frames: (frames.skip(size), frames.read(U16, type_at).astype(np.uint16))


def _bare(frames: Frames) -> Located:
    version = frames.read(U8) >> 4
    return frames.skip(0), np.select([version == 4, version == 6], [IPV4, IPV6], NOT_IP).astype(np.uint16)


def _ppp(frames: Frames) -> Located:
    frames = frames.skip(2 * (frames.read(U16) == 0xFF03))
    first = frames.read(U8)
    compressed = first & 1 == 1
    protocol = np.where(compressed, first, frames.read(U16))
    types = np.select([protocol == 0x21, protocol == 0x57, protocol == 0x281], [IPV4, IPV6, 0x8847], NOT_IP)
    return frames.skip(2 - compressed), types.astype(np.uint16)


def _mpls(frames: Frames) -> Located:
    """Nothing names what follows the last label: an IP version does, or the zero of a pseudowire's control word."""
    last = frames.read(U8, 2) & 1 == 1
    inner, types = _bare(frames.skip(4))
    pseudowire = last & (types == NOT_IP)
    control_word = pseudowire & (inner.read(U16) == 0)
    types[pseudowire] = BRIDGED_ETHERNET
    types[~last] = 0x8847
    return inner.skip(4 * control_word), types


def _nflog(frames: Frames) -> Located:
    """A list of attributes in the byte order of the machine that wrote them. Number 9 is the packet."""
    frames = frames.skip(4)
    for _ in range(2 * MAX_LAYERS):
        kind = frames.read(U16, 2)
        swapped = kind & 0xFF == 0
        size = np.where(swapped, frames.read(np.dtype("<u2")), frames.read(U16)).astype(np.intp)
        found = (kind == 9) | (kind == 9 << 8)
        if (found | ~frames.holds(4)).all():
            break
        frames = frames.skip(np.where(found, 0, np.maximum(size + 3 & ~3, 4)))
    frames.wire_end = np.maximum(frames.wire_end, frames.at + size)
    frames, types = _bare(frames.skip(4))
    types[~found] = NOT_IP
    return frames, types


_vlan = _typed(4, 2)

LINK_TYPES: dict[int, Callable[[Frames], Located]] = {
    0: lambda frames: _bare(frames.skip(4)),  # BSD loopback
    1: _ethernet,
    9: _ppp,
    12: _bare,
    14: _bare,
    50: _ppp,
    51: lambda frames: _ppp(frames.skip(6)),  # PPPoE
    101: _bare,
    104: _typed(4, 2),  # Cisco HDLC
    108: lambda frames: _bare(frames.skip(4)),  # OpenBSD loopback
    113: _typed(16, 14),  # Linux cooked
    228: _bare,
    229: _bare,
    239: _nflog,
    276: _typed(20, 0),  # Linux cooked, version 2
}

_WRAPPERS: dict[int, Callable[[Frames], Located]] = {
    0x8100: _vlan,
    0x88A8: _vlan,
    0x9100: _vlan,
    0x9200: _vlan,
    0x8847: _mpls,
    0x8848: _mpls,
    PPPOE: LINK_TYPES[51],
    PPP: _ppp,
    BRIDGED_ETHERNET: _ethernet,
}


def unwrap(frames: Frames, types: EtherTypes) -> None:
    """Step, in place, over VLAN tags, MPLS labels and the like, as far as the IP header of each frame that has one."""
    may_step = np.ones(len(types), np.bool_)
    for _ in range(MAX_LAYERS):
        may_step &= (types != IPV4) & (types != IPV6)
        if not may_step.any():
            return
        outer = types * may_step
        may_step[:] = False
        for ether_type, step in _WRAPPERS.items():
            if (wrapped := outer == ether_type).any():
                rows = rows_where(wrapped)
                inner, types[rows] = step(frames.take(rows))
                frames.at[rows], may_step[rows] = inner.at, inner.holds(1)

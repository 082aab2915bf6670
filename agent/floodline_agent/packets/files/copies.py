"""`tcpdump -i any` sees a packet on a port, again on its bond and again on their bridge. It counts once.

A flood may repeat one packet exactly, so likeness alone makes no copy. Of the packets that are alike within a moment,
as many count as the busiest interface saw. A router's sight of a packet as it leaves is a copy too.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import Packets, address_hash, is_ipv4
from floodline_agent.packets.decode.frames import U16, U32
from floodline_agent.packets.decode.ip import Decoded
from floodline_agent.packets.files.stream import Records
from floodline_common.inputs import Repeat
from floodline_common.protocols import TCP

COPY = Repeat("seen again on another interface")
COOKED, COOKED_2 = 113, 276

Keys = NDArray[np.uint64]

# Copies on the way in are microseconds apart. One on the way out has waited in a queue.
_MOMENT = 0.02
# The first cooked header names no interface, so there a copy must follow at once, and not too often.
_AT_ONCE, _MOST_SIGHTS = 200e-6, 6
# One with an IP id is seldom sent twice, so its copy may have waited for the rest of a batch.
_SOON = 2e-3
# The last bit of an identity.
_HAS_ID = np.uint64(1)
_MOST_KEPT = 50_000


def places_of(records: Records) -> Keys | None:
    """Where each frame was seen: a number for each interface and direction, or 0 if the capture does not say.

    None unless the capture is of all interfaces. The frames must still stand at their link headers.
    """
    frames, link_types = records.frames, records.link_types
    if (link_types == COOKED_2).all():
        places: Keys = frames.read(U32, 4).astype(np.uint64) << np.uint64(8) | frames.read(U16, 9) & 0xFF
        return places | np.uint64(1 << 40)
    return np.zeros(len(frames), np.uint64) if (link_types == COOKED).all() else None


class Copies:
    def __init__(self) -> None:
        # The end of the batch before, since a packet's sights may lie on both sides of the cut.
        self._keys, self._places = np.zeros((2, 0), np.uint64)
        self._times = np.zeros(0)

    def find(self, decoded: Decoded, packets: Packets, places: Keys) -> NDArray[np.bool_]:
        earlier = len(self._keys)
        keys, places = np.r_[self._keys, _identities(decoded, packets)], np.r_[self._places, places]
        times = np.r_[self._times, packets.time]
        recent = np.flatnonzero(np.abs(times - times[-1]) < _MOMENT)[-_MOST_KEPT:]
        self._keys, self._places, self._times = keys[recent], places[recent], times[recent]

        order = np.argsort(keys, kind="stable")
        keys, places, times = keys[order], places[order], times[order]
        is_named = bool(places.any())
        longest_wait = _MOMENT if is_named else np.where(keys[1:] & _HAS_ID, _SOON, _AT_ONCE)
        begins = np.r_[True, (keys[1:] != keys[:-1]) | (np.abs(np.diff(times)) > longest_wait)]
        firsts, run = np.flatnonzero(begins), begins.cumsum(dtype=np.uint64) - np.uint64(1)
        copies = np.zeros(len(keys), np.bool_)
        if begins.all():
            return copies[earlier:]
        if is_named:
            # The nth sight on an interface is a copy if another interface has had its nth.
            copies[order] = _numbered(address_hash(run, _numbered(address_hash(run, places)))) > 0
        else:
            sights = np.diff(np.r_[firsts, len(keys)])
            copies[order] = ~begins & (sights <= _MOST_SIGHTS)[run]
        return copies[earlier:]


def _numbered(keys: Keys) -> Keys:
    """For each, how many with the same key come before it."""
    order = np.argsort(keys, kind="stable")
    ordered, numbers = keys[order], np.empty(len(keys), np.uint64)
    numbers[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return numbers


def _identities(decoded: Decoded, packets: Packets) -> Keys:
    """A hash of what no hop changes: addresses, ports, length, IP id, and TCP's sequence and acknowledgement."""
    frames, v4 = decoded.frames, is_ipv4(packets.dst_hi, packets.dst_lo)
    header = np.where(v4, (frames.read(U16) >> 8 & 15) * 4, 40).astype(np.intp)
    ip_id = frames.read(U32, 4) * v4
    # Of these bytes, UDP has its checksum first, which an offload may fill in between two sights.
    numbers = frames.read(np.dtype(">u8"), header + 4) * frames.holds(header + 12)
    numbers = np.where(packets.protocol == TCP, numbers, numbers & np.uint64(0xFFFF_FFFF))
    sizes = packets.length.astype(np.uint64) << np.uint64(8) | packets.tcp_flags
    keys = address_hash(sizes << np.uint64(32) | ip_id, numbers)
    ports = packets.src_port.astype(np.uint64) << np.uint64(16) | packets.dst_port
    for part in (ports, packets.src_hi, packets.src_lo, packets.dst_hi, packets.dst_lo):
        keys = address_hash(keys, part)
    identities: Keys = keys & ~_HAS_ID | (ip_id >> 16 != 0)
    return identities

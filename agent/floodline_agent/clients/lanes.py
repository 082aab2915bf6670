"""Picks the packets that are followed: those that open, end or speak in a connection, and DNS.

They run in three lanes, so that a flood in one costs the others nothing. A crowded lane keeps 1 in N pairs of
addresses, and all of such a pair's packets, so that a question is never parted from its answer. `live.tap` has the
kernel make the same choice.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, overwrite
from floodline_agent.packets.decode.frames import rows_where
from floodline_common.protocols import FIN, PSH, RST, SYN, TCP, UDP

HANDSHAKES, TALK, QUERIES = LANES = range(3)
HANDSHAKE_FLAGS, TALK_FLAGS, DNS_PORT = SYN | RST, PSH | FIN, 53
PAIR_MULTIPLIER = 0x9E3779B1
MOST_SHIFT = 20
"""A lane with the shift S keeps 1 in 2**S pairs."""

ROWS_PER_SECOND = np.array([512, 2048, 1024])
"""What each lane holds. As much again is kept for the regulars."""

ROW = np.dtype(
    [
        ("time", "f8"),
        *((name, "u8") for name in ("src_hi", "src_lo", "dst_hi", "dst_lo")),
        ("pair", "u4"),
        ("lead", "u4"),
        *((name, "u2") for name in ("src_port", "dst_port", "payload", "status")),
        ("tcp_flags", "u1"),
        ("lane", "u1"),
    ],
    align=True,
)
Rows = NDArray[np.void]
NO_ROWS: Rows = np.zeros(0, ROW)

UNREAD = 1
"""In place of the status of an HTTP reply that was not read, where others beside it were errors."""

_COPIED = ("time", "src_hi", "src_lo", "dst_hi", "dst_lo", "lead", "src_port", "dst_port", "payload", "tcp_flags")
_HTTP_REPLY = int.from_bytes(b"HTTP")
_STATUSES_A_SECOND = 100


def highest_pair(shift: int) -> int:
    return (1 << 32 - shift) - 1


def lanes_of(protocol: NDArray[np.uint8], flags: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Of packets that are followed."""
    lanes = np.full(len(flags), TALK, np.uint8)
    overwrite(lanes, flags & HANDSHAKE_FLAGS != 0, HANDSHAKES)
    overwrite(lanes, protocol == UDP, QUERIES)
    return lanes


def joined(parts: list[Rows]) -> Rows:
    """As bytes, which spares numpy comparing the fields of every part."""
    return np.concatenate([part.view(np.uint8) for part in [NO_ROWS, *parts]]).view(ROW)


class Lanes:
    def __init__(self) -> None:
        # By the low bits of a pair's hash: whether a regular is among those pairs.
        self.favoured = np.zeros(1 << 16, np.uint8)
        # For strangers, and for regulars. The kernel's shifts are the least that these may be.
        self._shifts = np.zeros((2, len(LANES)), np.int64)
        self._least = np.zeros(len(LANES), np.int64)
        self._parts: list[Rows] = []
        self._counts = np.zeros_like(self._shifts)

    @property
    def held(self) -> int:
        return int(self._counts.sum())

    def sampling(self, lane: int, regulars: bool = False) -> int:
        return 1 << int(self._shifts[int(regulars), lane])

    def weights(self, rows: Rows) -> NDArray[np.int64]:
        """How many pairs each row's pair stands for."""
        return 1 << self._shifts.take(self._place(rows["pair"], rows["lane"]))

    def follow_kernel(self, shifts: tuple[int, ...]) -> None:
        self._least = np.array(shifts)
        self._shifts = np.maximum(self._shifts, self._least)

    def add(self, packets: Packets, seconds: int) -> None:
        """`seconds` is the time that the rows held so far cover, with these."""
        flags, is_udp = packets.tcp_flags, packets.protocol == UDP
        wanted = (flags & (HANDSHAKE_FLAGS | TALK_FLAGS) != 0) & (packets.protocol == TCP)
        if is_udp.any():
            wanted |= is_udp & ((packets.src_port == DNS_PORT) | (packets.dst_port == DNS_PORT))
        if not wanted.any():
            return
        some = rows_where(wanted)
        pair = (packets.src_lo[some] ^ packets.dst_lo[some]).astype(np.uint32)
        pair *= np.uint32(PAIR_MULTIPLIER)
        lane = lanes_of(packets.protocol[some], flags[some])
        # A flood's packets go here, before anything is copied.
        may_stay = np.flatnonzero(~self._are_crowded_out(pair, lane))
        pair, lane, picked = pair[may_stay], lane[may_stay], may_stay if isinstance(some, slice) else some[may_stay]
        while True:
            place = self._place(pair, lane)
            kept = pair <= self._limits().take(place)
            counts = self._counts + np.bincount(place[kept], minlength=self._counts.size).reshape(2, -1)
            if not (crowded := counts > ROWS_PER_SECOND * seconds).any():
                break
            self._thin(crowded)
        kept &= packets.fragment[picked] != LATER_FRAGMENT
        rows, picked = np.zeros(np.count_nonzero(kept), ROW), picked[kept]
        for name in _COPIED:
            rows[name] = getattr(packets, name)[picked]
        rows["pair"], rows["lane"] = pair[kept], lane[kept]
        _read_statuses(rows, packets, picked)
        self._parts.append(rows)
        self._counts = counts

    def take(self, waiting: Rows) -> Rows:
        """The rows held, after those of `waiting` whose answers are still being followed."""
        rows, self._parts = joined([waiting, *self._parts]), []
        return self.followed(rows)

    def followed(self, rows: Rows) -> Rows:
        if not self._shifts.any():
            return rows
        return rows.compress(rows["pair"] <= self._limits().take(self._place(rows["pair"], rows["lane"])))

    def relax(self, seconds: int) -> None:
        """Starts the next step, with more pairs in each lane that had room for them."""
        room = np.log2(ROWS_PER_SECOND * seconds / (2 * self._counts + 1)).clip(0).astype(np.int64)
        self._shifts = np.maximum(self._shifts - room, self._least)
        self._counts = np.zeros_like(self._counts)

    def _are_crowded_out(self, pair: NDArray[np.uint32], lane: NDArray[np.uint8]) -> NDArray[np.bool_]:
        found = np.zeros(len(pair), np.bool_)
        for crowded, shift in enumerate(self._shifts[0].tolist()):
            if shift:
                found |= (lane == crowded) & (pair > highest_pair(min(shift, MOST_SHIFT)))
        if found.any() and self.favoured.max():
            found &= self.favoured.take(pair.astype(np.uint16)) == 0
        return found

    def _thin(self, crowded: NDArray[np.bool_]) -> None:
        self._shifts += crowded
        rows = self.followed(joined(self._parts))
        self._parts = [rows]
        self._counts = np.bincount(self._place(rows["pair"], rows["lane"]), minlength=crowded.size).reshape(2, -1)

    def _limits(self) -> NDArray[np.int64]:
        """Past MOST_SHIFT a lane is closed: a stranger can choose an address that every sample holds."""
        return np.where(self._shifts > MOST_SHIFT, -1, (1 << 32 - self._shifts) - 1)

    def _place(self, pair: NDArray[np.uint32], lane: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return self.favoured.take(pair.astype(np.uint16)) * np.uint8(len(LANES)) + lane


def _read_statuses(rows: Rows, packets: Packets, picked: NDArray[np.intp]) -> None:
    """Of a few plain HTTP replies: a proxy whose back end is dead answers at once, with a 502."""
    replies = np.flatnonzero(rows["lead"] == _HTTP_REPLY)
    if not len(replies) or packets.headers is None:
        return
    most = int(_STATUSES_A_SECOND * min(max(np.ptp(rows["time"]), 0.25), 5))
    if len(replies) > most:
        # Those to the lightest clients, or the flood's would be all that is read.
        _, client, counts = np.unique(rows["pair"][replies], return_inverse=True, return_counts=True)
        replies = replies[np.argsort(counts[client], kind="stable")]
    read = replies[:most]
    codes = [header.partition(b"HTTP/1.")[2][2:5] for header in packets.headers(picked[read])]
    statuses = np.array([int(code) if code.isdigit() else UNREAD for code in codes])
    if (statuses >= 500).any():
        rows["status"][replies] = UNREAD
        rows["status"][read] = statuses

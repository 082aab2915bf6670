"""A second ring, for the time in which the kernel samples the first at random and so parts questions from answers.

Its filter makes the choice of `lanes` in the kernel, where a flood's packet costs a few instructions.
"""

import math
from collections.abc import Sequence

import numpy as np

from floodline_agent.clients.lanes import (
    DNS_PORT,
    HANDSHAKE_FLAGS,
    HANDSHAKES,
    LANES,
    MOST_SHIFT,
    PAIR_MULTIPLIER,
    QUERIES,
    TALK,
    TALK_FLAGS,
    highest_pair,
    lanes_of,
)
from floodline_agent.packets.columns import Packets
from floodline_agent.packets.live.links import Link
from floodline_agent.packets.live.ring import Instruction, Ring
from floodline_agent.packets.live.sampling import MAX_SAMPLING
from floodline_common.protocols import TCP, UDP

ROWS_PER_SECOND = 3000
"""In each lane."""

# One heavy pair may be all that a lane has shed, and would flood the ring again.
_HOLD_AFTER_OVERFLOW, _HOLD = 60, 2

# Classic BPF. A is the accumulator, X the index register, and M the scratch memory.
_A_IS, _A_IS_FACT, _A_IS_M, _A_IS_X, _X_IS, _X_IS_M, _X_IS_A, _M_IS_A = 0x00, 0x20, 0x60, 0x87, 0x01, 0x61, 0x07, 0x02
_WORD_AT, _HALF_AT, _BYTE_AT = 0x40, 0x48, 0x50
_ADD, _ADD_X, _MULTIPLY, _AND, _SHIFT_LEFT, _XOR_X, _RETURN = 0x04, 0x0C, 0x24, 0x54, 0x64, 0xAC, 0x06
_IF_EQUAL, _IF_ANY_OF, _IF_ABOVE_X = 0x15, 0x45, 0x2D
_ETHER_TYPE, _HARDWARE, _NETWORK_HEADER = 0xFFFFF000, 0xFFFFF01C, 0xFFF00000
_PROTOCOL, _SOURCE, _DESTINATION, _LIMIT = range(4)

# A label, or an operation with its operand and, for a jump, the labels to go to if true and if false.
_Line = str | tuple[int, int] | tuple[int, int, str, str]


def _go_to(label: str) -> _Line:
    return _IF_EQUAL, 0, label, label


def _keeping(*fields: tuple[int, int]) -> list[_Line]:
    """Stores the protocol, and the last 32 bits of each address."""
    return [line for cell, load in enumerate(fields) for line in (load, (_M_IS_A, cell))]


def _lane(name: str, shift: int) -> list[_Line]:
    chosen: list[_Line] = [(_A_IS, highest_pair(shift)), (_M_IS_A, _LIMIT), _go_to("pair")]
    return [name, *(chosen if shift <= MOST_SHIFT else [_go_to("reject")])]


def lane_filter(shifts: Sequence[int]) -> list[Instruction]:
    """Rejects what no lane follows, and runs off its end with the rest."""
    # fmt: off
    lines: list[_Line] = [
        # The kernel's own offset of the network header is slower, and fails where a driver leaves it in a page.
        (_X_IS, 14), (_A_IS_FACT, _HARDWARE), (_IF_EQUAL, 1, "network", ""), (_X_IS, _NETWORK_HEADER),
        "network", (_A_IS_FACT, _ETHER_TYPE), (_IF_EQUAL, 0x0800, "ipv4", ""), (_IF_EQUAL, 0x86DD, "", "reject"),
        *_keeping((_BYTE_AT, 6), (_WORD_AT, 20), (_WORD_AT, 36)), (_A_IS_X, 0), (_ADD, 40), _go_to("transport"),
        "ipv4", (_HALF_AT, 6), (_IF_ANY_OF, 0x1FFF, "reject", ""),
        *_keeping((_BYTE_AT, 9), (_WORD_AT, 12), (_WORD_AT, 16)),
        (_BYTE_AT, 0), (_AND, 0xF), (_SHIFT_LEFT, 2), (_ADD_X, 0),
        "transport", (_X_IS_A, 0), (_A_IS_M, _PROTOCOL), (_IF_EQUAL, TCP, "tcp", ""), (_IF_EQUAL, UDP, "", "reject"),
        (_HALF_AT, 0), (_IF_EQUAL, DNS_PORT, "queries", ""), (_HALF_AT, 2), (_IF_EQUAL, DNS_PORT, "queries", "reject"),
        "tcp", (_BYTE_AT, 13), (_IF_ANY_OF, HANDSHAKE_FLAGS, "handshakes", ""), (_IF_ANY_OF, TALK_FLAGS, "", "reject"),
        *_lane("talk", shifts[TALK]), *_lane("handshakes", shifts[HANDSHAKES]), *_lane("queries", shifts[QUERIES]),
        "pair", (_A_IS_M, _SOURCE), (_X_IS_M, _DESTINATION), (_XOR_X, 0), (_MULTIPLY, PAIR_MULTIPLIER),
        (_X_IS_M, _LIMIT), (_IF_ABOVE_X, 0, "", "accept"),
        "reject", (_RETURN, 0),
        "accept",
    ]
    # fmt: on
    return _assembled(lines)


def _assembled(lines: list[_Line]) -> list[Instruction]:
    places: dict[str, int] = {}
    steps: list[tuple[int, int, str, str]] = []
    for line in lines:
        if isinstance(line, str):
            places[line] = len(steps)
        else:
            steps.append(line if len(line) == 4 else (*line, "", ""))
    return [
        (operation, places[yes] - following if yes else 0, places[no] - following if no else 0, operand)
        for following, (operation, operand, yes, no) in enumerate(steps, 1)
    ]


class Tap:
    def __init__(self, links: Sequence[Link], now: float) -> None:
        self.links = [link.index for link in links]
        self.shifts = (0,) * len(LANES)
        self.ring = Ring(links, (), 1, MAX_SAMPLING)
        self.ring.set_choice(lane_filter(self.shifts))
        self._rows, self._since = np.zeros(len(LANES)), now
        self._held_until = np.zeros(len(LANES))

    def count(self, packets: Packets) -> None:
        self._rows += np.bincount(lanes_of(packets.protocol, packets.tcp_flags), minlength=len(LANES))

    def adjust(self, now: float) -> bool:
        """Call it after each read. True if the ring has overflowed since the last."""
        rows, dropped = self._rows.sum(), self.ring.drops()
        # With room in the ring, a drop is a frame that the kernel could not describe.
        overflow = dropped if rows > self.ring.slots // 2 else 0
        if (elapsed := abs(now - self._since)) < 1 and not overflow and self._rows.max() < ROWS_PER_SECOND:
            return False
        loads = self._rows * (1 + overflow / max(rows, 1)) / max(elapsed, 1e-3) / ROWS_PER_SECOND
        shifts = list(self.shifts)
        for lane, load in enumerate(loads.tolist()):
            if load > 1:
                shifts[lane] = min(shifts[lane] + math.ceil(math.log2(load)), MOST_SHIFT + 1)
                self._held_until[lane] = now + (_HOLD_AFTER_OVERFLOW if overflow else _HOLD)
            elif load < 0.3 and now >= self._held_until[lane]:
                shifts[lane] = max(shifts[lane] - (1 if load > 0.05 else 3), 0)
        if tuple(shifts) != self.shifts:
            self.shifts = tuple(shifts)
            self.ring.set_choice(lane_filter(shifts))
        self._rows, self._since = np.zeros(len(LANES)), now
        return bool(overflow)

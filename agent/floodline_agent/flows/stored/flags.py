"""TCP flags, as each maker writes them, and what they must have been where a record leaves them out."""

import re

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.records import Flows, flow_keys, turned
from floodline_agent.packets.columns import is_ipv4
from floodline_common.protocols import ACK, FIN, PSH, RST, SYN, TCP

Mask = NDArray[np.bool_]

_LETTERS = {"F": FIN, "S": SYN, "R": RST, "P": PSH, "A": ACK, "U": 32, "E": 64, "C": 128}
_HISTORY = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": ACK | PSH, "t": ACK, "f": FIN | ACK, "r": RST, "q": SYN | FIN}
# A TCP header with all the options of a SYN. Anything longer carries data.
_LONGEST_BARE = 44
_TIMESTAMPED_ACK = 32
_BARE_ACKS = (20, _TIMESTAMPED_ACK)
_MOST_SYN_TRIES = 7


def written_flags(text: str) -> int:
    """From '...AP.SF', '27' or '0x1b'."""
    if re.fullmatch(r"0x[0-9a-f]{1,4}|[0-9]{1,5}", text := text.lower().removesuffix(".0")):
        return int(text, 16 if "x" in text else 10) & 0xFF
    return sum(bit for letter, bit in _LETTERS.items() if letter.lower() in text)


def hex_flags(text: str) -> int:
    return written_flags(f"0x{text}") if re.fullmatch("[0-9a-fA-F]{1,2}", text) else 0


def history_flags(history: str) -> int:
    """The originator's, from the capitals, and above them the responder's."""
    flags = 0
    for letter in history[:200]:
        flags |= _HISTORY.get(letter.lower(), 0) << 8 * letter.islower()
    return flags


def complete_flags(
    flows: Flows, lengths: NDArray[np.float64], refused: Mask, *, lacks_acks: bool, saw_every_syn: bool
) -> int:
    """Fills in flags in place, from each flow's mean packet length and its other half. Returns how many flows had none.

    With none, a SYN flood would pass for conversations, and so be missed.
    """
    flags = flows["tcp_flags"]
    if not len(rows := np.flatnonzero((flows["protocol"] == TCP) & ((flags == 0) | lacks_acks))):
        return 0
    sizes = lengths - np.where(is_ipv4(flows["dst_hi"], flows["dst_lo"]), 20, 40)
    some, size, stated = flows.take(rows), sizes[rows], flags[rows]
    size_back = _of_other_half(some, flows, sizes)
    has_data = size > _LONGEST_BARE
    # Two idle ends keep a connection alive with bare ACKs.
    is_open = has_data | (size_back > _LONGEST_BARE) | ((size == _TIMESTAMPED_ACK) & (size_back == size))
    if saw_every_syn:
        goes_on = is_open | (stated & ~np.uint8(SYN) != 0) | (stated == 0)
        flags[rows] = stated | ACK * (goes_on & (stated != RST)) | PSH * (is_open & (has_data | (stated & SYN != 0)))
        return 0
    # A header is whole words long, so any other mean is of unlike packets, which retries of a SYN are not.
    is_open |= (size % 4 != 0) | (size_back % 4 != 0)
    could_open = (some["packets"] <= _MOST_SYN_TRIES) | refused[rows] | ~np.isin(size, _BARE_ACKS)
    from_service = (some["src_port"] < some["dst_port"]) & ((size_back > 0) | (some["src_port"] < 1024))
    answer = np.where(size == _BARE_ACKS[0], RST | ACK, SYN | ACK)
    flags[rows] = np.where(is_open | ~could_open, ACK | PSH * has_data, np.where(from_service, answer, SYN))
    return len(rows)


def _of_other_half(some: Flows, flows: Flows, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each of `some`, the value of the flow that goes the other way, or 0."""
    keys, wanted = flow_keys(flows), flow_keys(turned(some))
    order = np.lexsort((values, keys))
    found = order[np.searchsorted(keys[order], wanted, side="right") - 1]
    return np.where(keys[found] == wanted, values[found], 0)

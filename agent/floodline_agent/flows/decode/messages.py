"""Splits NetFlow v5, v9 and IPFIX datagrams into their messages, and those into their sets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.payloads import CUT_SHORT, MOST_STEPS, TOO_MANY_PARTS, Payloads, in_order
from floodline_agent.packets.decode.frames import Offsets

IPFIX = 10
NO_UPTIME = -1
V5_RECORD_SIZE = 48
V5_SET = 1 << 16
"""NetFlow v5 has no sets. Its records are given this id, which no set can have."""

Numbers = NDArray[np.intp]


class Messages(NamedTuple):
    start: Offsets
    datagram: Offsets
    version: Numbers
    # The observation domain, source id or engine.
    source: Numbers
    sequence: Numbers
    exported: Numbers
    uptime: Numbers
    sampling: Numbers


class Sets(NamedTuple):
    # Of its content.
    start: Offsets
    end: Offsets
    id: Numbers
    message: Offsets


def export_time(message: bytes) -> float:
    return float(int.from_bytes(message[4:8] if message[1] == IPFIX else message[8:12]))


def split(payloads: Payloads) -> tuple[Messages, Sets]:
    """Both are in the order sent, and hold what was found of refused datagrams too."""
    messages, sets = [], [(payloads.starts[:0],) * 3]
    rows, at = np.arange(len(payloads.starts)), payloads.starts
    while len(rows):
        found, body, end = _headers(payloads, rows, at)
        messages.append(found)
        is_v5, is_sound = found.version == 5, payloads.is_sound[rows]
        if len(own := np.flatnonzero(is_v5 & is_sound)):
            sets.append((body[own], end[own], np.full(len(own), V5_SET)))
        own = np.flatnonzero(~is_v5 & is_sound & (end - body >= 4))
        while len(own) and len(messages) + len(sets) < MOST_STEPS:
            at = body[own]
            set_id, length = np.divmod(payloads.words(at, 1)[0], 1 << 16)
            # No set has this id: it is the next message's version.
            is_next = (set_id == 9) & (found.version[own] == 9)
            end[own[is_next]] = at[is_next]
            fits = (length >= 4) & (at + length <= end[own])
            # Zeros are padding.
            broken = [row for row in own[~fits & ~is_next].tolist() if any(payloads.bytes[body[row] : end[row]])]
            payloads.refuse(rows[broken], "set length does not fit the message")
            own, at = own[fits], at[fits]
            body[own] = at + length[fits]
            sets.append((at + 4, body[own], set_id[fits]))
            own = own[end[own] - body[own] >= 4]
        # A saved payload may hold several messages, end to end.
        goes_on = np.flatnonzero(payloads.is_sound[rows] & (end + 2 <= payloads.ends[rows]))
        goes_on = goes_on[payloads.words(end[goes_on], 1)[0] >> 16 == found.version[goes_on]]
        if len(messages) + len(sets) >= MOST_STEPS:
            payloads.refuse(rows[np.r_[own, goes_on]], TOO_MANY_PARTS)
            break
        rows, at = rows[goes_on], end[goes_on]
    joined, (start, end, set_id) = Messages(*in_order(messages)), in_order(sets)
    return joined, Sets(start, end, set_id, joined.start.searchsorted(start) - 1)


def _headers(payloads: Payloads, rows: Offsets, at: Offsets) -> tuple[Messages, Offsets, Offsets]:
    """The messages that start there, and where the body of each starts and ends."""
    words, limit = payloads.words(at, 6), payloads.ends[rows]
    version, count = np.divmod(words[0], 1 << 16)
    is_v5, is_ipfix = version == 5, version == IPFIX

    def by_version(v5: Numbers | int, v9: Numbers | int, ipfix: Numbers | int) -> Numbers:
        return np.where(is_v5, v5, np.where(is_ipfix, ipfix, v9))

    body = at + by_version(24, 20, 16)
    end = by_version(body + count * V5_RECORD_SIZE, limit, at + count)
    if not (fits := (body <= end) & (end <= limit)).all():
        payloads.refuse(rows[body > limit], CUT_SHORT)
        payloads.refuse(rows[~fits & is_v5], "fewer records than the header says")
        payloads.refuse(rows[~fits], "message length does not fit the datagram")
    engine, sampling = np.divmod(words[5] * is_v5, 1 << 16)
    # The top two bits are the mode. No mode has both, so there the exporter uses all 16 for the rate.
    sampling = np.where(sampling >> 14 == 3, sampling, sampling & 0x3FFF)
    source, sequence = by_version(engine, words[4], words[3]), by_version(words[4], words[3], words[2])
    exported, uptime = by_version(words[2], words[2], words[1]), by_version(words[1], words[1], NO_UPTIME)
    return Messages(at, rows, version, source, sequence, exported, uptime, sampling), body, end

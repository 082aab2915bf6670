"""Tells flow exports from other traffic by their first bytes and their lengths. It loads no decoder."""

import numpy as np

from floodline_agent.packets.columns import FIRST_FRAGMENT, LATER_FRAGMENT, Packets
from floodline_common.protocols import UDP

_V5_HEADER, _V5_RECORD, _SHORTEST = 24, 48, 24


def count_exports(packets: Packets) -> int:
    """How many of the packets are sFlow, NetFlow or IPFIX, with the later fragments of such datagrams."""
    udp = packets.protocol == UDP
    rows = np.flatnonzero(udp & (packets.lead >> 16 <= 10) & (packets.payload >= _SHORTEST))
    version, number = np.divmod(packets.lead[rows], 1 << 16)
    size, is_start = packets.payload[rows], packets.fragment[rows] == FIRST_FRAGMENT
    exports = (version == 0) & (number == 5)
    exports |= (version == 5) & ((size == _V5_HEADER + _V5_RECORD * number) | is_start)
    # A DNS message can begin with these two bytes too. Its flags would then be too many records, or none.
    exports |= (version == 9) & (number > 0) & (4 * number <= size)
    exports |= (version == 10) & ((size == number) | is_start)
    count = int(np.count_nonzero(exports))
    if (exports & is_start).any():
        count += int(np.count_nonzero(udp & (packets.fragment == LATER_FRAGMENT)))
    return count

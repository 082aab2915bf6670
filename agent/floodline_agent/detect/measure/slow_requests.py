"""Web connections whose request has gone unfinished for seconds: what slowloris and slow POST leave behind.

A request is finished once the server sends data, or the client acknowledges some, which shows even where only the
inbound direction is seen.
"""

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.conntrack import OPENING, Conntrack
from floodline_agent.detect.measure.hashing import RowKeys, slots
from floodline_agent.detect.measure.sample import NO_ROWS, ROW, Rows, rows_of
from floodline_agent.detect.measure.traffic_class import HTTP_METHODS, LARGEST_REQUEST, TLS_RECORDS, TrafficClass, word
from floodline_agent.packets.columns import Packets, is_any
from floodline_common.protocols import FIN, RST, TCP

SLOT_BITS = 12
FORGET_AFTER = 130
# Seconds of waiting before a connection counts as slow: fewer if it sends partial writes to stay alive.
WRITING_AFTER = 3
SILENT_AFTER = 10
LARGEST_PARTIAL_WRITE = 120
_MOST_NEW_IN_A_CHUNK = 2048
# Less than this is a request line alone, with no room for a Host header.
_SMALLEST_REQUEST = 32
_SMALLEST_UPLOAD = 400
# Windows probes an idle connection with one byte, and browsers wait longer than this between probes.
_SHORTEST_KEEPALIVE = 8
_GET = word(b"GET ")


class SlowRequests:
    def __init__(self) -> None:
        size = 1 << SLOT_BITS
        # 0 marks a free slot.
        self._conversation = np.zeros(size, np.uint64)
        self._client_side = np.zeros(size, bool)
        self._since = np.zeros(size)
        self._last = np.zeros(size)
        self._partial_writes = np.zeros(size, np.uint16)
        self._rows = np.zeros(size, ROW)
        self._last_event = np.zeros(size, np.int32)
        self.waiting = 0

    def update(self, packets: Packets, keys: RowKeys, classes: NDArray[np.uint8], conntrack: Conntrack) -> None:
        # Samples and flow records miss the answers, so every request would seem to wait.
        if packets.from_flows:
            return
        if packets.weight.min() > 1:
            if self.waiting:
                self._conversation[self._partial_writes == 0] = 0
            return
        self._admit(packets, keys, classes, conntrack)
        if self.waiting:
            self._follow(packets, keys)

    def rows(self, now: float) -> Rows:
        """One row, timed at the start of its wait, for each request that is slow now."""
        if not self.waiting:
            return NO_ROWS
        slot = np.flatnonzero(self._conversation != 0)
        self._conversation[slot[np.abs(now - self._last[slot]) > FORGET_AFTER]] = 0
        self.waiting = len(slot)
        waited = now - self._since[slot]
        # An idle HTTP/2 connection often ends on a record that needs no answer, so in TLS silence says nothing.
        patience = np.where(is_any(self._rows["lead"][slot] >> 16, TLS_RECORDS), np.inf, SILENT_AFTER)
        patience = np.where(self._partial_writes[slot], WRITING_AFTER, patience)
        slow = (waited >= patience) & (self._conversation[slot] != 0)
        if not slow.any():
            return NO_ROWS
        rows: Rows = self._rows.take(slot[slow])
        rows["class"], rows["waited"] = TrafficClass.SLOW_REQUEST, waited[slow]
        rows["partial_writes"] = self._partial_writes[slot[slow]]
        return rows

    def _admit(self, packets: Packets, keys: RowKeys, classes: NDArray[np.uint8], conntrack: Conntrack) -> None:
        """Gives a slot to each web request among the packets that has none, if a real connection carries it."""
        if not len(requests := np.flatnonzero(classes == TrafficClass.WEB_REQUEST.value)):
            return
        slot = slots(keys.conversation[requests], SLOT_BITS)
        requests = requests[self._conversation[slot] == 0][:_MOST_NEW_IN_A_CHUNK]
        if not len(requests):
            return
        # Forged segments have no connection behind them. One that began before we listened shows itself by repeating.
        state = conntrack.look_up(keys.conversation[requests], keys.side[requests], packets.time[-1])
        is_young = state.sent[:, OPENING] & (state.age < _SHORTEST_KEEPALIVE)
        is_real = state.sent[:, OPENING] | (state.packets > 1)
        requests = requests[np.where(packets.payload[requests] == 1, is_young, is_real)][::-1]
        slot = slots(keys.conversation[requests], SLOT_BITS)
        self._conversation[slot], self._client_side[slot] = keys.conversation[requests], keys.side[requests]
        self._since[slot] = self._last[slot] = packets.time[requests]
        self._partial_writes[slot] = 0
        self._rows.put(slot, rows_of(packets, keys, classes, requests))
        self.waiting += len(slot)

    def _follow(self, packets: Packets, keys: RowKeys) -> None:
        """Applies the segments of waiting connections to their slots: each finishes, restarts or prolongs a wait."""
        slot = slots(keys.conversation, SLOT_BITS)
        rows = np.flatnonzero((self._conversation.take(slot) == keys.conversation) & (packets.protocol == TCP))
        if not len(rows):
            return
        slot, payload, time = slot[rows], packets.payload[rows], packets.time[rows]
        from_client = keys.side[rows] == self._client_side[slot]
        closes = packets.tcp_flags[rows] & (FIN | RST) != 0
        asks = from_client & (payload > 0) & (payload < LARGEST_REQUEST) & ~closes
        finishes = closes | (~asks & (from_client | (payload > 0)))
        has_method = is_any(packets.lead[rows], HTTP_METHODS)
        # A new request ends the wait for the last one, even if it only repeats what a busy server has not taken.
        # So does the next segment of an upload.
        restarts = finishes | (asks & (has_method | (payload >= _SMALLEST_UPLOAD)))

        # Only what a connection sent since its last restart counts.
        order = np.arange(len(rows))
        self._last_event[slot] = -1
        self._last_event[slot[restarts]] = order[restarts]
        restarted = self._last_event[slot]
        asks &= order >= restarted
        self._partial_writes[slot[restarts]] = 0
        anew = np.flatnonzero(asks & (restarted >= 0))[::-1]
        self._since[slot[anew]] = self._last[slot[anew]] = time[anew]

        # A GET has no body, so any small piece of one is a partial write. Others must come late, or byte by byte.
        began, pause = self._rows["lead"][slot], time - self._last[slot]
        is_probe = (payload == 1) & ((pause >= _SHORTEST_KEEPALIVE) | is_any(began >> 16, TLS_RECORDS))
        is_odd = ((began == _GET) | (pause > 0.5) | (payload < 4)) & ~is_probe
        is_partial = np.where(has_method, payload < _SMALLEST_REQUEST, (payload <= LARGEST_PARTIAL_WRITE) & is_odd)
        writers = slot[asks & is_partial]
        self._partial_writes[writers] = np.minimum(self._partial_writes[writers] + 1, 1000)
        self._last[slot[asks]] = time[asks]
        self._last_event[slot[asks]] = -1
        done = slot[finishes]
        self._conversation[done[self._last_event[done] >= 0]] = 0

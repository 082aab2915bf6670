"""The UDP datagrams of a capture, with their fragments put together."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from floodline_agent.flows.decode.decoder import MAGICS
from floodline_agent.flows.decode.records import Datagram
from floodline_agent.packets.columns import FIRST_FRAGMENT, WHOLE, address_text
from floodline_agent.packets.decode.batch import decode_layers
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.files.reader import past_link_header, usable_records
from floodline_common.inputs import InputTally
from floodline_common.protocols import UDP

CUT_OFF = "datagram cut off by the capture's snap length"
INCOMPLETE = "datagram with a fragment missing"

_UDP_HEADER = _IPV6_FRAGMENT_HEADER = 8
_MOST_PENDING, _MOST_FRAGMENTS, _LONGEST_DATAGRAM = 256, 128, 0xFFFF
_FRAGMENT_LIFETIME = 30.0

_address = lru_cache(4096)(address_text)


@dataclass
class _Pending:
    since: float
    # By offset in the UDP payload.
    pieces: dict[int, bytes] = field(default_factory=dict)
    length: int | None = None

    def whole(self) -> bytes | None:
        at = 0
        for offset in sorted(self.pieces):
            if offset != at:
                return None
            at += len(self.pieces[offset])
        return b"".join(piece for _, piece in sorted(self.pieces.items())) if at == self.length else None


class _Reassembler:
    def __init__(self, tally: InputTally) -> None:
        self._tally = tally
        self._pending: OrderedDict[bytes, _Pending] = OrderedDict()

    def add(self, time: float, headers: bytes, payload: bytes) -> bytes | None:
        """Takes a fragment's IP headers and UDP payload, and gives the whole payload once it has all come."""
        if headers[0] >> 4 == 4:
            key, word = headers[4:6] + headers[12:20], int.from_bytes(headers[6:8])
            offset, more = (word & 0x1FFF) * 8, word & 0x2000
        else:
            fragment_header = headers[-_IPV6_FRAGMENT_HEADER:]
            key, word = fragment_header[4:] + headers[8:40], int.from_bytes(fragment_header[2:4])
            offset, more = word & ~7, word & 1
        offset = max(offset - _UDP_HEADER, 0)
        self.expire(time - _FRAGMENT_LIFETIME)
        pending = self._pending.setdefault(key, _Pending(time))
        if len(pending.pieces) < _MOST_FRAGMENTS and offset + len(payload) <= _LONGEST_DATAGRAM:
            pending.pieces[offset] = payload
        if not more:
            pending.length = offset + len(payload)
        if (whole := pending.whole()) is not None:
            del self._pending[key]
        return whole

    def expire(self, before: float) -> None:
        pending = self._pending
        while pending and (len(pending) > _MOST_PENDING or next(iter(pending.values())).since < before):
            if pending.popitem(last=False)[1].pieces.get(0, b"").startswith(MAGICS):
                self._tally.skipped[INCOMPLETE] += 1


def read_datagrams(tally: InputTally) -> Iterator[Datagram]:
    """The tally gets progress, notes and the exports that were not captured whole, but no records."""
    reassembler = _Reassembler(tally)
    for records in usable_records(InputTally(tally.path, tally.kind, notes=tally.notes, progress=tally.progress)):
        decoded = decode_layers(*past_link_header(records), None)
        packets, frames = decoded.packets, decoded.frames
        rows = np.flatnonzero((decoded.fault == USABLE) & (packets.protocol == UDP))
        senders = map(_address, packets.src_hi[rows].tolist(), packets.src_lo[rows].tolist())
        columns = records.times, packets.fragment, frames.at, decoded.payload_at, frames.captured_end, frames.wire_end
        data = frames.data.tobytes()
        for sender, time, fragment, at, start, end, wire_end in zip(
            senders, *(column[rows].tolist() for column in columns), strict=True
        ):
            payload = data[start:end]
            if end < wire_end:
                if fragment in (WHOLE, FIRST_FRAGMENT) and payload.startswith(MAGICS):
                    tally.skipped[CUT_OFF] += 1
            elif fragment == WHOLE:
                yield time, sender, payload
            else:
                headers = data[at : max(start - _UDP_HEADER * (fragment == FIRST_FRAGMENT), at + 20)]
                if whole := reassembler.add(time, headers, payload):
                    yield time, sender, whole
    reassembler.expire(np.inf)

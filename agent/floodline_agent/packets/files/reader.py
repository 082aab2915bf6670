"""From a file's name to its packets, with an account of what could not be used."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_agent.packets.decode.batch import decode_layers, finish, unknown_link, usable_rows
from floodline_agent.packets.decode.ip import USABLE
from floodline_agent.packets.decode.link import LINK_TYPES, Located
from floodline_agent.packets.files.copies import COPY, Copies, places_of
from floodline_agent.packets.files.pcap import FILE_HEADER, PCAP_MAGICS, read_pcap
from floodline_agent.packets.files.pcapng import PCAPNG_MAGIC, read_pcapng
from floodline_agent.packets.files.stream import Damaged, Records, Stream, open_stream
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Sighting
from floodline_common.text import count_of

YEAR_2100 = 4_102_444_800
_OTHER_FORMATS = {b"\x04\x22\x4d\x18": "lz4", b"PK\x03\x04": "zip"}


def read_capture(tally: InputTally, protected: NetworkSet | None = None) -> Iterator[Packets]:
    """The IP packets of `tally.path`, in the file's order. `protected` helps to tell a tunnel from a flood."""
    copies = Copies()
    for records in usable_records(tally):
        places = places_of(records)
        decoded = decode_layers(*past_link_header(records), protected)
        packets = usable_rows(decoded, every := finish(decoded, records.times, 1), tally.skipped)
        if places is not None and (again := copies.find(decoded, every, places)[decoded.fault == USABLE]).any():
            tally.skipped[COPY] += int(np.count_nonzero(again))
            packets = packets.take(~again)
        if len(packets):
            tally.saw_times(float(packets.time.min()), float(packets.time.max()))
            yield packets


def is_capture(head: bytes) -> bool:
    return head[:4] in (*PCAP_MAGICS, PCAPNG_MAGIC)


def usable_records(tally: InputTally) -> Iterator[Records]:
    for records in _records(tally):
        tally.records += len(records.times)
        usable = (records.times >= 0) & (records.times < YEAR_2100)
        if not usable.all():
            tally.skipped["impossible timestamp"] += int(np.count_nonzero(~usable))
        for link_type in _link_types(records) - LINK_TYPES.keys():
            unknown, reason = records.link_types == link_type, unknown_link(link_type)
            tally.skipped[reason] += int(np.count_nonzero(unknown & usable))
            usable &= ~unknown
            if reason not in tally.notes and len(tally.notes) < 10:
                tally.notes.append(reason)
        if usable.all():
            yield records
        elif len(rows := np.flatnonzero(usable)):
            yield Records(records.frames.take(rows), records.times[rows], records.link_types[rows])


def _records(tally: InputTally) -> Iterator[Records]:
    with open_stream(tally) as stream:
        try:
            yield from _container(tally, stream)
        except Damaged as damage:
            if not tally.records:
                raise FloodlineError(f"{tally.path}: the capture is damaged: {damage}") from None
            frames = count_of(tally.records, "frame")
            tally.notes.append(Sighting(f"damaged after {frames} ({damage}); analysed up to there"))
        else:
            if stream.size or stream.broken:
                tally.notes.append(f"cut off after {count_of(tally.records, 'frame')}; analysed up to the cut")


def _container(tally: InputTally, stream: Stream) -> Iterator[Records]:
    magic = stream.word(0)
    if magic in _OTHER_FORMATS:
        raise FloodlineError(f"{tally.path}: compressed with {_OTHER_FORMATS[magic]}; unpack it first")
    if not is_capture(magic):
        raise FloodlineError(f"{tally.path}: not a pcap or pcapng capture")
    if stream.size < FILE_HEADER:
        raise FloodlineError(f"{tally.path}: the capture is cut off inside its file header")
    return read_pcapng(stream) if magic == PCAPNG_MAGIC else read_pcap(stream)


def first_packets(head: bytes) -> Iterator[Packets]:
    """The packets in the first bytes of a capture, without their times and weights."""
    stream = Stream(BytesIO(head))
    stream.advance(0)
    with suppress(Damaged, FloodlineError):
        for records in _container(InputTally(Path(), "packets"), stream):
            if _link_types(records) <= LINK_TYPES.keys():
                decoded = decode_layers(*past_link_header(records), None)
                yield usable_rows(decoded, finish(decoded, 0, 1), Counter())


def _link_types(records: Records) -> set[int]:
    first = int(records.link_types[0])
    return {first} if (records.link_types == first).all() else set(records.link_types.tolist())


def past_link_header(records: Records) -> Located:
    frames, link_types = records.frames, _link_types(records)
    if len(link_types) == 1:
        return LINK_TYPES[link_types.pop()](frames)
    types = np.zeros(len(frames), np.uint16)
    for link_type in link_types:
        rows = np.flatnonzero(records.link_types == link_type)
        inner, types[rows] = LINK_TYPES[link_type](frames.take(rows))
        frames.at[rows], frames.wire_end[rows] = inner.at, inner.wire_end
    return frames, types

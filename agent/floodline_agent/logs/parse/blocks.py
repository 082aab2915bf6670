"""Takes a log's lines apart a block at a time, for whole files and followed ones alike.

Most lines are like earlier ones: requests in the same format, or messages of a shape that is known to be ordinary.
Those are read as columns. Only the rest are parsed one by one, and teach the reader what to expect.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import not_

import numpy as np
from numpy.typing import NDArray

from floodline_agent.logs.parse.formats import Record, parse_line
from floodline_agent.logs.parse.templates import shape_of
from floodline_agent.logs.parse.timestamps import ISO_STAMP, SYSLOG_STAMP
from floodline_agent.logs.parse.wrappers import layout_in_line
from floodline_agent.requests.columns import TEXT_FIELDS, Requests
from floodline_agent.requests.read.built_in import looks_like_a_request, recognise
from floodline_agent.requests.read.format_strings import layout_of
from floodline_agent.requests.read.layout import Layout, Pile, read_as
from floodline_agent.requests.read.named_fields import w3c_layout

_W3C_HEADER = "#Fields:"
_W3C_REMARKS = ("#Software:", "#Version:", "#Date:", _W3C_HEADER)
_LEADING_STAMP = re.compile(rf"(?:<\d{{1,3}}>(?:1 )?)?({ISO_STAMP}|{SYSLOG_STAMP}) ", re.ASCII)
_MOST_SHAPES = 20_000


@dataclass
class Block:
    """Lines are named by their places. Blank ones and W3C headers are in no group."""

    # One for each line; empty where it has none.
    stamps: list[str]
    # In the order of their lines. They have no times yet.
    requests: Requests
    request_places: NDArray[np.intp]
    # Messages that need only be counted.
    ordinary: list[int]
    # The other messages, in order.
    records: dict[int, Record]


@dataclass
class OrdinaryShapes:
    """Lines that begin with their stamp and tell of nothing, without their numbers and hexadecimal ids."""

    is_ordinary: Callable[[Record], bool] = lambda record: False
    known: set[int] = field(default_factory=set)

    def learn(self, shape: int, line: str, record: Record) -> None:
        if self.is_ordinary(record) and not looks_like_a_request(line):
            if len(self.known) >= _MOST_SHAPES:
                self.known.clear()
            self.known.add(shape)


class LogReader:
    """Of one log."""

    def __init__(self, formats: Sequence[str] = (), ordinary: OrdinaryShapes | None = None) -> None:
        """`formats` are the servers' own format strings, which are tried before the built-in ones."""
        self._given = [layout_of(text) for text in formats]
        self._ordinary = ordinary or OrdinaryShapes()
        self._layout: Layout | None = None

    def line(self, line: str) -> Record:
        if line.startswith(_W3C_HEADER):
            self._layout = w3c_layout(line.removeprefix(_W3C_HEADER))
        for layout in (*self._given, self._layout):
            if layout and (request := read_as(layout, line)):
                self._layout = layout
                return Record(request.stamp, "", "", request)
        record = parse_line(line)
        if record.request:
            self._layout = layout_in_line(line, record) or self._layout
        return record

    def block(self, lines: Sequence[str]) -> Block:
        """The lines have no newlines."""
        block = Block([""] * len(lines), _no_requests(), np.empty(0, np.intp), [], {})
        # Until they are in order, requests hold their places where their times will be.
        pile = Pile()
        remarks = [place for place, line in enumerate(lines) if line[:1] == "#" and line.startswith(_W3C_REMARKS)]
        for remark, stop in zip([-1, *remarks], [*remarks, len(lines)], strict=True):
            if remark >= 0:
                self.line(lines[remark])
            if others := self._read_requests(lines, range(remark + 1, stop), block, pile):
                self._read_others(lines, others, block, pile)
        if pile.count:
            block.requests = Requests.join(pile.take()).in_order()
            block.request_places = block.requests.time.astype(np.intp)
        return block

    def _read_requests(self, lines: Sequence[str], places: range, block: Block, pile: Pile) -> Sequence[int]:
        """Reads those of one format, if a glance finds any. Returns the places of the other lines."""
        lines = lines[places.start : places.stop]
        glanced = (lines[len(lines) // 2], lines[0], lines[-1]) if lines else ()
        if not (any(map(self._finds_format, glanced)) and (layout := self._layout)):
            return places
        found = layout.rows(lines)
        rows, own = list(filter(None, found)), list(compress(places, found))
        for place, stamp in zip(own, layout.stamps(rows), strict=True):
            block.stamps[place] = stamp
        pile.extend(layout, rows, own)
        return list(compress(places, map(not_, found))) if len(rows) < len(places) else []

    def _finds_format(self, line: str) -> bool:
        if self.line(line).request:
            return True
        # IIS's lines begin as syslog's do, and by themselves lose their stamp to its header.
        if request := recognise(line):
            self._layout = request.layout
        return bool(request)

    def _read_others(self, lines: Sequence[str], places: Sequence[int], block: Block, pile: Pile) -> None:
        own = [lines[place] for place in places]
        shapes = map(hash, shape_of("\n".join(own)).split(b"\n"))
        known, stamps, parsed = self._ordinary.known, block.stamps, []
        for place, line, shape, stamp in zip(places, own, shapes, map(_LEADING_STAMP.match, own), strict=True):
            if stamp and shape in known:
                stamps[place] = stamp[1]
                block.ordinary.append(place)
            elif line.strip():
                record = self.line(line)
                stamps[place] = record.stamp or ""
                if record.request:
                    pile.add(record.request, place)
                else:
                    block.records[place] = record
                    if stamp and stamp[1] == record.stamp:
                        parsed.append((shape, line, record))
        for shape, line, record in parsed:
            self._ordinary.learn(shape, line, record)


def _no_requests() -> Requests:
    text = np.empty((0, len(TEXT_FIELDS)), object)
    return Requests(np.empty(0), np.empty(0, np.int16), np.empty(0, np.float32), text)

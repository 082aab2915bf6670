"""NetFlow v9 and IPFIX templates, and reading an element from all the records of one template at once."""

import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.elements import (
    ADDRESS_SIZES,
    KNOWN,
    REVERSE,
    REVERSE_ENTERPRISE,
    SECTIONS,
    UNUSED,
    Element,
)
from floodline_agent.flows.decode.records import Malformed
from floodline_agent.packets.decode.frames import Frames, Offsets, gather

VARIABLE = 0xFFFF
FIRST_DATA_SET = 256
MOST_FIELDS = 512
_V9_SCOPES = {2: Element.INPUT_INTERFACE, 5: Element.TEMPLATE_ID}
_PAIR = struct.Struct(">HH")
_LONG_FORM = 255

Fields = tuple[tuple[int, int], ...]
"""Each field's element and size."""


class Template:
    """A record is runs of fixed fields, with a variable-length field between each two."""

    def __init__(self, fields: Fields, is_options: bool) -> None:
        self.fields, self.is_options = fields, is_options
        # Each element's run, its offset in that run, and its size.
        self.places: dict[int, tuple[int, int, int]] = {}
        # The element, if any, that holds a sampled packet's first bytes, and its place.
        self.section, self.section_place = UNUSED, (0, 0, 0)
        runs = [0]
        for element, size in fields:
            place = len(runs) - 1, runs[-1], size
            if element in SECTIONS:
                if size and not self.section:
                    self.section, self.section_place = element, place
            elif element != UNUSED and (size == ADDRESS_SIZES[element] if element in ADDRESS_SIZES else 0 < size <= 8):
                self.places.setdefault(element, place)
            if size == VARIABLE:
                runs.append(0)
            else:
                runs[-1] += size
        self.run_sizes = runs
        *self._leading_runs, self._last_run = runs
        # Of the shortest record.
        self.size = sum(runs) + len(self._leading_runs)
        if not self.size:
            raise Malformed("template of empty records")

    def find_records(self, data: bytes, starts: Offsets, ends: Offsets) -> tuple[Offsets, Offsets, int]:
        """From data sets to where each run of each record starts, each set's count, and how many sets are broken."""
        if not self._leading_runs:
            counts = (ends - starts) // self.size
            firsts = np.repeat(starts - (counts.cumsum() - counts) * self.size, counts)
            return (firsts + np.arange(0, len(firsts) * self.size, self.size))[None], counts, 0
        found = [self._runs_in(data[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        counts = np.array([len(runs or ()) for runs in found], np.intp) // len(self.run_sizes)
        in_set = np.fromiter(chain.from_iterable(filter(None, found)), np.intp).reshape(-1, len(self.run_sizes))
        return in_set.T + np.repeat(starts, counts), counts, found.count(None)

    def _runs_in(self, body: bytes) -> list[int] | None:
        """None if a record is longer than its set."""
        starts, at, leading, last_run = [], 0, self._leading_runs, self._last_run
        # Padding is a few zeros, which could pass for records of empty fields.
        last_start = min(len(body) - self.size, max(len(body) - 8, len(body.rstrip(b"\0")) - 1))
        try:
            while at <= last_start:
                starts.append(at)
                for run in leading:
                    size = body[at := at + run]
                    at += 1 + size if size < _LONG_FORM else 3 + (body[at + 1] << 8 | body[at + 2])
                    starts.append(at)
                at += last_run
        except IndexError:
            return None
        return starts if at <= len(body) else None


class Table:
    """Many records of one template. `starts` has a row for each of its runs."""

    def __init__(self, template: Template, data: bytes, starts: Offsets) -> None:
        self._template, self._places, self.count = template, template.places, starts.shape[1]
        self._bytes, self._starts = np.frombuffer(data, np.uint8), starts
        self._runs: dict[int, NDArray[np.uint8]] = {}

    def has(self, *elements: int) -> bool:
        return not self._places.keys().isdisjoint(elements)

    def first_of(self, *elements: int) -> int:
        """The first of these elements that the template has, or UNUSED."""
        return next(filter(self._places.__contains__, elements), UNUSED)

    def size_of(self, element: int) -> int:
        """In bytes; 0 if the template lacks it."""
        return self._places[element][2] if element in self._places else 0

    def column(self, *elements: int) -> NDArray[np.uint64]:
        """For each record, the first of these elements that is present and not 0."""
        values = None
        for element in filter(self._places.__contains__, elements):
            found = self._number(*self._places[element])
            values = found if values is None else np.where(values, values, found)
        return np.zeros(self.count, np.uint64) if values is None else values

    def floats(self, *elements: int) -> NDArray[np.float64]:
        return self.column(*elements).astype(np.float64)

    def fractions(self, element: int) -> NDArray[np.float64]:
        """An element that holds a float from 0 to 1. Anything else is read as 0."""
        bits, kind = self.column(element), "4" if self.size_of(element) == 4 else "8"
        # Positive floats sort as their bits do.
        bits = bits * (bits <= np.ones(1, f"f{kind}").view(f"u{kind}"))
        return bits.astype(f"u{kind}").view(f"f{kind}").astype(np.float64)

    def halves(self, element: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Of an IPv6 address."""
        if element not in self._places:
            return self.column(), self.column()
        run, offset, _ = self._places[element]
        return self._number(run, offset, 8), self._number(run, offset + 8, 8)

    def sections(self) -> Frames:
        """The first bytes of each record's sampled packet."""
        run, offset, size = self._template.section_place
        at = offset + self._starts[run]
        ends = at + size
        if size == VARIABLE:
            at, ends = at + np.where(self._bytes[at] < _LONG_FORM, 1, 3), self._starts[run + 1]
        return Frames(self._bytes, at, ends, ends)

    def _number(self, run: int, offset: int, size: int) -> NDArray[np.uint64]:
        if run not in self._runs:
            whole = np.dtype((np.void, self._template.run_sizes[run]))
            self._runs[run] = gather(self._bytes, self._starts[run], whole).view(np.uint8).reshape(self.count, -1)
        raw = self._runs[run][:, offset : offset + size]
        if size not in (1, 2, 4, 8):
            raw, size = np.pad(raw, ((0, 0), (8 - size, 0))), 8
        return raw.view(f">u{size}")[:, 0].astype(np.uint64)


def parse_templates(body: bytes, *, ipfix: bool, is_options: bool) -> Iterator[tuple[int, Fields]]:
    """The id and fields of each template in a template set. Raises struct.error where one is cut off."""
    at = 0
    while len(body) - at >= 4:
        template_id, count = _PAIR.unpack_from(body, at)
        at += 4
        if not count and (ipfix or not is_options or not template_id):
            # Padding, or a withdrawal, which RFC 7011 says to ignore over UDP.
            continue
        v9_scopes = 0
        if is_options:
            if not ipfix:
                v9_scopes = count // 4
                count = v9_scopes + struct.unpack_from(">H", body, at)[0] // 4
            at += 2
        if template_id < FIRST_DATA_SET:
            raise Malformed("template with a reserved id")
        if count > MOST_FIELDS:
            raise Malformed(f"template of more than {MOST_FIELDS} fields")
        fields = []
        for index in range(count):
            element, size = _PAIR.unpack_from(body, at)
            at += 4
            if index < v9_scopes:
                element = _V9_SCOPES.get(element, UNUSED)
            elif ipfix and element & 0x8000:
                is_reverse = struct.unpack_from(">I", body, at)[0] == REVERSE_ENTERPRISE
                element, at = REVERSE + (element & 0x7FFF) if is_reverse else UNUSED, at + 4
            fields.append((int(element) if element in KNOWN else UNUSED, size))
        yield template_id, tuple(fields)

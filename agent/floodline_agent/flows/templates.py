"""NetFlow v9 and IPFIX templates, and reading an element from all the records of one template at once."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.elements import ADDRESS_SIZES, KNOWN, REVERSE, REVERSE_ENTERPRISE, SECTIONS, UNUSED, Element
from floodline_agent.flows.records import Malformed

VARIABLE = 0xFFFF
FIRST_DATA_SET = 256
MOST_FIELDS = 512
_V9_INTERFACE_SCOPE = 2
_PAIR = struct.Struct(">HH")

Fields = tuple[tuple[int, int], ...]
"""Each field's element and size."""


class Template:
    """Variable-length fields are cut out of a record, so that every record has `size` bytes."""

    def __init__(self, fields: Fields, is_options: bool) -> None:
        self.fields, self.is_options = fields, is_options
        self.places: dict[int, tuple[int, int]] = {}
        self.size = 0
        # The element, if any, that holds a sampled packet's first bytes.
        self.section = next((element for element, size in fields if element in SECTIONS and size), UNUSED)
        # Fixed bytes, then a field that is cut out: its size and whether it is the section.
        self._runs: list[tuple[int, int, bool]] = []
        self._tail = 0
        for element, size in fields:
            is_section = element == self.section != UNUSED and size > 0
            if size == VARIABLE or is_section:
                self._runs.append((self._tail, size, is_section))
                self._tail = 0
                continue
            if element != UNUSED and (size == ADDRESS_SIZES[element] if element in ADDRESS_SIZES else 0 < size <= 8):
                self.places.setdefault(element, (self.size, size))
            self.size += size
            self._tail += size
        self._shortest = self.size + sum(1 if size == VARIABLE else size for _, size, _ in self._runs)
        if not self._shortest:
            raise Malformed("template of empty records")

    def cut(self, body: bytes) -> tuple[int, bytes, list[bytes]]:
        """A data set's count of records, their fixed fields, and their packet sections. Padding is left out."""
        if not self._runs:
            count = len(body) // self.size
            return count, body[: count * self.size], []
        fixed, sections, at, count = [], [], 0, 0
        try:
            while len(body) - at >= self._shortest and (len(body) - at >= 8 or any(body[at:])):
                section = b""
                for before, size, is_section in self._runs:
                    fixed.append(body[at : at + before])
                    at += before
                    if size == VARIABLE:
                        size, at = body[at], at + 1
                        if size == 255:
                            size, at = body[at] << 8 | body[at + 1], at + 2
                    if is_section:
                        section = body[at : at + size]
                    at += size
                fixed.append(body[at : at + self._tail])
                at += self._tail
                count += 1
                if self.section:
                    sections.append(section)
        except IndexError:
            raise Malformed("record longer than its set") from None
        if at > len(body):
            raise Malformed("record longer than its set")
        return count, b"".join(fixed), sections


class Table:
    """The fixed fields of many records of one template."""

    def __init__(self, template: Template, count: int, data: bytes) -> None:
        self._places, self.count = template.places, count
        self._bytes = np.frombuffer(data, np.uint8).reshape(count, template.size)

    def has(self, *elements: int) -> bool:
        return any(element in self._places for element in elements)

    def column(self, *elements: int) -> NDArray[np.uint64]:
        """For each record, the first of these elements that is present and not 0."""
        values = None
        for element in filter(self._places.__contains__, elements):
            found = self._number(*self._places[element])
            values = found if values is None else np.where(values, values, found)
        return np.zeros(self.count, np.uint64) if values is None else values

    def floats(self, *elements: int) -> NDArray[np.float64]:
        return self.column(*elements).astype(np.float64)

    def halves(self, element: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Of an IPv6 address."""
        if element not in self._places:
            return self.column(), self.column()
        offset = self._places[element][0]
        return self._number(offset, 8), self._number(offset + 8, 8)

    def _number(self, offset: int, size: int) -> NDArray[np.uint64]:
        raw = self._bytes[:, offset : offset + size]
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
                element = Element.INPUT_INTERFACE if element == _V9_INTERFACE_SCOPE else UNUSED
            elif ipfix and element & 0x8000:
                is_reverse = struct.unpack_from(">I", body, at)[0] == REVERSE_ENTERPRISE
                element, at = REVERSE + (element & 0x7FFF) if is_reverse else UNUSED, at + 4
            fields.append((int(element) if element in KNOWN else UNUSED, size))
        yield template_id, tuple(fields)

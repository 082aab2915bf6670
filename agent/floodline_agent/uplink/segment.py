"""One file of the spool: a header, then records that each carry a checksum."""

import math
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

_MAGIC = b"FLSPOOL1"
_HEADER = struct.Struct("<8s36s")
_MARK = b"\xf1\x0d\x11\x9e"
_FRAME = struct.Struct("<4sII")
_FIELDS = struct.Struct("<Qdd")


class OtherVersion(Exception):
    """The file is in a format that this version cannot read."""


@dataclass(frozen=True)
class Record:
    sequence: int
    # None if it had not been measured when the report was made; the boot time then lets it be worked out later.
    clock_offset: float | None
    boot_time: float
    report: bytes


def encode_header(boot_id: str) -> bytes:
    return _HEADER.pack(_MAGIC, boot_id.encode())


def decode_boot_id(content: bytes) -> str:
    return content[len(_MAGIC) : _HEADER.size].rstrip(b"\0").decode(errors="replace")


def encode_record(record: Record) -> bytes:
    offset = math.nan if record.clock_offset is None else record.clock_offset
    body = _FIELDS.pack(record.sequence, offset, record.boot_time) + record.report
    return _FRAME.pack(_MARK, len(body), zlib.crc32(body)) + body


def decode_records(content: bytes) -> Iterator[Record | None]:
    """Every whole record, and None for each damaged stretch. Damage costs only the records that it touches."""
    if re.match(rb"FLSPOOL[2-9]", content):
        raise OtherVersion("it was written by a newer version of Floodline")
    position, in_damage = _HEADER.size, False
    while 0 <= position < len(content):
        start = position + _FRAME.size
        mark, length, checksum = _FRAME.unpack(content[position:start].ljust(_FRAME.size, b"\0"))
        body = content[start : start + length] if mark == _MARK and start + length <= len(content) else b""
        if len(body) >= _FIELDS.size and zlib.crc32(body) == checksum:
            sequence, offset, boot_time = _FIELDS.unpack_from(body)
            yield Record(sequence, None if math.isnan(offset) else offset, boot_time, body[_FIELDS.size :])
            position, in_damage = start + length, False
        else:
            if not in_damage:
                yield None
            position, in_damage = content.find(_MARK, position + 1), True

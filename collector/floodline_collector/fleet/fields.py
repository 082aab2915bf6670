"""The limits that go by a field's type, so that a field that is added later is covered too.

Walking every report field by field would cost more than storing it. So an upload's values are first gathered into a
column for each field, and a message is walked only if a column has a flaw or the message could hold too long a list.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message

MAX_CAPTURE_BYTES = 64 * 1024
MAX_TEXT = 2048
MAX_LIST = 1024

# Past any real rate or time, and small enough that sums and dates made from them stay in range.
_CEILINGS = {FieldDescriptor.TYPE_FLOAT: 1e18, FieldDescriptor.TYPE_DOUBLE: 1e10}


class Survey:
    """What some messages of one type hold between them."""

    def __init__(self, messages: Sequence[Message]) -> None:
        # The values of each field that is set anywhere, by its path, such as "packets.targets.target".
        self._columns: dict[str, Sequence[Any]] = {}
        self._is_sound = True
        if messages:
            columns, fields = _as_columns(messages[0].DESCRIPTOR)
            self._gather(columns.FromString(b"".join([one.SerializeToString() for one in messages])), fields)

    def holds(self, paths: Iterable[str]) -> bool:
        return not self._columns.keys().isdisjoint(paths)

    def may_exceed(self, paths: Iterable[str], limit: float) -> bool:
        # A flaw may be a NaN, which `max` would give in place of the highest.
        return not self._is_sound or any(max(self._columns.get(path, [0])) > limit for path in paths)

    def vouches_for(self, size: int) -> bool:
        """Whether a message of so many bytes needs no mending. An entry of a list takes a byte at least."""
        return self._is_sound and size <= MAX_LIST

    def mend(self, message: Message, faults: list[str]) -> None:
        """In place, for one of those that were surveyed."""
        if self.vouches_for(message.ByteSize()):
            return
        for field, value in message.ListFields():
            if _is_map(field):
                continue
            if field.is_repeated and len(value) > MAX_LIST:
                faults.append(f"{field.name} has more than {MAX_LIST} entries")
                del value[MAX_LIST:]
            if field.message_type:
                for item in value if field.is_repeated else [value]:
                    self.mend(item, faults)
            elif flaw := _flaw(field, value if field.is_repeated else [value]):
                faults.append(f"{field.name} is {flaw}")
                if field.is_repeated:
                    value[:] = [_mended(item) if _flaw(field, [item]) else item for item in value]
                else:
                    setattr(message, field.name, _mended(value))

    def _gather(self, columns: Message, fields: dict[Any, tuple[str, Any]]) -> None:
        for column, values in columns.ListFields():
            path, field = fields[column]
            if field is None:
                self._columns[path] = ()
                self._gather(values, fields)
            else:
                self._columns[path] = values = values[:]
                if _flaw(field, values):
                    self._is_sound = False


def _flaw(field: Any, values: Sequence[Any]) -> str:
    """What is wrong with any of a field's values; empty if nothing is."""
    if ceiling := _CEILINGS.get(kind := field.type):
        if not math.isfinite(sum(values)):
            return "not a number"
        # A list of numbers holds features, which have no range.
        if not field.is_repeated and (min(values) < 0 or max(values) > ceiling):
            return "out of range"
    elif kind == FieldDescriptor.TYPE_STRING:
        if "\0" in (joined := "".join(values)) or (len(joined) > MAX_TEXT and max(map(len, values)) > MAX_TEXT):
            return "too long, or not text"
    elif kind == FieldDescriptor.TYPE_BYTES and max(map(len, values)) > MAX_CAPTURE_BYTES:
        return f"larger than {MAX_CAPTURE_BYTES // 1024} kB"
    return ""


def _mended(value: float | str | bytes) -> float | str | bytes:
    """A number is not cleared: without its own rate, an attack would be taken for all of its target's traffic."""
    return value[:MAX_TEXT].replace("\0", "\ufffd") if isinstance(value, str) else type(value)()


def _is_map(field: Any) -> bool:
    """Maps are in health alone, whose size is capped as a whole."""
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


@cache
def _as_columns(root: Any) -> tuple[type[Message], dict[Any, tuple[str, Any]]]:
    """A message like `root` in which every value is a list and no message is.

    A parser appends to a list and merges what is not one, so it reads any number of `root` as a column for each field.
    Also gives the path of each of its fields, and the value's field in `root`.
    """
    file = FileDescriptorProto(name="columns.proto", syntax="proto3")
    found: dict[str, tuple[str, Any]] = {}

    def declare(message: Any, path: str) -> str:
        declared = file.message_type.add(name=f"Columns{len(file.message_type)}")
        for field in (field for field in message.fields if not _is_map(field)):
            column = declared.field.add(name=field.name, number=field.number, type=field.type)
            if field.message_type:
                column.type_name = declare(field.message_type, f"{path}{field.name}.")
            else:
                column.label = FieldDescriptorProto.LABEL_REPEATED
                if field.enum_type:
                    column.type = FieldDescriptorProto.TYPE_INT32
            found[f"{declared.name}.{field.name}"] = path + field.name, None if field.message_type else field
        return declared.name

    name, pool = declare(root, ""), DescriptorPool()
    pool.Add(file)
    fields = {pool.FindFieldByName(column): origin for column, origin in found.items()}
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name)), fields

"""Opens an input file or pipe, unpacks it if it is compressed, and refuses one that expands without end."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from floodline_common.errors import FloodlineError
from floodline_common.inputs import Progress, no_progress


class Packing(NamedTuple):
    name: str
    magic: bytes
    unpack: Callable[[Any], io.BufferedIOBase]
    most_ratio: int


# One log line over and over reaches about 350 to 1 in gzip, whose own limit is 1,030. The others pack far tighter.
PACKINGS = (
    Packing("gzip", rb"\x1f\x8b", lambda file: gzip.GzipFile(fileobj=file), 500),
    Packing("bzip2", rb"BZh\d", bz2.BZ2File, 3000),
    Packing("xz", rb"\xfd7zXZ", lzma.LZMAFile, 3000),
)
_LONGEST_MAGIC = 5
# So little is read at once whatever its ratio.
_ALWAYS_ALLOWED = 1 << 20
# Bytes that a decompressor has taken but not yet used would count in a bomb's favour.
_PACKED_READ = 4096
# The ratio holds for each stretch too, or an honest start would pay for a bomb after it. A bzip2 block fits in one.
_STRETCH = 16 << 10
# gzip takes this much before it uses any, which would cut the first stretch short.
_READ_AHEAD = 8 << 10
_BUFFER = 1 << 16


class BrokenPacking(Exception):
    """The compressed data breaks off, or fails its checksum. What was read before it is good."""

    def __init__(self, packing: str, cause: Exception) -> None:
        super().__init__(f"damaged {packing} file: {cause}")
        self.packing = packing


class _Counted(io.RawIOBase):
    """A file's own bytes. Its first few are read ahead and given again, since a pipe cannot seek."""

    def __init__(self, file: io.BufferedReader, progress: Progress) -> None:
        self._file, self._progress = file, progress
        self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        self.head = file.read(_LONGEST_MAGIC)
        self.count = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """For a decompressor. A buffered reader calls `readinto`."""
        return super().read(min(size, _PACKED_READ)) or b""

    def readinto(self, buffer: Any) -> int:
        again = self.head[self.count :][: len(buffer)]
        buffer[: len(again)] = again
        count = len(again) + self._file.readinto1(memoryview(buffer)[len(again) :])
        self.count += count
        if self._size:
            self._progress(min(1.0, self.count / self._size))
        return count


class _Unpacked(io.RawIOBase):
    """Unpacks a stretch of the file at a time, and hands out none of it before its ratio is known."""

    def __init__(self, path: Path, packed: _Counted, packing: Packing) -> None:
        self._path, self._packed, self._packing = path, packed, packing
        self._source = packing.unpack(packed)
        self._stretch = io.BytesIO()
        self._count = 0
        self._damage: BrokenPacking | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._stretch.readinto(buffer):
            return count
        if not self._damage:
            self._unpack_stretch()
        if not (count := self._stretch.readinto(buffer)) and self._damage:
            raise self._damage
        return count

    def _unpack_stretch(self) -> None:
        self._stretch, end = io.BytesIO(), max(self._packed.count, _READ_AHEAD) + _STRETCH
        try:
            while self._packed.count < end and (part := self._source.read1(_BUFFER)):
                self._count += self._stretch.write(part)
                self._check_ratio(self._stretch.tell(), _STRETCH)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            self._damage = BrokenPacking(self._packing.name, error)
        self._check_ratio(self._count, self._packed.count)
        self._stretch.seek(0)

    def _check_ratio(self, unpacked: int, packed: int) -> None:
        if unpacked > _ALWAYS_ALLOWED + self._packing.most_ratio * packed:
            raise FloodlineError(
                f"{self._path}: this {self._packing.name} file expands to more than {self._packing.most_ratio:,} "
                "times its size; if it is genuine, unpack it first"
            )


@contextmanager
def open_input(path: Path, progress: Progress = no_progress) -> Iterator[io.BufferedReader]:
    """The unpacked bytes. Reading raises BrokenPacking at damage, and FloodlineError past the ratio."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    with file:
        counted = _Counted(file, progress)
        packing = next((packing for packing in PACKINGS if re.match(packing.magic, counted.head)), None)
        yield io.BufferedReader(_Unpacked(path, counted, packing) if packing else counted, _BUFFER)

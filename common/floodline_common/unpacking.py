"""Opens an input file or pipe, unpacks it if it is compressed, and refuses one that expands without end."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from floodline_common.errors import FloodlineError
from floodline_common.inputs import STDIN, Progress, no_progress

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

HEAD_BYTES = 256 << 10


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
    # pzstd begins with a frame that is to be skipped.
    Packing("zstd", rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18", zstd.ZstdFile, 3000),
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
_NOT_TEXT = {
    b"LPKSHHRH": "a binary journal: export it with journalctl --file FILE -o json",
    b"PK\x03\x04": "a zip archive or a workbook: unpack it first, or save it as CSV",
    b"\x04\x22\x4d\x18": "compressed with lz4: unpack it first",
    b"PAR1": "a Parquet file: save it as CSV",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]+")
# bzip2 gives nothing before the end of a block, which may be this long.
_PIPE_HEAD = 1 << 20
# The pipes that `peek` has opened, each with what it took from them, and the copies that stand in for pipes.
_peeked: dict[Path, tuple[io.BufferedReader, bytes]] = {}
_copies: dict[Path, Path] = {}


class BrokenPacking(Exception):
    """The compressed data breaks off, or fails its checksum. What was read before it is good."""

    def __init__(self, packing: str, cause: Exception) -> None:
        super().__init__(f"damaged {packing} file: {cause}")
        self.packing = packing


class _Counted(io.RawIOBase):
    """A file's own bytes. Its first few are read ahead and given again, since a pipe cannot seek."""

    def __init__(self, file: io.BufferedIOBase, head: bytes, size: int = 0, progress: Progress = no_progress) -> None:
        self._file, self._size, self._progress = file, size, progress
        self.head = head or file.read(_LONGEST_MAGIC)
        self.count = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        """For a decompressor. A buffered reader calls `readinto`."""
        return super().read(min(size, _PACKED_READ)) or b""

    def readinto(self, buffer: Any) -> int:
        again = self.head[self.count : self.count + len(buffer)]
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
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            self._damage = BrokenPacking(self._packing.name, error)
        self._check_ratio(self._count, self._packed.count)
        self._stretch.seek(0)

    def _check_ratio(self, unpacked: int, packed: int) -> None:
        if unpacked > _ALWAYS_ALLOWED + self._packing.most_ratio * packed:
            raise FloodlineError(
                f"{self._path}: this {self._packing.name} file expands to more than {self._packing.most_ratio:,} "
                "times its size; if it is genuine, unpack it first"
            )


def _open(path: Path) -> io.BufferedReader:
    try:
        # Standard input may be a socket, which cannot be opened again by its name.
        return os.fdopen(os.dup(0), "rb") if path == STDIN and not path.is_file() else path.open("rb")
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None


def _packing_of(head: bytes) -> Packing | None:
    return next((packing for packing in PACKINGS if re.match(packing.magic, head)), None)


def _unpacked(path: Path, counted: _Counted) -> io.BufferedReader:
    packing = _packing_of(counted.head)
    return io.BufferedReader(_Unpacked(path, counted, packing) if packing else counted, _BUFFER)


@contextmanager
def open_input(path: Path, progress: Progress = no_progress) -> Iterator[io.BufferedReader]:
    """The unpacked bytes. Reading raises BrokenPacking at damage, and FloodlineError past the ratio."""
    file, head = _peeked.pop(path) if path in _peeked else (_open(_copies.get(path, path)), b"")
    with file:
        yield _unpacked(path, _Counted(file, head, os.fstat(file.fileno()).st_size if file.seekable() else 0, progress))


def peek(path: Path) -> bytes:
    """About the first HEAD_BYTES, unpacked. What this takes from a pipe is given again to whoever opens it next."""
    if path.is_file() or path in _copies:
        with open_input(path) as file:
            return _head(path, file)
    if path not in _peeked:
        pipe = _open(path)
        _peeked[path] = pipe, pipe.read(_PIPE_HEAD)
    return _head(path, _unpacked(path, _Counted(io.BytesIO(), _peeked[path][1])))


def _head(path: Path, file: io.BufferedReader) -> bytes:
    head = b""
    try:
        while len(head) < HEAD_BYTES and (part := file.read1(_BUFFER)):
            head += part
    except BrokenPacking as error:
        if not head:
            raise FloodlineError(f"{path}: {error}") from None
    return head


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """The path itself if it is an unpacked file, or else a copy, from which a pipe can then be read again and again."""
    if path.is_file() and path != STDIN:
        with _open(path) as file:
            is_packed = _packing_of(file.read(_LONGEST_MAGIC))
        if not is_packed:
            yield path
            return
    with tempfile.NamedTemporaryFile(prefix="floodline-") as copy:
        # Whoever reads the copy finds it cut off, and says so.
        with open_input(path) as source, suppress(BrokenPacking):
            shutil.copyfileobj(source, copy)
        copy.flush()
        _copies[path] = Path(copy.name)
        try:
            yield _copies[path]
        finally:
            del _copies[path]


def encoding_of(head: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows programs save. Truncating a log in place leaves zeros at its start."""
    return json.detect_encoding(head.lstrip(b"\0"))


def as_text(file: io.BufferedReader, newline: str | None = None) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, encoding_of(file.peek(4)), errors="replace", newline=newline)


def why_unreadable(head: bytes) -> str | None:
    """What a file is, if it is no text. A log may hold binary junk between its lines."""
    if known := next((kind for magic, kind in _NOT_TEXT.items() if head.startswith(magic)), None):
        return known
    if head[257:262] == b"ustar":
        return "a tar archive: unpack it first"
    text = "\n".join(head_lines(head[:8192]))
    is_binary = len(_CONTROLS.findall(text)) > max(2, len(text) / 25) and not re.search(r"\d:\d\d:\d\d", text)
    return "binary data" if is_binary else None


def head_lines(head: bytes) -> list[str]:
    """The lines of what `peek` gave, of which the last may be cut off."""
    return re.split(r"\r\n?|\n", head.decode(encoding_of(head), errors="replace"))

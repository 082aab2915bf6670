"""One open log file, read in blocks as it grows, and the search for where rotation put its older lines."""

import gzip
import hashlib
import math
import os
import zlib
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from floodline_agent.logs.parse.formats import MAX_LINE

_HEAD = 1024
_LAST_LINES = 8
UNREADABLE = (OSError, EOFError, zlib.error)

Identity = tuple[int, int]


class Bookmark(Struct):
    """Knows a file by its first bytes, which last through a rename, a copy and compression."""

    path: str
    inode: int
    offset: int = 0
    head_length: int = 0
    head_digest: str = hashlib.sha256().hexdigest()
    # The offset lies within a line that is to be passed over.
    mid_line: bool = False


class Tail:
    def __init__(self, path: Path, now: float) -> None:
        status = path.stat()
        self.path = path
        self.identity: Identity = (status.st_dev, status.st_ino)
        self.last_active = now
        # Lines up to here were written before the agent was watching.
        self.backlog = 0.0
        self._is_packed = path.suffix == ".gz"
        self._file = gzip.GzipFile(path) if self._is_packed else path.open("rb")
        self._mark = Bookmark(path=str(path.resolve()), inode=status.st_ino)
        self.offset, self._mid_line = 0, False
        # Where the lines begin that were read from the file and have not been used yet, if there are any.
        self.unread_from: int | None = None

    def bookmark(self) -> Bookmark:
        if self.unread_from is not None:
            return replace(self._mark, offset=self.unread_from, mid_line=False)
        return replace(self._mark, offset=self.offset, mid_line=self._mid_line)

    def resume(self, mark: Bookmark) -> bool:
        """Moves to the bookmark, if it was made in this file."""
        if not self._holds(mark, mark.offset) or (not mark.head_length and mark.inode != self.identity[1]):
            return False
        self.offset, self._mid_line = mark.offset, mark.mid_line
        self._mark = replace(mark, inode=self.identity[1])
        return True

    def skip_to(self, offset: int) -> None:
        if offset > 0:
            self.offset, self._mid_line = offset - 1, True

    def size(self) -> float:
        """Infinite for a packed file, which would have to be read to tell."""
        return math.inf if self._is_packed else os.fstat(self._file.fileno()).st_size

    def first_lines(self) -> list[str]:
        return [] if self._is_packed else self._head(4 * _HEAD).decode(errors="replace").split("\n")[:-1]

    def last_lines(self, first: int, end: float) -> list[str]:
        """A look ahead at the last few whole lines before `end`, from the line at `first` on."""
        if self._is_packed:
            return []
        start = max(first, int(end) - MAX_LINE)
        lines = os.pread(self._file.fileno(), max(0, int(end) - start), start).split(b"\n")[:-1]
        whole = lines if start == first else lines[1:]
        return [line.decode(errors="replace") for line in whole[-_LAST_LINES:]]

    def was_truncated(self) -> bool:
        return not self._is_packed and not self._holds(self._mark, self.offset)

    def _holds(self, mark: Bookmark, offset: int) -> bool:
        if self.size() < offset:
            return False
        return hashlib.sha256(self._head(mark.head_length)).hexdigest() == mark.head_digest

    def _head(self, length: int) -> bytes:
        if not self._is_packed:
            return os.pread(self._file.fileno(), length, 0)
        self._file.seek(0)
        return self._file.read(length)

    def read(self, now: float, pause_at: float, to_the_end: bool) -> tuple[list[str], list[int]]:
        """A block of whole lines, and the offset of each. It goes no further than the line at `pause_at`.

        A line that is still being written waits, unless the file is being given up.
        """
        if self._mark.head_length < _HEAD and len(head := self._head(_HEAD)) > self._mark.head_length:
            self._mark.head_length, self._mark.head_digest = len(head), hashlib.sha256(head).hexdigest()
        self._file.seek(self.offset)
        block = self._file.read(int(min(MAX_LINE, pause_at - self.offset)) if pause_at > self.offset else MAX_LINE)
        if not block.endswith(b"\n"):
            block += self._file.readline(MAX_LINE)
        lines = block.split(b"\n")
        unfinished = lines.pop()
        is_cut = len(unfinished) >= MAX_LINE or (to_the_end and bool(unfinished))
        if is_cut:
            lines.append(unfinished)
        if not lines:
            return [], []
        *offsets, end = accumulate([len(line) + 1 for line in lines], initial=self.offset)
        lines[-1] = lines[-1][:MAX_LINE]
        if self._mid_line:
            lines[0] = b""
        self.offset, self._mid_line, self.last_active = end - is_cut, is_cut, now
        return [line.decode("utf-8", "replace") for line in lines], offsets

    def close(self) -> None:
        self._file.close()


def rotated_from(mark: Bookmark, now: float) -> list[Tail]:
    """The file that now holds the bookmark, open there, and the log's later generations: oldest first."""
    original = Path(mark.path)
    generations = []
    with suppress(OSError):
        for path in original.parent.iterdir():
            with suppress(OSError):
                if (status := path.stat()).st_ino == mark.inode or is_generation(path.name, original.name):
                    generations += [(status.st_mtime, path)] if path.is_file() else []
    tails: list[Tail] = []
    with suppress(*UNREADABLE):
        for _, path in sorted(generations, reverse=True):
            tails.insert(0, Tail(path, now))
            if tails[0].resume(mark):
                return tails
    for tail in tails:
        tail.close()
    return []


def is_generation(name: str, original: str) -> bool:
    """Whether `name` is what rotation makes of `original`, such as error.log.1 or error.log-20270131.gz."""
    suffix = name.removeprefix(original).removesuffix(".gz")
    return name.startswith(original) and suffix[:1] in (".", "-") and suffix[1:].replace("-", "").isdigit()

"""Follows the files that a path or glob names, through rename, truncation, deletion and a swapped symlink."""

import glob
import math
import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from floodline_agent.logs.parse.blocks import LogReader, OrdinaryShapes
from floodline_agent.logs.parse.timestamps import Calendar
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources import Batch, Entry, Source
from floodline_agent.logs.sources.follower import Follower
from floodline_agent.logs.sources.tail import UNREADABLE, Bookmark, Identity, Tail, is_generation, rotated_from

MAX_FILES = 256
FIRST_BACKLOG = 1 << 20
"""Bytes of history taken from a file that is there at the very first start."""

# A program goes on writing to a renamed log until it is told to open the new one.
_LINGER = 60
_PACKED = (".gz", ".xz", ".bz2", ".zst", ".zip")


class FileSource(Source):
    kind = "file"

    def __init__(self, pattern: str, settings: LogSettings, ordinary: OrdinaryShapes) -> None:
        super().__init__(pattern)
        self._calendar = Calendar(settings.zone, None, None, 0, settings.day_first)
        self._new_reader = partial(LogReader, settings.formats, ordinary)
        self._is_first_start = True
        self._to_resume: list[Bookmark] | None = []
        self._tails: dict[Identity, Tail] = {}
        self._followers: dict[Tail, Follower] = {}
        self._named: set[Identity] = set()
        # A symlink may be swapped back to a file that was given up.
        self._given_up: deque[Bookmark] = deque(maxlen=MAX_FILES)
        self._scanned = -math.inf

    @classmethod
    def configured(cls, settings: LogSettings, ordinary: OrdinaryShapes) -> list[Self]:
        return [cls(pattern, settings, ordinary) for pattern in dict.fromkeys(settings.files)]

    def resume(self, position: object) -> None:
        self._is_first_start, self._to_resume = False, msgspec.convert(position, list[Bookmark])

    def read(self, now: float) -> Iterator[Entry | Batch]:
        self._calendar.latest = now
        for tail in [tail for tail in self._tails.values() if tail.was_truncated()]:
            self._tails.pop(tail.identity).close()
            self._adopt(rotated_from(tail.bookmark(), now), backlog=False)
            self._scanned = -math.inf
        if abs(now - self._scanned) >= 1:
            self._scan(now)
        self._followers = {
            tail: self._followers.get(tail) or Follower(tail, self._calendar, self._new_reader(), now)
            for tail in self._tails.values()
        }
        # Rotated files come first, so that lines keep their order. The others take turns at being first.
        for tail in sorted(self._tails.values(), key=lambda tail: (tail.identity in self._named, tail.last_active)):
            is_done = tail.identity not in self._named and now - tail.last_active > _LINGER
            try:
                yield from self._followers[tail].entries(now, is_done)
            except UNREADABLE:
                if tail.identity in self._named:
                    raise
                is_done = True
            if is_done:
                self._given_up.append(tail.bookmark())
                self._tails.pop(tail.identity).close()

    def _scan(self, now: float) -> None:
        self._scanned = now
        paths, is_starting = self._paths(), self._to_resume is not None
        marks, self._to_resume = self._to_resume or [], None
        self._named, self.problem = set(), "" if paths else "no such file"
        for path in paths:
            try:
                status = path.stat()
                if (status.st_dev, status.st_ino) not in self._tails:
                    self._open(Tail(path, now), marks, status.st_size if is_starting else 0)
                self._named.add((status.st_dev, status.st_ino))
            except FileNotFoundError:  # It was rotated this instant.
                pass
            except OSError as error:
                self.problem = f"{path}: {error.strerror}; the agent's user must be able to read it (try the group adm)"
        for mark in marks:
            if not (tails := rotated_from(mark, now)):
                self._given_up.append(mark)
            self._adopt(tails, backlog=True)
        self._is_first_start = False

    def _paths(self) -> list[Path]:
        """Regular files, without the older generations that a wide glob takes in: those were read while current."""
        names = glob.glob(self.name, recursive=True) or [self.name]  # noqa: PTH207 (Path.glob takes no absolute pattern)
        paths = {path for path in map(Path, names) if path.suffix not in _PACKED and path.is_file()}
        current = [
            path
            for path in paths
            if not any(
                is_generation(path.name, stem) and path.parent / stem in paths
                for stem in (path.name[: part.start()] for part in re.finditer(r"[.-]\d", path.name))
            )
        ]
        return sorted(current)[-MAX_FILES:]

    def _open(self, tail: Tail, marks: list[Bookmark], backlog: int) -> None:
        """Takes the file's bookmark out of `marks`, if it has one."""
        self._tails[tail.identity] = tail
        tail.backlog = backlog
        for known in (marks, self._given_up):
            for mark in known:
                if (mark.inode == tail.identity[1] or mark.path == str(tail.path.resolve())) and tail.resume(mark):
                    known.remove(mark)
                    return
        if self._is_first_start:
            tail.skip_to(backlog - FIRST_BACKLOG)

    def _adopt(self, tails: list[Tail], backlog: bool) -> None:
        for tail in tails:
            if tail.identity in self._tails:
                tail.close()
            else:
                tail.backlog = math.inf if backlog else 0
                self._tails[tail.identity] = tail

    def position(self) -> object:
        if self._is_first_start:
            return None
        return msgspec.to_builtins(self._bookmarks())

    def _bookmarks(self) -> list[Bookmark]:
        # Newest first: on resuming, a generation with a bookmark of its own is then not read as a later one.
        tails = sorted(self._tails.values(), key=lambda tail: tail.last_active, reverse=True)
        return [*(self._to_resume or []), *(tail.bookmark() for tail in tails)]

    def close(self) -> None:
        self._to_resume = self._bookmarks()
        for tail in self._tails.values():
            tail.close()
        self._tails, self._scanned = {}, -math.inf

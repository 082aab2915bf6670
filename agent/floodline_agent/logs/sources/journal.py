"""Follows the systemd journal through `journalctl`."""

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Iterator
from typing import Self

import msgspec

from floodline_agent.logs.parse.blocks import OrdinaryShapes
from floodline_agent.logs.parse.formats import journal_record
from floodline_agent.logs.parse.safe_text import safe_text
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources import Entry, Source

_CHUNK = 1 << 16
# After a failure, a silent journalctl counts as working once it has run for this many seconds.
_SETTLING_TIME = 5
# Without --all, journalctl gives null for a field of over 4 kB, which bounds the size of an entry.
_FIELDS = "MESSAGE,SYSLOG_IDENTIFIER,_COMM,_TRANSPORT,_UID"
_NO_ACCESS = "may not read the system journal: add the agent's user to the group systemd-journal"


class JournalPosition(msgspec.Struct, kw_only=True):
    cursor: str | None = None
    # Stands in until there is a cursor, and for one that the journal rejects.
    after: float


class JournalSource(Source):
    kind = "journal"

    def __init__(self, directory: str | None) -> None:
        super().__init__(directory or "system")
        self._directory = directory
        self._position: JournalPosition | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: deque[bytes] = deque()
        self._partial = b""
        self._complained, self._started = False, 0.0

    @classmethod
    def configured(cls, settings: LogSettings, ordinary: OrdinaryShapes) -> list[Self]:
        return [cls(settings.journal_directory)] if settings.journal else []

    def resume(self, position: object) -> None:
        self._position = msgspec.convert(position, JournalPosition)

    def read(self, now: float) -> Iterator[Entry]:
        position = self._position = self._position or JournalPosition(after=now)
        process = self._process = self._process or self._start(position, now)
        while self._lines or self._fill(process, position):
            try:
                fields = msgspec.json.decode(self._lines.popleft())
                cursor, time = fields["__CURSOR"], int(fields["__REALTIME_TIMESTAMP"]) / 1e6
            except (ValueError, KeyError, TypeError):
                continue
            position.cursor, position.after = cursor, time
            if self.problem != _NO_ACCESS:
                self.problem = ""
            yield Entry(journal_record(fields), min(time, now))
        if not self._complained and now - self._started > _SETTLING_TIME:
            self.problem = ""

    def _start(self, position: JournalPosition, now: float) -> subprocess.Popen[bytes]:
        if not shutil.which("journalctl"):
            raise OSError("this machine has no journalctl: under [logs], set journal = false and list files")
        command = ["journalctl", "--follow", "--no-tail", "--output=json", f"--output-fields={_FIELDS}"]
        command += [f"--after-cursor={position.cursor}" if position.cursor else f"--since=@{position.after + 1e-6:.6f}"]
        command += [f"--directory={self._directory}"] if self._directory else []
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pipesize=1 << 20,
            env={**os.environ, "LC_ALL": "C", "SYSTEMD_COLORS": "0"},
        )
        for pipe in (process.stdout, process.stderr):
            assert pipe
            os.set_blocking(pipe.fileno(), False)
        self._complained, self._started = False, now
        return process

    def _fill(self, process: subprocess.Popen[bytes], position: JournalPosition) -> bool:
        assert process.stdout and process.stderr
        while not self._lines:
            chunk = process.stdout.read(_CHUNK)
            if complaint := (process.stderr.read(_CHUNK) or b"").decode(errors="replace").strip():
                self._complained = True
                lacks_access = "not seeing messages" in complaint or "insufficient permissions" in complaint
                self.problem = _NO_ACCESS if lacks_access else safe_text(complaint.splitlines()[0])
            if chunk is None:
                return False
            if not chunk:
                if "cursor" in self.problem:
                    position.cursor = None
                raise OSError(self.problem or "journalctl stopped")
            *lines, self._partial = (self._partial + chunk).split(b"\n")
            self._lines.extend(lines)
        return True

    def position(self) -> object:
        return self._position and msgspec.to_builtins(self._position)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process, self._partial = None, b""
        self._lines.clear()

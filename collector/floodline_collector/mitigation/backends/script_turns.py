"""Makes the hook's calls for one address take turns, though a script may outlive its collector and leave children.

Each address has a file that names its latest call. The script inherits a lock on it, and so do its children. The next
call waits until the lock is free and the script's session is empty, which covers both a child that leaves the session
and one that closes its files. When the earlier call's time is up, what is left of its session is killed.
"""

import fcntl
import os
import signal
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from floodline_common.boot import boot_id, steady_time

# One length, so that a note takes the place of the last on a full disk.
_NOTE_SIZE = 128


class _Call(NamedTuple):
    # In steady time.
    deadline: float
    session: int


class _Process(NamedTuple):
    pid: int
    began: float


class Turn:
    def __init__(self, path: Path, lock: int, timeout: float) -> None:
        self.lock = lock
        self._path, self._deadline = path, steady_time() + timeout
        self.note(session=0)

    def note(self, session: int) -> None:
        text = f"{boot_id()} {self._deadline} {session}"
        # A full disk must not leave an address cut off.
        with suppress(OSError):
            os.pwrite(self.lock, text.ljust(_NOTE_SIZE).encode(), 0)

    def close(self) -> None:
        os.close(self.lock)

    def forget(self) -> None:
        """Remove the file after an address's last call, unless that left something running."""
        with suppress(OSError):
            if turn := take_turn(self._path, timeout=0, may_kill=False):
                with closing(turn):
                    self._path.unlink()


def take_turn(path: Path, timeout: float, *, may_kill: bool = True) -> Turn | None:
    """None while an earlier call is running. Raises PermissionError if that is overdue and cannot be killed."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb", buffering=0) as file:
        earlier = _noted_call(file.read(_NOTE_SIZE))
        is_overdue = may_kill and (earlier is None or steady_time() > earlier.deadline)
        if earlier and _is_running(earlier):
            if is_overdue:
                kill_session(earlier.session)
            return None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if is_overdue:
                # What holds it has left the session, as a daemon does. It may keep the old file.
                path.unlink(missing_ok=True)
            return None
        return Turn(path, os.dup(file.fileno()), timeout)


def kill_session(session: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(session, signal.SIGKILL)
    # Programs such as `timeout` make process groups of their own.
    for process in _processes_in(session):
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)


def _noted_call(note: bytes) -> _Call | None:
    with suppress(ValueError):
        boot, deadline, session = note.decode().split()
        if boot == boot_id():
            return _Call(float(deadline), int(session))
    return None


def _is_running(call: _Call) -> bool:
    """A session whose processes all began after the call is a stranger's, which has been given the same number."""
    return call.session > 0 and any(p.began <= call.deadline for p in _processes_in(call.session))


def _processes_in(session: int) -> list[_Process]:
    found = []
    for pid in (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        with suppress(OSError):
            if os.getsid(pid) == session:
                # See proc_pid_stat(5): these are its fields from the third, the state, on.
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z":
                    found.append(_Process(pid, int(fields[19]) / os.sysconf("SC_CLK_TCK")))
    return found

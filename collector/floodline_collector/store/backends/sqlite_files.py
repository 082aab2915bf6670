"""An SQLite store's files: making them, claiming them, and telling whether their names still lead to them."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from floodline_common.errors import FloodlineError


class OpenFiles:
    """Made while a connection holds the files open. It opens none: closing one would drop SQLite's locks."""

    def __init__(self, database: Path | None) -> None:
        paths = [Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm")] if database else []
        self._opened = {path: found for path in paths if (found := _status(path))}
        self._database, self._log = database, paths[1] if paths else None
        self._log_disowned = False

    def change(self) -> str:
        """What has happened to them; empty if nothing has."""
        return next(filter(None, map(self._change_of, self._opened)), "")

    def log_is_orphaned(self) -> bool:
        """Whether the write-ahead log is in its place, and its database is not."""
        if self._log_disowned or self._database is None or self._log is None or self._log not in self._opened:
            return False
        return not self._is_in_place(self._database) and self._is_in_place(self._log)

    def disown_log(self) -> None:
        """From here on, what it holds may be the new file's."""
        self._log_disowned = True

    def _is_in_place(self, path: Path) -> bool:
        found = _status(path)
        return found is not None and os.path.samestat(found, self._opened[path])

    def _change_of(self, path: Path) -> str:
        if (found := _status(path)) is None:
            return f"{path} was deleted or moved"
        if not os.path.samestat(found, self._opened[path]):
            return f"{path} was replaced"
        if path == self._database and self._opened[path].st_size and not found.st_size:
            return f"{path} was emptied"
        return ""


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None


def private_file(path: Path, create: bool) -> Path:
    """Make the file for its user alone. SQLite gives its side files the same owner and mode."""
    try:
        if create and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                _create(path.resolve())
        if not path.exists():
            raise FloodlineError(f"{path}: no such store: `floodline serve` or `floodline analyze --db` makes one")
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    if not path.is_file():
        raise FloodlineError(f"{path}: not a Floodline store: it is not a file")
    if not os.access(path, os.R_OK):
        raise FloodlineError(f"{path}: permission denied: run this as the user that owns the store")
    return path.resolve()


def _create(path: Path) -> None:
    """A store that root restores into a service's folder is the service's."""
    handle = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if os.geteuid() == 0:
            owner = path.parent.stat()
            os.fchown(handle, owner.st_uid, owner.st_gid)
    finally:
        os.close(handle)


def take_claim(path: Path, kept_by: ExitStack) -> bool:
    # A file of its own: closing any handle on the database itself would drop SQLite's locks.
    handle = os.open(f"{path}-lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    kept_by.callback(os.close, handle)
    if os.geteuid() == 0:
        owner = path.stat()
        os.fchown(handle, owner.st_uid, owner.st_gid)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

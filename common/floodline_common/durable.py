"""Files that must outlast a power cut."""

import os
import tempfile
from pathlib import Path


def write_secret(path: Path, content: bytes, *, replace: bool, sync: bool = True) -> None:
    """Write all or nothing, readable by the folder's owner alone, even when root does it for a service.

    Without `sync` it does not wait for the disk: the content outlasts a crash, but perhaps not a power cut.
    """
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if os.geteuid() == 0:
                owner = path.parent.stat()
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
            file.write(content)
            file.flush()
            if sync:
                os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    if sync:
        sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

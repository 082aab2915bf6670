"""Checks that a ban script can be run, before an attack shows that it cannot."""

import os
import re
import stat
from pathlib import Path


def why_it_cannot_run(hook: Path) -> str | None:
    try:
        if not stat.S_ISREG(hook.stat().st_mode):
            return f"{hook} is not a file"
        if not os.access(hook, os.X_OK):
            return f"{hook} is not executable by the collector's user"
        with hook.open("rb") as file:
            first_line = file.readline(256)
    except OSError as error:
        return f"{hook}: {error.strerror}"
    if first_line.startswith(b"\x7fELF"):
        return None
    if (shebang := re.match(rb"#![ \t]*([^ \t\n\0]+)", first_line)) is None:
        return f"{hook} does not begin with a line such as #!/bin/sh"
    if not os.access(shebang[1], os.X_OK):
        return f"{hook} names an interpreter that cannot be run: {os.fsdecode(shebang[1])!r}"
    return None

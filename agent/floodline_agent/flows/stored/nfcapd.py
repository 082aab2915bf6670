"""nfcapd's own files, whose layout changes with its version. The nfdump program reads them for us."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO, cast

from floodline_agent.flows.stored.layouts import Layout
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.unpacking import plain_file

# Version 1.7.1 gets the milliseconds of %ter wrong, and its own CSV has none, so the times are asked for as dates.
_FIELDS = "ts,te,pr,sa,da,sp,dp,flg,ipkt,ibyt,opkt,obyt,dir,in,out"
LAYOUT = Layout(_FIELDS.split(","), "nfdump", ",")


@contextmanager
def printed_by_nfdump(tally: InputTally) -> Iterator[TextIO]:
    """The flows as a table in LAYOUT, with times in UTC."""
    if not (program := shutil.which("nfdump")):
        raise FloodlineError(
            f"{tally.path}: this is an nfcapd file, and reading it takes the nfdump program: install it"
            " (apt install nfdump), or give what `nfdump -r FILE -o json` prints on the flow collector"
        )
    fields = ",".join(f"%{name}" for name in LAYOUT.names)
    with plain_file(tally.path) as path, tempfile.TemporaryFile("w+", errors="replace") as errors:
        command = [program, "-r", str(path.absolute()), "-N", "-6", "-q", "-o", f"fmt:{fields}"]
        environment = os.environ | {"TZ": "UTC"}
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, env=environment, errors="replace"
        ) as process:
            assert process.stdout
            yield cast(TextIO, process.stdout)
        errors.seek(0)
        if (complaint := errors.readline(200).strip()) or process.returncode:
            fault = f"nfdump could not read {'all of ' * bool(tally.records)}it ({complaint or 'it gave no reason'})"
            (tally.notes if tally.records else tally.doubts).append(fault)
    tally.progress(1)

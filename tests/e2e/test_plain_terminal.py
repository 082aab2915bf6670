"""Output to a terminal that is not UTF-8."""

import os
import subprocess

from support.fleet import FLOODLINE


def test_what_the_terminal_cannot_show_is_replaced(tmp_path):
    line = "2026-10-19T09:30:{:02}Z web1 kernel: nf_conntrack: table full, dropping packet\n"
    (log := tmp_path / "kern.log").write_text("".join(map(line.format, range(30))))
    env = os.environ | {"PYTHONIOENCODING": "latin-1"}
    done = subprocess.run([FLOODLINE, "analyze", "--logs", log], capture_output=True, env=env, check=True)
    assert b"Overload" in done.stdout

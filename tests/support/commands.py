"""Running the real commands."""

import json
import subprocess

from support.fleet import FLOODLINE


def floodline(*arguments, program=FLOODLINE, **options):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def floodline_json(*arguments, **options):
    done = floodline(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_refused(done, *words):
    """One line that names the cause, and no result."""
    assert (done.returncode != 0, done.stdout, len(done.stderr.splitlines())) == (True, "", 1), done.stderr
    assert all(str(word) in done.stderr for word in words), done.stderr

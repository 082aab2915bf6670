"""The first release's own code, taken from the repository's history."""

import compileall
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

COMMIT = "eca1bdc"
_FOLDERS = ("agent", "collector", "common", "models", "proto", "tests")
_GIT = ("git", "-C", Path(__file__).resolve().parents[2])


@dataclass(frozen=True)
class Release:
    folder: Path

    @contextmanager
    def installed(self):
        """Programs that are started meanwhile run the release, and keep to it afterwards."""
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(str(self.folder / name) for name in _FOLDERS)):
            yield

    def compile(self):
        """An install has byte code, so a timed run must not spend its start on making it."""
        compileall.compile_dir(self.folder, quiet=2)


def python(*arguments):
    """The standard output of a program, on whichever code is installed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def check_out_release(folder):
    release = Release(folder)
    archive = subprocess.run([*_GIT, "archive", COMMIT, *_FOLDERS, "packaging"], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", release.folder], input=archive.stdout, check=True)
    with release.installed():
        origin = python("-c", "import floodline_collector; print(floodline_collector.__file__)")
    assert origin.decode().startswith(str(release.folder))
    return release


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    if subprocess.run([*_GIT, "cat-file", "-e", COMMIT], capture_output=True).returncode:
        pytest.skip(f"needs commit {COMMIT} in the git history")
    return check_out_release(tmp_path_factory.mktemp("released"))

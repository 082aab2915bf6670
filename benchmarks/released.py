"""Today's code and that of the first release, so that one run can time both."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.results import RELEASED
from benchmarks.rig import check_out_release


def each_version() -> Iterator[Callable[[str], str]]:
    """Programs that are started in the second turn run the release. Each turn yields what names its figures."""
    yield lambda figure: figure
    with _release().installed():
        yield lambda figure: f"{figure} {RELEASED}"


@cache
def _release() -> Any:
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    release = check_out_release(folder)
    release.compile()
    return release

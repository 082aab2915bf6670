"""Progress on standard error: bars on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from floodline_common.commands import say
from floodline_common.inputs import Progress
from floodline_common.text import printable

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_bars(*labels: str) -> Iterator[list[Progress]]:
    if not sys.stderr.isatty():
        last_said = time.monotonic()

        def say_now_and_then(label: str, share: float) -> None:
            nonlocal last_said
            if time.monotonic() - last_said > _SECONDS_BETWEEN_LINES:
                last_said = time.monotonic()
                say(f"{label}: {share:.0%}")

        yield [partial(say_now_and_then, label) for label in labels]
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:

        def move(task: progress.TaskID, share: float) -> None:
            bars.update(task, completed=share)

        yield [partial(move, bars.add_task(printable(label), total=1)) for label in labels]

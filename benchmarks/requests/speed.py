"""The CPU time of `floodline analyze` on access logs in the combined format, against GoAccess's on the same file.

python -m benchmarks.requests.speed FILE...

The files are plain text. Each program is run three times, start-up included, and its best run counts.
"""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.processes import FLOODLINE
from floodline_training.lab.namespaces import require_programs


def cpu_of(command: Sequence[str | Path]) -> float:
    def children() -> float:
        times = os.times()
        return times.children_user + times.children_system

    before = children()
    subprocess.run(command, check=True, capture_output=True)
    return children() - before


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(files: tuple[Path, ...]) -> None:
    require_programs("goaccess")
    for path in files:
        with tempfile.TemporaryDirectory() as folder:
            peer_command = [
                "goaccess",
                str(path),
                "--log-format=COMBINED",
                "--no-progress",
                "-o",
                f"{folder}/report.json",
            ]
            runs = [(cpu_of([FLOODLINE, "analyze", "--json", "--logs", path]), cpu_of(peer_command)) for _ in range(3)]
        own, peer = map(min, zip(*runs, strict=True))
        print(f"{path.name}: {own:.2f} s against GoAccess's {peer:.2f} s, {own / peer:.2f} of it")


if __name__ == "__main__":
    main()

"""`make bench`: Floodline beside its peers and its first release. It needs root and an otherwise idle machine.

All traffic runs between network namespaces that have no route out, and stops by itself.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.results import Results
from floodline_common.commands import say
from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import require_programs

# Each module has `measure`, its table's ROWS, the PEER's name and the PROGRAMS that it needs. A slow one sets ONCE.
PARTS = {
    "floods": "agent.floods",
    "counting": "agent.counting",
    "routes": "agent.routes",
    "flows": "flows.speed",
    "files": "agent.files",
    "posts": "posts",
    "logs": "logs.speed",
    "quiet": "agent.quiet",
    "footprint": "agent.footprint",
    "collector": "fleet.collector",
}


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1, 99), default=3, show_default=True, help="Of each comparison.")
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True)
def main(runs: int, only: tuple[str, ...]) -> None:
    all_met = True
    parts = [importlib.import_module(f"benchmarks.{PARTS[name]}") for name in only or PARTS]
    try:
        require_programs(*(program for part in parts for program in part.PROGRAMS))
        for part in parts:
            results = Results()
            with tempfile.TemporaryDirectory() as scratch:
                for run in range(1 if getattr(part, "ONCE", False) else runs):
                    say(f"{part.__name__}, run {run + 1}")
                    part.measure(results, Path(scratch))
            all_met &= results.print_table(part.ROWS, part.PEER)
    except FloodlineError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(not all_met)


if __name__ == "__main__":
    main()

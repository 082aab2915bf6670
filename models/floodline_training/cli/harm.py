"""`floodline-train harm`."""

from fnmatch import fnmatch
from pathlib import Path

import click

from floodline_common.commands import say
from floodline_common.errors import FloodlineError
from floodline_training.cli.options import NEW_FOLDER


@click.command()
@click.option("--out", type=NEW_FOLDER, default="harm-runs", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="Chooses rates, sizes and sources.")
@click.option("--only", "patterns", multiple=True, metavar="RUN", help="Such as 'dns-*-router'. May be repeated.")
@click.option("--at-once", type=click.IntRange(1, 64), default=6, show_default=True, help="Recordings side by side.")
def harm(out: Path, seed: int, patterns: tuple[str, ...], at_once: int) -> None:
    """Record the runs of the harm matrix that --out lacks, replay them all, and print the tables as Markdown.

    Recording needs root. The lab takes no target address, and its hosts have no link to anything but each other.
    """
    from floodline_training.lab.harm.agreement import each_run, replay, summary
    from floodline_training.lab.harm.matrix import CELLS, record
    from floodline_training.lab.recorded.recordings import load_recordings

    cells = {cell.name: cell for cell in CELLS if any(fnmatch(cell.name, pattern) for pattern in patterns or ["*"])}
    if not cells:
        raise FloodlineError(f"no run is called {patterns[0]}; there are {', '.join(cell.name for cell in CELLS)}")
    kept = {run.label.scenario: run.label.seed for run in load_recordings(out)}
    if others := set(kept.values()) - {seed}:
        raise FloodlineError(f"{out} holds runs of seed {min(others)}: give that --seed, or another --out")
    if missing := [cell for name, cell in cells.items() if name not in kept]:
        for done, run in enumerate(record(missing, out, seed, at_once), 1):
            say(f"[{done}/{len(missing)}] {run.folder.name}")
    runs = list(replay(run for run in load_recordings(out) if run.label.scenario in cells))
    click.echo(f"{each_run(runs)}\n\n{summary(runs)}")

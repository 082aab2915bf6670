"""`make bench`: the agent beside FastNetMon and tcpdump. It needs root and an otherwise idle machine.

All traffic runs between network namespaces that have no route out, and stops by itself.
"""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.agent import files, floods, footprint, routes
from benchmarks.agent.results import Results
from floodline_common.commands import say
from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import require_programs

PARTS = {
    "floods": (floods.measure, floods.ROWS, "FastNetMon", ("fastnetmon", "iperf3")),
    "routes": (routes.measure, routes.ROWS, "FastNetMon", ("fastnetmon", "gobgpd", "bird")),
    "files": (files.measure, files.ROWS, "tcpdump", ("tcpdump", "editcap", "time")),
    "footprint": (footprint.measure, footprint.ROWS, "", ("hping3",)),
}


@click.command(help=__doc__)
@click.option(
    "--runs", type=click.IntRange(1, 99), default=3, show_default=True, help="Of each comparison with a peer."
)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True)
def main(runs: int, only: tuple[str, ...]) -> None:
    results, all_met = Results(), True
    parts = [PARTS[name] for name in only or PARTS]
    try:
        require_programs(*(program for *_, programs in parts for program in programs))
        for measure, rows, peer, _ in parts:
            with tempfile.TemporaryDirectory() as scratch:
                for run in range(runs if peer else 1):
                    say(f"{measure.__module__}, run {run + 1}")
                    measure(results, Path(scratch))
            all_met &= results.print_table(rows, peer)
    except FloodlineError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(not all_met)


if __name__ == "__main__":
    main()

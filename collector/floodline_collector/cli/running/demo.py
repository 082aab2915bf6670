"""`floodline demo`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from floodline_collector.demo.play import run_demo
from floodline_common.commands import json_option


@click.command()
@click.option("--stay/--exit", default=None, help="Keep serving the page afterwards.  [default: stay on a terminal]")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The page's port.  [default: a free one]")
@click.option("--db", metavar="PATH", help="Keep the simulated hour in this new store, to try other commands on.")
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="Varies the simulated input.")
@json_option
def demo(stay: bool | None, port: int, db: str | None, seed: int, as_json: bool) -> None:
    """Start a real collector and two real agents, and play a simulated hour through them.

    The hour holds an honest download, a promotion, a flood that is absorbed, an HTTP flood, and a flood that hurts.
    """
    stay = sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay
    with TemporaryDirectory(prefix="floodline-demo-") as folder:
        run_demo(Path(folder), db, seed=seed, port=port, stay=stay, as_json=as_json)

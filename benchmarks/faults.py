"""Seeded faults that overlap, on two real collectors: one on SQLite and one on PostgreSQL. Needs root."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from benchmarks.rig import PostgresServer, Site, Soak, breaches_of
from floodline_common.commands import print_json


def _soak(folder: Path, postgres: Any, seed: int, faults: int) -> dict[str, Any]:
    began = time.monotonic()
    with Site(folder, postgres) as site:
        outcome = (soak := Soak(site.open(), seed, faults)).run()
        return {**soak.figures(outcome), "seconds": round(time.monotonic() - began), "breaches": breaches_of(outcome)}


@click.command(help=__doc__)
@click.option("--faults", type=click.IntRange(0, 10_000), default=1000, show_default=True, help="Half on each store.")
@click.option("--seed", default=1, show_default=True)
def main(faults: int, seed: int) -> None:
    folder, half = Path(tempfile.mkdtemp(prefix="floodline-faults-")), (faults + 1) // 2
    with PostgresServer() as postgres, ThreadPoolExecutor() as threads:
        stores = {"sqlite": None, "postgresql": postgres}
        runs = {name: threads.submit(_soak, folder / name, server, seed, half) for name, server in stores.items()}
        results = {name: run.result() for name, run in runs.items()}
    print_json({**results, "logs": str(folder)})
    sys.exit(any(one["breaches"] or one["crashes"] or one["tracebacks"] for one in results.values()))


if __name__ == "__main__":
    main()

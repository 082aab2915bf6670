"""python -m benchmarks.fleet: a real `floodline serve` on one core, and simulated agents on loopback."""

import asyncio
import tempfile
from pathlib import Path

import click

from benchmarks.fleet.disk import bytes_per_agent_day
from benchmarks.fleet.load import at_work
from benchmarks.fleet.site import running_site
from benchmarks.released import each_version
from floodline_common.commands import print_json
from floodline_common.errors import FloodlineError


@click.command(help=__doc__)
@click.option("--agents", default=10_000, show_default=True, type=click.IntRange(1, 60_000))
@click.option("--attacked", default=100, show_default=True, type=click.IntRange(1), help="Each reports every second.")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(1, 3600))
@click.option("--db", metavar="URL", help="An empty PostgreSQL database.  [default: a new SQLite file]")
@click.option("--released", is_flag=True, help="Run the first release, with the reports of its agents.")
@click.option("--disk", is_flag=True, help="Measure a quiet agent's disk use, and nothing else.")
def main(agents: int, attacked: int, seconds: int, db: str | None, released: bool, disk: bool) -> None:
    if disk:
        with tempfile.TemporaryDirectory() as folder:
            print_json({f"bytes_per_agent_day_with_{n}": round(bytes_per_agent_day(Path(folder), n)) for n in (1, 20)})
        return

    async def measure() -> dict[str, float]:
        async with running_site(agents, db=db) as site:
            return await at_work(site, attacked, seconds, as_released=released)

    for is_released, _ in enumerate(each_version()):
        if is_released == released:
            try:
                return print_json({name: round(value, 3) for name, value in asyncio.run(measure()).items()})
            except FloodlineError as error:
                raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()

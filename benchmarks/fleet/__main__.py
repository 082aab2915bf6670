"""python -m benchmarks.fleet: a real `floodline serve` on one core, and simulated agents on loopback."""

import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
import numpy as np

from benchmarks.fleet import load
from benchmarks.fleet.agents import Agent, enrol_agents
from benchmarks.fleet.disk import bytes_per_agent_day
from benchmarks.processes import cpu_seconds, megabytes
from floodline_collector.fleet.authority import Authority
from floodline_collector.store import Store, open_store
from floodline_common.commands import print_json, say
from floodline_proto.reports import QUIET_PERIOD

_BACKLOG_AGENTS = 50
_BACKLOG_SECONDS = 8
_DRAIN_SECONDS = 30


@click.command()
@click.option("--agents", default=5000, show_default=True, type=click.IntRange(1, 60_000))
@click.option("--attacked", default=100, show_default=True, type=click.IntRange(1), help="Each reports every second.")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(1, 3600))
@click.option("--db", metavar="URL", help="An empty PostgreSQL database.  [default: a new SQLite file]")
@click.option("--disk", is_flag=True, help="Measure a quiet agent's disk use, and nothing else.")
def main(agents: int, attacked: int, seconds: int, db: str | None, disk: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if disk:
            print_json({f"bytes_per_agent_day_with_{n}": round(bytes_per_agent_day(folder, n)) for n in (1, 20)})
            return
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        if agents + 200 > most_files:
            raise click.ClickException(f"{agents} agents need more open files than `ulimit -Hn` allows")
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        location = db or str(folder / "floodline.db")
        with closing(open_store(location)) as store:
            if store.agents.all():
                raise click.ClickException(f"{store.database.name} is in use: give an empty database")
            fleet = enrol_agents(store, Authority.open(folder), agents)
            with _collector(folder, location) as (address, pid):
                print_json(asyncio.run(_measure(store, fleet, attacked, seconds, address, pid)))


@contextmanager
def _collector(folder: Path, db: str) -> Iterator[tuple[str, int]]:
    """The collector gets the last core to itself, where there is more than one."""
    config, cores = folder / "collector.toml", sorted(os.sched_getaffinity(0))
    config.write_text(
        f"state_dir = {json.dumps(str(folder))}\ndb = {json.dumps(db)}\n"
        'fleet.listen = "127.0.0.1:0"\nweb.listen = "127.0.0.1:0"\n'
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(120)
        os.sched_setaffinity(0, cores[-1:])
        process = subprocess.Popen(
            [Path(sys.executable).with_name("floodline"), "serve", "--config", config],
            env={**os.environ, "NOTIFY_SOCKET": str(folder / "notify")},
        )
        os.sched_setaffinity(0, cores[:-1] or cores)
        try:
            systemd.recv(100)
            with closing(open_store(db)) as store:
                address = store.agents.collectors()[0].addresses[0]
            yield address, process.pid
        finally:
            process.kill()
            process.wait()


async def _measure(
    store: Store, fleet: list[Agent], attacked: int, seconds: int, address: str, pid: int
) -> dict[str, float]:
    say(f"Connecting {len(fleet):,} agents")
    began, cpu, memory = time.time(), cpu_seconds(pid), megabytes(pid, peak=True)
    await load.connect(fleet, address)
    figures = {"seconds_to_connect": time.time() - began, "cpu_seconds_to_connect": cpu_seconds(pid) - cpu}

    say(f"Connected in {figures['seconds_to_connect']:.0f} s. Reporting for {seconds} s")
    stopwatch, began, cpu = load.Stopwatch(store), time.time() + 1, cpu_seconds(pid)
    timing, victims, others = asyncio.create_task(stopwatch.run()), fleet[:attacked], fleet[attacked:]
    await asyncio.gather(
        *(load.be_attacked(a, began + n / len(victims), began + seconds, stopwatch) for n, a in enumerate(victims)),
        *(load.stay_quiet(a, began + QUIET_PERIOD * n / len(others), began + seconds) for n, a in enumerate(others)),
    )
    figures["collector_share_of_a_core"] = (cpu_seconds(pid) - cpu) / (time.time() - began)
    while stopwatch.unfinished and time.time() < began + seconds + _DRAIN_SECONDS:
        await asyncio.sleep(0.1)
    timing.cancel()
    if stopwatch.unfinished:
        raise click.ClickException(f"{stopwatch.unfinished} attack reports never reached the timeline")
    figures |= {
        "agents_connected": sum(agent.connected for agent in store.agents.all()),
        "incidents": len(store.incidents.open_ones()),
        "reports_timed": len(stopwatch.latencies),
        **{f"report_to_timeline_p{rank}": float(np.percentile(stopwatch.latencies, rank)) for rank in (50, 99, 100)},
        "collector_megabytes_with_no_agent": memory,
        "collector_peak_megabytes": megabytes(pid, peak=True),
    }

    say("Sending backlogs")
    began, cpu = time.time(), cpu_seconds(pid)
    rows = sum(await asyncio.gather(*(load.empty_spool(a, began + _BACKLOG_SECONDS) for a in fleet[-_BACKLOG_AGENTS:])))
    figures["backlog_rows_per_second"] = rows / (time.time() - began)
    figures["backlog_rows_per_cpu_second"] = rows / (cpu_seconds(pid) - cpu)
    await asyncio.gather(*(agent.channel.close() for agent in fleet))
    return {name: round(value, 3) for name, value in figures.items()}


if __name__ == "__main__":
    main()

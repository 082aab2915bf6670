"""How long one agent's page takes through a real collector while another agent names ever more targets."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import click

from benchmarks.fleet.agents import Agent, enrol_agents
from benchmarks.fleet.reports import name_of
from benchmarks.processes import cpu_seconds
from benchmarks.rig import Collector, Timed, alerted, make_report, receiver
from floodline_collector.fleet.authority import Authority
from floodline_collector.store import Store
from floodline_common.commands import print_json
from floodline_proto.reports import MAX_TARGETS, MOST_SUSPECTS

_CONFIG = """
[[alerts.destination]]
name = "pager"
webhook = "{url}"
[bans]
hook = "/bin/true"
armed = true
networks = ["198.18.0.0/15"]
min_packets_per_second = 100
"""
_NOISY_INCIDENTS = f"""SELECT count(*) FROM incidents WHERE finding LIKE '%"{name_of(0)}"%'"""
_PAGE_PERIOD = 1.7
_LAST_WAIT = 60


def _targets(first: str, numbers: range) -> list[str]:
    return [str(IPv4Address(first) + number) for number in numbers]


async def _report(agent: Agent, targets: Sequence[str], due: float) -> None:
    await asyncio.sleep(due - time.time())
    for first in range(0, len(targets), MAX_TARGETS):
        report = make_report(1, due, targets[first : first + MAX_TARGETS], None)
        report.ClearField("conditions")
        await agent.send([report])


async def _play(agents: Sequence[Agent], address: str, waves: list[list[str]], began: float) -> dict[str, float]:
    """Returns when each of the quiet agent's floods was due."""
    noisy, quiet = agents
    floods = _targets("198.19.0.1", range(int(len(waves) / _PAGE_PERIOD)))
    due = {target: began + 0.5 + place * _PAGE_PERIOD for place, target in enumerate(floods)}

    async def make_noise() -> None:
        for second, targets in enumerate(waves):
            await _report(noisy, targets, began + second)

    async def page() -> None:
        for target, when in due.items():
            await _report(quiet, [target], when)

    await asyncio.gather(*(agent.connect(address) for agent in agents))
    await asyncio.gather(make_noise(), page())
    return due


def _wait_for_incidents(store: Store, waves: list[list[str]], began: float) -> float | None:
    """From the start until each of the noisy agent's targets has an incident."""
    wanted = len({target for wave in waves for target in wave})
    while (waited := time.time() - began) < len(waves) + _LAST_WAIT:
        if store.incidents.newest_id() >= wanted and store.database.query(_NOISY_INCIDENTS)[0][0] >= wanted:
            return round(waited, 1)
        time.sleep(0.25)
    return None


def _measure(waves: list[list[str]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, receiver() as pager, ThreadPoolExecutor() as threads:
        pager.documents = Timed()
        with Collector(Path(scratch), _CONFIG.format(url=pager.url)) as collector, collector.store() as store:
            agents = enrol_agents(store, Authority.open(collector.state_dir), 2)
            began, cpu_before = time.time() + 1, cpu_seconds(collector.process.pid)
            recorded = threads.submit(_wait_for_incidents, store, waves, began)
            due = asyncio.run(_play(agents, collector.address, waves, began))
            share = (cpu_seconds(collector.process.pid) - cpu_before) / (time.time() - began)
            all_recorded = recorded.result()
            victims = {target for wave in waves for target in wave}
            deadline = time.monotonic() + _LAST_WAIT
            while {*due, *victims} - (told := alerted(pager.documents)).keys() and time.monotonic() < deadline:
                time.sleep(1)
    delays = [told[target]["received"] - when for target, when in due.items() if target in told]
    first_named = {target: began + second for second, wave in reversed(list(enumerate(waves))) for target in wave}
    waits = [told[target]["received"] - first_named[target] for target in victims & told.keys()]
    return {
        "quiet_agent": {
            "floods": len(due),
            "paged": len(delays),
            "median_seconds": round(statistics.median(delays or [0]), 2),
            "most_seconds": round(max(delays, default=0), 2),
        },
        "noisy_agent": {
            "victims": len(victims),
            "seconds_until_all_were_incidents": all_recorded,
            "paged": len(waits),
            "most_seconds": round(max(waits, default=0), 1),
        },
        "share_of_a_core": round(share, 2),
    }


@click.command(help=__doc__)
@click.option("--new", default=100, show_default=True, type=click.IntRange(0, 250), help="New targets a second.")
@click.option("--lasting", default=1, show_default=True, type=click.IntRange(1), help="Seconds that each is named.")
@click.option("--victims", default=0, type=click.IntRange(0, MOST_SUSPECTS), help="Named throughout, all at once.")
@click.option("--seconds", default=60, show_default=True, type=click.IntRange(2, 240))
def main(new: int, lasting: int, victims: int, seconds: int) -> None:
    steady = _targets("198.19.128.1", range(victims))
    passing = (range(max(0, second + 1 - lasting) * new, (second + 1) * new) for second in range(seconds))
    print_json(_measure([(_targets("198.18.0.1", numbers) + steady)[-MOST_SUSPECTS:] for numbers in passing]))


if __name__ == "__main__":
    main()

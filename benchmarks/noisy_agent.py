"""How long one agent's page takes through a real collector while another agent names ever more targets."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import click

from benchmarks.agent.processes import cpu_seconds, within
from benchmarks.fleet.agents import Agent, enrol_agents
from benchmarks.rig import Collector, Timed, alerted, make_report, receiver
from floodline_collector.fleet.authority import Authority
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


def _measure(waves: list[list[str]]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, receiver() as pager:
        pager.documents = Timed()
        with Collector(Path(scratch), _CONFIG.format(url=pager.url)) as collector, collector.store() as store:
            agents = enrol_agents(store, Authority.open(collector.state_dir), 2)
            began, cpu_before = time.time() + 1, cpu_seconds(collector.process.pid)
            due = asyncio.run(_play(agents, collector.address, waves, began))
            share = (cpu_seconds(collector.process.pid) - cpu_before) / (time.time() - began)
            incidents, victims = store.incidents.newest_id(), {target for wave in waves for target in wave}
            within(_LAST_WAIT, lambda: time.sleep(1) or {*due, *victims} <= alerted(pager.documents).keys())
            told = alerted(pager.documents)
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
            "incidents_when_it_stopped": incidents - len(due),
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

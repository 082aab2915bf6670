"""What many incidents cost, and how soon one is acted on."""

import asyncio
import json
import signal
import statistics
import time
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks.fleet.reports import attack_report, wide_attack_report
from benchmarks.fleet.site import Site, running_site, until
from benchmarks.processes import FLOODLINE, run

_VICTIMS_OF_A_ROUTER = 500
_BANS = 15
# Every other address belongs to each.
_SERVICES = ("198.18.0.0/16", "198.19.0.0/16")
TWO_SERVICES = "".join(f'[[service]]\nname = "s{n}"\nnetworks = ["{one}"]\n' for n, one in enumerate(_SERVICES))


def _victim(number: int) -> str:
    return str(IPv4Address(_SERVICES[number % 2].partition("/")[0]) + number // 2)


def routers_for(victims: int) -> int:
    return victims // _VICTIMS_OF_A_ROUTER


async def fuse_live(site: Site) -> tuple[float, float]:
    """Each agent reports its victims at once. The seconds until all are incidents, and the most CPU that one used."""
    began, cpu, size = time.time(), site.cpu_seconds(), _VICTIMS_OF_A_ROUTER
    reports = [
        wide_attack_report(map(_victim, range(n * size, (n + 1) * size)), began) for n in range(len(site.agents))
    ]
    began = time.time()
    await asyncio.gather(*(agent.send([report]) for agent, report in zip(site.agents, reports, strict=True)))
    await until(lambda: site.database.query("SELECT max(id) FROM incidents")[0][0] == len(reports) * size)
    seconds = time.time() - began
    await until(lambda: not site.count("stale_spans"))
    if site.count("incidents WHERE is_open = 1") != len(reports) * size:
        raise RuntimeError("not every victim has one open incident")
    return seconds, max(after - before for before, after in zip(cpu, site.cpu_seconds(), strict=True))


def fuse_in_analysis(folder: Path, victims: int) -> float:
    """CPU seconds of `analyze` on stored flows, each a flood on a network of its own, 500 every ten seconds."""
    flows, output = folder / "flows.csv", folder / "incidents.json"
    with flows.open("w") as file:
        file.write("ts,te,sa,da,sp,dp,pr,flg,ipkt,ibyt\n")
        for number in range(victims):
            start = 1_767_225_600 + number // _VICTIMS_OF_A_ROUTER * 10
            times = ",".join(time.strftime("%F %T", time.gmtime(start + end)) for end in (0, 4))
            victim = IPv4Address("10.0.0.1") + number * 40_503 % 2**16 * 256
            file.write(f"{times},198.51.100.1,{victim},123,4000,UDP,......,500000,234000000\n")
    cost = run(output, FLOODLINE, "analyze", "--json", flows)
    if (found := len(json.loads(output.read_text())["incidents"])) != victims:
        raise RuntimeError(f"analyze found {found} incidents for {victims} victims")
    return cost.cpu_seconds


async def time_to_ban(folder: Path, db: str | None = None, collectors: int = 1) -> float:
    """The median, from sending a target's first report until the hook has started."""
    hook, stamps = folder / "hook", folder / "stamps"
    delays: list[float] = []
    hook.write_text(f"#!/bin/sh\n[ $4 = ban ] && date +%s.%N >> '{stamps}'\n")
    hook.chmod(0o700)
    stamps.write_text("")
    config = (
        f'[bans]\nhook = "{hook}"\narmed = true\nnetworks = ["198.18.0.0/15"]\n'
        "min_packets_per_second = 1000\nmax_bans = 99\n"
    )
    async with running_site(_BANS, config, db, collectors) as site:
        for agent in site.agents:
            await asyncio.sleep(0.17)
            sent = time.time()
            await agent.send([attack_report(agent.number, sent, sent - 1, with_capture=True)])
            await until(lambda: len(stamps.read_text().split()) > len(delays))
            delays.append(float(stamps.read_text().split()[-1]) - sent)
    return statistics.median(delays)


async def time_to_take_over(site: Site, how: signal.Signals) -> float:
    """From the end of the second of two collectors until the first has fused floods on both services."""
    before, ended = site.count("incidents"), time.time()
    site.collectors[1].process.send_signal(how)
    await site.agents[0].send([wide_attack_report(("198.18.255.1", "198.19.255.1"), ended)])
    await until(lambda: site.count("incidents") == before + 2)
    return time.time() - ended

"""Mitigation through real GoBGP and ExaBGP, each peered with BIRD, in network namespaces. Needs root.

`timing` floods a fresh site over IPv4 and IPv6. `soak` kills the collector, the speaker or the router at random.
"""

import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click

from benchmarks.processes import within
from benchmarks.results import NEVER, Results, Row
from benchmarks.rig import SPEAKERS, MitigatingSite
from floodline_common.commands import print_json
from floodline_training.lab.namespaces import SERVER

FLOODS = {"syn": "rule for SYNs", "ntp": "rule for NTP replies", "ordinary syn": "blackhole"}
PATIENCE = 60
ADMINS_ROUTE = "203.0.113.99/32"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--runs", type=click.IntRange(1, 99), default=3, show_default=True)
def timing(runs: int) -> None:
    results = Results()
    for _, speaker, kind in itertools.product(range(runs), SPEAKERS, FLOODS):
        with tempfile.TemporaryDirectory() as folder, MitigatingSite(Path(folder), speaker, 'duration = "3s"') as site:
            for version in SERVER:
                _time_one(results, site, speaker, kind, version)
    rows = []
    for speaker in SPEAKERS:
        rows += [
            Row(f"{speaker}: first packet to {what}", "s", f"{speaker} {what}", limit=0.5) for what in FLOODS.values()
        ]
        rows.append(Row(f"{speaker}: from its end until the router has lost it", "s", f"{speaker} late", limit=1))
    rows.append(Row("share of a flood that gets past the router's rule", "%", "passed", limit=5))
    sys.exit(not results.print_table(rows, ""))


def _time_one(results: Results, site: Any, speaker: str, kind: str, version: int) -> None:
    time.sleep(1 + random.random())
    with site.flood(kind, version) as first_packet:
        results.add(f"{speaker} {FLOODS[kind]}", (within(PATIENCE, site.router.first_heard) or NEVER) - first_packet)
        if FLOODS[kind] != "blackhole":
            results.add("passed", 100 * (1 - site.share_dropped(version)))
    lost = time.time() if within(PATIENCE, lambda: not site.router.routes()) else NEVER
    results.add(f"{speaker} late", lost - max(ban.until for ban in site.store.bans.since(0) if not ban.withheld))


@main.command()
@click.option("--kills", type=click.IntRange(1, 10_000), default=50, show_default=True, help="For each speaker.")
@click.option("--seed", default=1, show_default=True)
def soak(kills: int, seed: int) -> None:
    folder, rng = Path(tempfile.mkdtemp(prefix="floodline-mitigation-")), random.Random(seed)
    results = {speaker: _soak(folder / speaker, speaker, kills, rng) for speaker in SPEAKERS}
    print_json({**results, "logs": str(folder)})
    sys.exit(any(one["breaches"] for one in results.values()))


def _soak(folder: Path, speaker: str, kills: int, rng: random.Random) -> dict[str, Any]:
    killed, breaches = Counter[str](), []
    with MitigatingSite(folder, speaker, 'duration = "3s"') as site:
        router, restarts = site.router, {"speaker": site.speaker.restart, "router": site.router.restart}

        def ours() -> set[str]:
            return set(router.routes()) - {ADMINS_ROUTE}

        site.speaker.add_by_hand(ADMINS_ROUTE)
        for number in range(kills):
            victim = rng.choice(["collector"] * 4 + list(restarts))
            restart = restarts.get(victim, site.restart_collector)
            # Half of the kills fall around the announcement, and half around the withdrawal.
            is_early = rng.random() < 0.5
            with site.flood(rng.choice(list(FLOODS)), rng.choice(list(SERVER))):
                if is_early:
                    time.sleep(rng.uniform(0, 0.6))
                    restart()
                if not within(PATIENCE, ours):
                    breaches.append(f"kill {number}, of the {victim}: the router did not get the route")
            if not is_early:
                end = max((ban.until for ban in site.store.bans.live()), default=0)
                time.sleep(max(end - time.time() + rng.uniform(-0.3, 0.3), 0))
                restart()
            killed[victim] += 1
            router.wait_for_session()
            if victim == "speaker":
                site.speaker.add_by_hand(ADMINS_ROUTE)
            if not within(PATIENCE, lambda: not site.store.bans.live() and set(router.routes()) == {ADMINS_ROUTE}):
                breaches.append(f"kill {number}, of the {victim}: the router was left with {list(router.routes())}")
        placed = sum(ban.placed for ban in site.store.bans.since(0))
    breaches += ["the collector logged a traceback"] * ("Traceback" in site.collector.log.read_text())
    return {"killed": killed, "bans and rules placed": placed, "breaches": breaches}


if __name__ == "__main__":
    main()

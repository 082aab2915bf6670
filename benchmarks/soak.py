"""A real agent and collector, with every witness, under simulated floods that come and go: does anything grow?

It needs root.
"""

import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import groupby, islice
from pathlib import Path
from urllib.request import Request, urlopen

import click

from benchmarks.agent.monitors import Monitor, floodline
from benchmarks.agent.traffic import browse, flooding, write_syn_flood
from benchmarks.flows.traffic import PROTECTED, Mix, exports
from benchmarks.logs.samples import Hit, combined, hits
from benchmarks.processes import FLOODLINE, own_megabytes, status_field
from benchmarks.rig import receiver
from floodline_common.commands import say
from floodline_training.posts.catalogue import catalogue

CYCLE, FLOOD = 30, 8
RATES = (2_000, 5_000, 10_000)
FLOW_RATE, REQUEST_RATE, BOT_RATE = 500, 10, 300
# Cycles from one HTTP flood to the next.
BOTS_EVERY = 8
WEBHOOK_PORT, FLOW_PORT, API = 8099, 2055, "http://127.0.0.1:7470/api/v1"
# What the last third's median may exceed the middle third's by. The first third is the warm-up.
TOLERANCES = {"MB": 1.0, "threads": 0, "open files": 0}


def _reading(pid: int) -> dict[str, float]:
    open_files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    # Without the pages of program files: the kernel takes those back at will, which would hide growth.
    return {"MB": own_megabytes(pid), "threads": status_field(pid, "Threads"), "open files": open_files}


class Site:
    """What goes on around a monitor: visitors, flow exports, log lines, posts, and an admin who looks at the API."""

    def __init__(self, monitor: Monitor, folder: Path) -> None:
        self._monitor, self._folder, self._chance = monitor, folder, random.Random(0)
        self._hits, self._texts = hits("magazine-day-2"), [example.text for example in catalogue()]
        command = FLOODLINE, "access", "token", "soak", "--config", monitor.folder / "collector.toml"
        self._token = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        began = time.time()
        datagrams = exports("NetFlow v9", Mix(sampling=100, longest=30), FLOW_RATE, began, (0, 100_000), (0, 0))
        self._exports = groupby(datagrams, lambda datagram: int(datagram[0]))

    def pass_a_second(self, *, symptom: bool = False, bots: bool = False) -> None:
        now, chance = int(time.time()), self._chance
        requests = [hit._replace(time=now) for hit in islice(self._hits, REQUEST_RATE)]
        for _ in range(BOT_RATE * bots):
            request = f"GET /search?q={chance.random()} HTTP/1.1"
            requests.append(Hit(f"198.18.9.{chance.randrange(200)}", now, request, "200", "900", "-", "bot/1.0"))
        with (self._folder / "access.log").open("a") as access, (self._folder / "error.log").open("a") as errors:
            access.writelines(map(combined, requests))
            errors.write(f"nginx[{now}]: [alert] 1#0: 768 worker_connections are not enough\n" * symptom)
        with self._monitor.network.server.entered(), socket.socket(type=socket.SOCK_DGRAM) as channel:
            for second, datagrams in self._exports:
                for _, payload in datagrams:
                    channel.sendto(payload, ("127.0.0.1", FLOW_PORT))
                if second >= now - 1:
                    break
            post = {"id": str(chance.random()), "author": str(now % 500), "text": chance.choice(self._texts)}
            if now % 10 == 0:
                self._call("services/default/posts", json.dumps(post).encode())
                self._call("incidents")
        browse(self._monitor.network, 1)

    def _call(self, path: str, body: bytes | None = None) -> None:
        with urlopen(Request(f"{API}/{path}", body, {"Authorization": f"Bearer {self._token}"})) as answer:
            answer.read()


def _configs(folder: Path) -> tuple[str, str]:
    """The agent's and the collector's."""
    logs = [folder / "error.log", folder / "access.log"]
    for log in logs:
        log.touch()
    return (
        f"[logs]\nfiles = {json.dumps(list(map(str, logs)))}\n"
        f'[flows]\nlisten = [{FLOW_PORT}]\nexporters = "127.0.0.1"\n'
        f'[[probe]]\nurl = "tcp://127.0.0.1:{WEBHOOK_PORT}"\n',
        f'[[alerts.destination]]\nname = "soak"\nwebhook = "http://127.0.0.1:{WEBHOOK_PORT}"\nmin_level = "low"\n',
    )


@click.command(help=__doc__)
@click.option("--minutes", type=click.IntRange(2, 1440), default=30, show_default=True)
def main(minutes: int) -> None:
    readings: dict[str, list[dict[str, float]]] = {"agent": [], "collector": []}
    cycles = minutes * 60 // CYCLE
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        agent, collector = _configs(folder := Path(scratch))
        protected = ["10.0.0.0/8", str(PROTECTED)]
        monitor = stack.enter_context(
            floodline(agent, protected, seconds=minutes * 90 + 300, collector_config=collector)
        )
        monitor.network.server.own("10.0.0.0/8")
        with monitor.network.server.entered():
            webhook = stack.enter_context(receiver(WEBHOOK_PORT))
        site = Site(monitor, folder)
        for cycle in range(cycles):
            began, target = time.monotonic(), f"10.{cycle % 256}.{cycle // 256}.1"
            capture = write_syn_flood(folder / "flood.pcap", targets=[target])
            with flooding(monitor.network, capture, RATES[cycle % len(RATES)], FLOOD):
                for _ in range(FLOOD):
                    site.pass_a_second(symptom=True, bots=cycle % BOTS_EVERY == 3)
            while time.monotonic() < began + CYCLE:
                site.pass_a_second()
            readings["agent"].append(_reading(monitor.pid))
            readings["collector"].append(_reading(monitor.collector_pid))
            say(f"cycle {cycle + 1} of {cycles}: { {name: found[-1] for name, found in readings.items()} }")
        with monitor.store() as store:
            findings = [one.finding for one in store.incidents.between(0, time.time())]
    attacks = len({one.target for one in findings if one.kind == "attack" and one.target.startswith("10.")})
    others = Counter(f"{one.kind} on {one.target}" for one in findings if not one.target.startswith("10."))

    print(f"{attacks} of {cycles} SYN floods found; other incidents: {dict(others)}; {len(webhook.documents)} alerts\n")
    print("| | first third | middle third | last third | |\n| --- | --- | --- | --- | --- |")
    has_http_flood = any(one.kind == "attack" and "http-flood" in one.vectors for one in findings)
    flat = attacks == cycles and has_http_flood
    for name, found in readings.items():
        for unit, tolerance in TOLERANCES.items():
            thirds = [
                statistics.median(reading[unit] for reading in found[cycles * part // 3 : cycles * (part + 1) // 3])
                for part in range(3)
            ]
            grew = thirds[2] - thirds[1] > tolerance
            flat &= not grew
            print(
                f"| {name}, {unit} | {' | '.join(f'{third:.4g}' for third in thirds)} | {'GREW' if grew else 'flat'} |"
            )
    sys.exit(not flat)


if __name__ == "__main__":
    main()

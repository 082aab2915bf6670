"""Runs the demo: a collector in this process, and two agents in their own."""

import asyncio
import json
import random
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

import numpy as np

from floodline_collector.demo import script, texts, traffic
from floodline_collector.demo.probes import SimulatedProbes
from floodline_collector.fleet.enrolment import invite
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.incidents.describe import headline, incident_summary
from floodline_collector.model.post import Post
from floodline_collector.model.service import Service
from floodline_collector.runtime.collector import Collector, run_until_stopped
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.terminal.overview import overview
from floodline_collector.terminal.style import console
from floodline_collector.web.exports.incident_page import SIMULATED
from floodline_collector.web.server import sign_in_link
from floodline_collector.web.settings import WebSettings
from floodline_common.commands import print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.settings import checked
from floodline_common.times import HOUR, format_time

SPEED = 200
_STRIDE = 30
_STEP = 0.25
_SETTLING_LIMIT = 60


def run_demo(folder: Path, db: str | None, *, seed: int, port: int, stay: bool, as_json: bool) -> None:
    service = {"name": script.SERVICE, "networks": [script.NETWORK], "agents": ["*"], "keywords": ["shop"]}
    settings = CollectorSettings(
        state_dir=folder,
        db=db,
        service=(checked(Service, service, "the demo"),),
        fleet=FleetSettings(listen="127.0.0.1:0"),
        web=WebSettings(listen=f"127.0.0.1:{port}"),
    )
    with closing(open_store(settings.database)) as store:
        if store.timeline.services() or store.agents.all():
            raise FloodlineError(f"{store.database.name} is in use, and simulated data must not get into it")
        asyncio.run(_Demo(store, settings, seed).run(stay, as_json))


class _Demo:
    def __init__(self, store: Store, settings: CollectorSettings, seed: int) -> None:
        self._store, self._settings, self._seed = store, settings, seed
        self._collector = Collector(store, settings, SIMULATED)
        self._start = int(time.time()) - HOUR
        self._told: dict[int, object] = {}

    async def run(self, stay: bool, as_json: bool) -> None:
        say(f"SIMULATED: an hour at a made-up shop, played up to {SPEED} times as fast. No packet leaves this machine.")
        folder, chance = self._settings.state_dir, random.Random(self._seed)
        traffic.write_capture(folder / "edge1.pcap", self._start, np.random.default_rng(self._seed))
        texts.write_log(folder / "web1.log", self._start, chance)
        posts = texts.make_posts(self._start, chance)
        await self._add_posts(posts, -float("inf"), 0)
        async with self._collector.running() as url, AsyncExitStack() as stack:
            link = sign_in_link(self._store, url, then="/timeline?last=70m")
            say(f"Watch it at {link}")
            agents = [
                await stack.enter_async_context(self._agent("edge1", "packets", folder / "edge1.pcap", script.NETWORK)),
                await stack.enter_async_context(self._agent("web1", "logs", folder / "web1.log", script.WEB_SERVER)),
            ]
            for agent in agents:
                await _hear(agent, "ready")
            say("A router (edge1) and a web server (web1) enrol, and stream over gRPC with mutual TLS.")
            await self._play(agents, posts)
            await self._settle()
            self._show(as_json)
            if stay:
                say(f"The page stays up until Ctrl-C: {link}")
                await run_until_stopped(self._collector, lambda: self._settings)

    @asynccontextmanager
    async def _agent(self, name: str, kind: str, path: Path, address: str) -> AsyncIterator[asyncio.subprocess.Process]:
        folder = self._settings.state_dir
        part = {
            "token": invite(self._store, folder, name, self._collector.fleet.addresses, time.time()),
            "state_dir": str(folder / name),
            "kind": kind,
            "path": str(path),
            "addresses": [address],
            "sampling": script.SAMPLING,
        }
        pipe = asyncio.subprocess.PIPE
        # A session of its own, so that Ctrl-C reaches the demo alone, which then ends its agents.
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            "floodline_agent.runtime.demo_agent",
            stdin=pipe,
            stdout=pipe,
            start_new_session=True,
        )
        try:
            assert process.stdin
            process.stdin.write(json.dumps(part).encode() + b"\n")
            yield process
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    async def _play(self, agents: list[asyncio.subprocess.Process], posts: list[Post]) -> None:
        """In step, so that on a slow machine no witness runs ahead of the others."""
        probes = SimulatedProbes(self._start, random.Random(self._seed))
        for played in range(_STRIDE, HOUR + 2 * _STRIDE, _STRIDE):
            began = time.monotonic()
            for scene in script.SCENES:
                if played - _STRIDE <= scene.start < played:
                    say(f"{self._clock(scene.start)}  simulated input: {scene.caption}")
            probed = list(probes.play(range(played - _STRIDE, min(played, HOUR))))
            await asyncio.to_thread(self._store.reports.add, probed)
            for agent in agents:
                assert agent.stdin
                agent.stdin.write(f"{self._start + played}\n".encode())
                await _hear(agent, "played")
            await self._add_posts(posts, played - _STRIDE, played)
            await asyncio.sleep(began + _STRIDE / SPEED - time.monotonic())
            self._tell_verdicts(min(played, HOUR))

    async def _add_posts(self, posts: list[Post], start: float, end: float) -> None:
        if due := [post for post in posts if start <= post.time - self._start < end]:
            await asyncio.to_thread(self._store.posts.add, script.SERVICE, due)

    async def _settle(self) -> None:
        """Wait until the collector has judged everything that it was given."""
        store, deadline = self._store, time.monotonic() + _SETTLING_LIMIT
        while store.posts.changes(script.SERVICE) or any(
            store.timeline.stale(urgent=u, limit=1) for u in (True, False)
        ):
            if time.monotonic() > deadline:
                raise FloodlineError(f"the collector had not caught up after {_SETTLING_LIMIT} s")
            await asyncio.sleep(_STEP)
        self._tell_verdicts(HOUR)

    def _tell_verdicts(self, played: float) -> None:
        for incident in self._store.incidents.between(self._start, self._start + 2 * HOUR):
            finding = incident.finding
            if self._told.get(incident.id) != (verdict := (finding.level, finding.witnesses)):
                self._told[incident.id] = verdict
                say(f"{self._clock(played)}  -> incident {incident.id}, {finding.level}: {headline(finding)}")

    def _show(self, as_json: bool) -> None:
        if as_json:
            found = self._store.incidents.between(0, time.time())
            print_json({"simulated": True, "incidents": [incident_summary(one, time.time()) for one in found]})
        else:
            out = console()
            out.print("\nThe simulated hour:\n")
            out.print(overview(self._store, [script.SERVICE], self._start, self._start + HOUR, out.width))

    def _clock(self, played: float) -> str:
        return format_time(int(self._start + played))[11:16]


async def _hear(agent: asyncio.subprocess.Process, word: str) -> None:
    assert agent.stdout
    if (answer := (await agent.stdout.readline()).decode().strip()) != word:
        raise FloodlineError(f"one of the demo's agents stopped: {answer or 'its message is above'}")

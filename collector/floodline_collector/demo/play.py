"""Runs the demo: a collector in this process, and two agents in their own."""

import asyncio
import json
import logging
import random
import shutil
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from floodline_collector.demo import script, texts, traffic, visits
from floodline_collector.demo.probes import SimulatedProbes
from floodline_collector.fleet.enrolment import invite
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.incidents.describe import headline, incident_summary
from floodline_collector.mitigation.describe import ban_summary
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.service import Service
from floodline_collector.runtime.collector import Collector, run_until_stopped
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.terminal.overview import overview
from floodline_collector.terminal.style import console
from floodline_collector.terminal.traffic import traffic_view
from floodline_collector.traffic.report import find_subject, traffic_report
from floodline_collector.web.exports.incident_page import SIMULATED
from floodline_collector.web.server import sign_in_link
from floodline_collector.web.settings import WebSettings
from floodline_common.commands import print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.settings import checked
from floodline_common.times import HOUR, format_time

SPEED = 200
_STRIDE = 30
_END = HOUR + _STRIDE
_STEP = 0.25
_SETTLING_LIMIT = 60
# So much of the present is played before the summary, for mitigation to see a flood that goes on.
_LIVE_SECONDS = 4


def run_demo(folder: Path, db: str | None, *, seed: int, port: int, stay: bool, as_json: bool) -> None:
    service = {"name": script.SERVICE, "networks": [script.NETWORK], "agents": ["*"], "keywords": ["shop"]}
    settings = CollectorSettings(
        state_dir=folder,
        db=db,
        service=(checked(Service, service, "the demo"),),
        fleet=FleetSettings(listen="127.0.0.1:0"),
        web=WebSettings(listen=f"127.0.0.1:{port}"),
    )
    # The demo tells of what it would do in its own words.
    logging.getLogger("floodline_collector.mitigation").setLevel(logging.ERROR)
    with closing(open_store(settings.database)) as store:
        if store.timeline.services() or store.agents.all():
            raise FloodlineError(f"{store.database.name} is in use, and simulated data must not get into it")
        asyncio.run(_Demo(store, settings, seed).run(stay, as_json))


class _Demo:
    def __init__(self, store: Store, settings: CollectorSettings, seed: int) -> None:
        self._store, self._settings, self._seed = store, settings, seed
        self._collector = Collector(store, settings, SIMULATED)
        self._start = int(time.time()) - script.PRESENT
        self._played = 0
        self._agents: list[asyncio.subprocess.Process] = []
        self._probes = SimulatedProbes(self._start, random.Random(seed))
        self._posts = texts.make_posts(self._start, random.Random(seed))
        self._told: dict[int, object] = {}
        self._bans_told = 0

    async def run(self, stay: bool, as_json: bool) -> None:
        say(f"SIMULATED: an hour at a made-up shop, played up to {SPEED} times as fast. No packet leaves this machine.")
        folder, chance = self._settings.state_dir, random.Random(self._seed)
        traffic.write_capture(folder / "edge1.pcap", self._start, np.random.default_rng(self._seed))
        texts.write_log(folder / "web1.log", self._start, chance)
        visits.write_access_log(folder / "access.log", self._start, chance)
        await self._add_posts(-float("inf"), 0)
        async with self._collector.running() as url, AsyncExitStack() as stack:
            link = sign_in_link(self._store, url, then="/timeline?last=1h")
            say(f"Watch it at {link}")
            self._agents = [
                await stack.enter_async_context(self._agent("edge1", "packets", ["edge1.pcap"], script.NETWORK)),
                await stack.enter_async_context(
                    self._agent("web1", "logs", ["web1.log", "access.log"], script.WEB_SERVER)
                ),
            ]
            for agent in self._agents:
                await _hear(agent, "ready")
            say("A router (edge1) and a web server (web1) enrol, and stream over gRPC with mutual TLS.")
            await self._catch_up()
            await self._play_until_heard_live()
            say(
                f"{self._clock(self._played)}  the play has reached the present; mitigation is set up, and left unarmed"
            )
            self._settings = replace(self._settings, bans=_unarmed())
            await self._collector.reconfigure(self._settings)
            await self._play_live(self._played + _LIVE_SECONDS)
            await self._settle()
            self._show(as_json)
            if stay:
                say(f"The rest of the hour plays as it happens. The page stays up until Ctrl-C: {link}")
                async with asyncio.TaskGroup() as tasks:
                    playing = tasks.create_task(self._play_live(_END))
                    await run_until_stopped(self._collector, lambda: self._settings)
                    playing.cancel()

    @asynccontextmanager
    async def _agent(
        self, name: str, kind: str, files: list[str], address: str
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        folder = self._settings.state_dir
        part = {
            "token": invite(self._store, folder, name, self._collector.fleet.addresses, time.time()),
            "state_dir": str(folder / name),
            "kind": kind,
            "paths": [str(folder / file) for file in files],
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

    async def _catch_up(self) -> None:
        while self._played < (present := self._present()) - 1:
            began = time.monotonic()
            await self._play_to(min(self._played + _STRIDE, present))
            await asyncio.sleep(began + _STRIDE / SPEED - time.monotonic())

    async def _play_live(self, until: int) -> None:
        while self._played < min(until, _END):
            await asyncio.sleep(self._start + self._played + 1 - time.time())
            await self._play_to(self._present())

    async def _play_until_heard_live(self) -> None:
        """Fusion lags behind the fast play, and mitigation would rightly call its evidence too old."""
        last = min(self._played + _SETTLING_LIMIT, script.FLOOD.end)
        while self._played < last:
            ends = [one.finding.end for one in self._store.incidents.open_ones() if one.finding.traffic]
            if max(ends, default=0) > time.time() - _LIVE_SECONDS:
                return
            await self._play_live(self._played + 1)

    def _present(self) -> int:
        return min(int(time.time()) - self._start, _END)

    async def _play_to(self, until: int) -> None:
        """In step, so that on a slow machine no witness runs ahead of the others."""
        for scene in script.SCENES:
            if self._played <= scene.start < until:
                say(f"{self._clock(scene.start)}  simulated input: {scene.caption}")
        for agent in self._agents:
            assert agent.stdin
            agent.stdin.write(f"{self._start + until}\n".encode())
        for agent in self._agents:
            await _hear(agent, "played")
        probed = list(self._probes.play(range(self._played, min(until, HOUR))))
        await asyncio.to_thread(self._store.reports.add, probed)
        await self._add_posts(self._played, until)
        self._played = until
        self._tell_verdicts()

    async def _add_posts(self, start: float, end: float) -> None:
        if due := [post for post in self._posts if start <= post.time - self._start < end]:
            await asyncio.to_thread(self._store.posts.add, script.SERVICE, due)

    async def _settle(self) -> None:
        """Wait until the collector has judged everything that it was given."""
        store, deadline = self._store, time.monotonic() + _SETTLING_LIMIT
        while (
            store.posts.changes(script.SERVICE)
            or store.traffic.waiting(1)
            or any(store.marks.waiting(urgent=urgent, limit=1) for urgent in (True, False))
        ):
            if time.monotonic() > deadline:
                raise FloodlineError(f"the collector had not caught up after {_SETTLING_LIMIT} s")
            await asyncio.sleep(_STEP)
        self._tell_verdicts()

    def _tell_verdicts(self) -> None:
        clock = self._clock(self._played)
        for incident in self._store.incidents.between(self._start, self._start + 2 * HOUR):
            finding = incident.finding
            if self._told.get(incident.id) != (verdict := (finding.level, finding.witnesses)):
                self._told[incident.id] = verdict
                say(f"{clock}  -> incident {incident.id}, {finding.level}: {headline(finding)}")
        for ban in self._store.bans.since(0)[self._bans_told :]:
            self._bans_told += 1
            say(f"{clock}  -> it would place {ban.subject}, but {ban.withheld}")

    def _show(self, as_json: bool) -> None:
        store, now, end = self._store, time.time(), self._start + self._played
        history = traffic_report(store, find_subject(store), self._start, end)
        if as_json:
            incidents = [incident_summary(one, now) for one in store.incidents.between(0, now)]
            bans = [ban_summary(ban, now) for ban in store.bans.since(0)]
            print_json({"simulated": True, "incidents": incidents, "bans": bans, "top": history.top})
        else:
            out = console()
            out.print("\nThe simulated hour's traffic:\n", traffic_view(history, out.width), sep="\n")
            out.print("\nIts incidents:\n", overview(store, [script.SERVICE], self._start, end, out.width), sep="\n")

    def _clock(self, played: float) -> str:
        return format_time(int(self._start + played))[11:16]


def _unarmed() -> BanSettings:
    """Unarmed, it never runs the hook, which does nothing in any case."""
    hook = {"hook": shutil.which("true"), "hook_input": "json", "hook_filters": True}
    return checked(BanSettings, {**hook, "networks": [script.NETWORK], "min_packets_per_second": 100_000}, "the demo")


async def _hear(agent: asyncio.subprocess.Process, word: str) -> None:
    assert agent.stdout
    if (answer := (await agent.stdout.readline()).decode().strip()) != word:
        raise FloodlineError(f"one of the demo's agents stopped: {answer or 'its message is above'}")

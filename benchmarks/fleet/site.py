"""Real collectors on one new store, each on a core, with agents enrolled. It works for the first release too."""

import asyncio
import os
import resource
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.fleet.agents import Agent, enrol_agents
from benchmarks.processes import cpu_seconds
from benchmarks.rig import Collector
from floodline_collector.fleet.authority import Authority
from floodline_collector.store import TABLES, Store, connect
from floodline_collector.store.backends.database import Database
from floodline_common.errors import FloodlineError
from floodline_proto.link import PING_PERIOD

_PATIENCE = 600


@dataclass(frozen=True)
class Site:
    collectors: list[Any]
    database: Database
    agents: list[Agent]

    def cpu_seconds(self) -> list[float]:
        return [cpu_seconds(collector.process.pid) for collector in self.collectors]

    def count(self, rows: str) -> int:
        return int(self.database.query(f"SELECT count(*) FROM {rows}")[0][0])

    async def connect(self) -> None:
        """The agents take the collectors in turn. Those that are connected keep their streams alive meanwhile."""
        at_once, everyone, left = asyncio.Semaphore(200), asyncio.Event(), len(self.agents)

        async def connect_one(agent: Agent) -> None:
            nonlocal left
            async with at_once:
                await agent.connect(self.collectors[agent.number % len(self.collectors)].address)
            left -= 1
            if not left:
                everyone.set()
            while not everyone.is_set():
                try:
                    await asyncio.wait_for(everyone.wait(), PING_PERIOD)
                except TimeoutError:
                    await agent.send([])

        await asyncio.gather(*map(connect_one, self.agents))


@asynccontextmanager
async def running_site(
    agents: int, config: str = "", db: str | None = None, collectors: int = 1
) -> AsyncIterator[Site]:
    """The collectors take the last cores, and this process any that are left."""
    most_files, cores = resource.getrlimit(resource.RLIMIT_NOFILE)[1], sorted(os.sched_getaffinity(0))
    if agents + 200 > most_files:
        raise FloodlineError(f"{agents} agents need more open files than `ulimit -Hn` allows")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cores)
        state_dir, running = Path(scratch) / "state", []
        for number in range(collectors):
            os.sched_setaffinity(0, [cores[-1 - number % len(cores)]])
            running.append(Collector(Path(scratch) / str(number), config, db=db, state_dir=state_dir).start())
            stack.callback(running[-1].kill)
        os.sched_setaffinity(0, cores[:-collectors] or cores)
        # Not `open_store`, which would migrate the release's.
        database = stack.enter_context(closing(connect(running[0].db, TABLES, create=False)))
        if database.query("SELECT 1 FROM agents LIMIT 1"):
            raise FloodlineError(f"{database.name} is in use: give an empty database")
        site = Site(running, database, enrol_agents(Store(database), Authority.open(state_dir), agents))
        await site.connect()
        yield site
        await asyncio.gather(*(agent.channel.close() for agent in site.agents))


async def until(condition: Callable[[], object], period: float = 0.05) -> None:
    async with asyncio.timeout(_PATIENCE):
        while not condition():
            await asyncio.sleep(period)

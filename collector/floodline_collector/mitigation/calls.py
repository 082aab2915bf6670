"""The calls under way to back ends. They belong to the collector, so a reload or a failed job disturbs none."""

import asyncio
import logging
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from floodline_collector.jobs import RETRY
from floodline_collector.mitigation.backends import configured
from floodline_collector.mitigation.backends.interface import Action, StillBusy
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_collector.store import Store
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_common.boot import boot_id

log = logging.getLogger(__name__)

# A faulty script can be owed any number of unbans, so a call that has failed waits while this many are under way.
_ROOM_FOR_RETRIES = 16
# Within the 90 s that systemd allows a service for stopping.
_LONGEST_STOP = 60


class BackendCalls:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._running: dict[str, asyncio.Task[None]] = {}
        self._stopping = False
        # Collectors that are the same keeper share a steady clock, and can see each other's calls.
        self.keeper = f"{socket.gethostname()}:{folder} {boot_id()}"

    def under_way(self) -> frozenset[str]:
        """Their addresses."""
        for address in [address for address, task in self._running.items() if task.done()]:
            self._running.pop(address).result()
        return frozenset(self._running)

    def start(self, settings: BanSettings, due: Sequence[Ban], now: float) -> None:
        for ban in sorted(due, key=lambda ban: ban.next_attempt):
            if ban.address not in self._running and (not ban.failures or len(self._running) < _ROOM_FOR_RETRIES):
                action: Action = "unban" if ban.state(now) == "unbanning" else "ban"
                self._running[ban.address] = asyncio.create_task(self._call(settings, ban, action))

    async def finish(self) -> None:
        """A call that is cut short would be repeated."""
        self._stopping = True
        if tasks := list(self._running.values()):
            await asyncio.wait(tasks, timeout=_LONGEST_STOP)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _call(self, settings: BanSettings, ban: Ban, action: Action) -> None:
        if not (backends := configured(settings)):
            await self._record(ban, action, f"{action} is due, but no hook is set")
            return
        # The next review weighs it again: by the time that its turn comes, the flood may be over.
        with suppress(StillBusy):
            problems = [await backend(settings, self._folder).apply(ban, action) for backend in backends]
            await self._record(ban, action, "; ".join(filter(None, problems)) or None)

    async def _record(self, ban: Ban, action: Action, problem: str | None) -> None:
        if problem is None:
            log.info("%s %s", "banned" if action == "ban" else "unbanned", ban.address)
        elif problem != ban.problem:
            log.error("the ban hook failed for %s, and will be tried again: %s", ban.address, problem)
        # Giving up here would run the hook again and again while the disk is full.
        while True:
            try:
                return await asyncio.to_thread(self._store_outcome, ban, action, problem, time.time())
            except StoreUnavailable:
                # The next review finds such a ban due for its unban, which needs no write.
                has_run_out = action == "ban" and time.time() >= ban.until
                if has_run_out or self._stopping:
                    return
                await asyncio.sleep(1)

    def _store_outcome(self, ban: Ban, action: Action, problem: str | None, now: float) -> None:
        if problem is not None:
            self._store.bans.mark_failed(ban, problem, now + RETRY.after(ban.failures + 1))
        elif action == "ban":
            self._store.bans.mark_placed(ban)
        else:
            self._store.bans.mark_ended(ban, now)

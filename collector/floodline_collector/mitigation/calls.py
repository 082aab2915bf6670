"""The calls under way to back ends. They belong to the collector, so a reload or a failed job disturbs none."""

import asyncio
import logging
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from floodline_collector.jobs import RETRY
from floodline_collector.mitigation.backends import configured
from floodline_collector.mitigation.backends.interface import Backend, StillBusy, Workplace
from floodline_collector.mitigation.backends.script import Script
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import TRIAL_PATIENCE, Action, Ban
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
        self._store, self.place = store, Workplace(store, folder)
        self._settings: BanSettings | None = None
        self._backends: list[Backend] = []
        self._running: dict[str, asyncio.Task[None]] = {}
        self._stopping = False
        # Collectors that are the same keeper share a steady clock, and can see each other's calls.
        self.keeper = f"{socket.gethostname()}:{folder} {boot_id()}"

    def under_way(self) -> frozenset[str]:
        """The keys of their bans."""
        for key in [key for key, task in self._running.items() if task.done()]:
            self._running.pop(key).result()
        return frozenset(self._running)

    def start(self, settings: BanSettings, due: Sequence[Ban], live: Sequence[Ban], now: float) -> None:
        if settings is not self._settings:
            self._settings, self._backends = settings, configured(settings, self.place)
        self.place.wanted = [ban for ban in live if ban.is_wanted(now)]
        self.place.leaving = [ban for ban in live if not ban.is_wanted(now)]
        for ban in sorted(due, key=lambda ban: ban.next_attempt):
            if ban.key not in self._running and (not ban.failures or len(self._running) < _ROOM_FOR_RETRIES):
                action: Action = "ban" if ban.is_wanted(now) else "unban"
                self._running[ban.key] = asyncio.create_task(self._call(self._backends, ban, action))

    def start_upkeep(self) -> None:
        """Have the speaker's table checked, and run a trial of the hook if one is asked for."""
        for name, work in (("verify", self._verify), ("trial", self._try_hook)):
            if name not in self._running:
                self._running[name] = asyncio.create_task(work())

    async def finish(self) -> None:
        """A call that is cut short would be repeated."""
        self._stopping = True
        if tasks := list(self._running.values()):
            await asyncio.wait(tasks, timeout=_LONGEST_STOP)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _verify(self) -> None:
        faults: dict[int, str | None] = {}
        for verdicts in await asyncio.gather(*(backend.verify() for backend in self._backends)):
            faults |= {number: faults.get(number) or fault for number, fault in verdicts.items()}
        for ban in self.place.wanted:
            if (fault := faults.get(ban.id, ban.fault)) != ban.fault:
                if fault:
                    log.error("%s is not in effect: %s", ban.subject, fault)
                else:
                    log.info("%s is in effect again", ban.subject)
                with suppress(StoreUnavailable):
                    await asyncio.to_thread(self._store.bans.mark_fault, ban, fault)

    async def _try_hook(self) -> None:
        for script in (backend for backend in self._backends if isinstance(backend, Script)):
            with suppress(StoreUnavailable):
                if trial := await asyncio.to_thread(self._store.bans.begin_trial, time.time() - TRIAL_PATIENCE):
                    await asyncio.to_thread(self._store.bans.end_trial, await script.try_out(trial))

    async def _call(self, backends: Sequence[Backend], ban: Ban, action: Action) -> None:
        concerned = [one for one in backends if one.takes(ban) or (action == "unban" and one.name in ban.took)]
        owed = [one for one in concerned if ban.took.get(one.name) != action]
        problems: dict[str, str | None] = {}
        if action == "unban":
            holders = [name for name, last in ban.took.items() if last == "ban"] or ["hook"] * (not backends)
            gone = set(holders) - {one.name for one in backends}
            problems = {name: f"unban is due, but no {name} is set" for name in sorted(gone)}

        async def call(backend: Backend) -> None:
            # The next review weighs it again: by the time that its turn comes, the flood may be over.
            with suppress(StillBusy):
                problems[backend.name] = await backend.apply(ban, action)

        await asyncio.gather(*map(call, owed))
        faults = [problems[one.name] for one in owed if one.verifies and action == "ban" and one.name in problems]
        is_complete = all(one.name in problems for one in owed)
        if is_complete or problems:
            await self._record(ban, action, problems, faults, is_complete)

    async def _record(
        self, ban: Ban, action: Action, problems: Mapping[str, str | None], faults: list[str | None], is_complete: bool
    ) -> None:
        bans, problem = self._store.bans, "; ".join(filter(None, problems.values()))
        if not problem and is_complete:
            log.info("%s %s", "placed" if action == "ban" else "lifted", ban.subject)
        elif problem and problem != ban.problem:
            log.error("%s failed, and will be tried again: %s", ban.subject, problem)

        def store_outcome(now: float) -> None:
            with self._store.database.transaction():
                bans.mark_taken(ban, {**ban.took, **{name: action for name in problems if not problems[name]}})
                if faults:
                    bans.mark_fault(ban, next(filter(None, faults), None))
                if problem:
                    bans.mark_failed(ban, problem, now + RETRY.after(ban.failures + 1))
                elif is_complete and action == "ban":
                    bans.mark_placed(ban)
                elif is_complete:
                    bans.mark_ended(ban, now)

        # Giving up here would run the hook again and again while the disk is full.
        while True:
            try:
                return await asyncio.to_thread(store_outcome, time.time())
            except StoreUnavailable:
                # The next review finds such a ban due for its unban, which needs no write.
                has_run_out = action == "ban" and time.time() >= ban.until
                if has_run_out or self._stopping:
                    return
                await asyncio.sleep(1)

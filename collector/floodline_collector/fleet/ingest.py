"""Writing all agents' reports in shared transactions."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum

from floodline_collector.jobs import Failures, Listener
from floodline_collector.store import Store
from floodline_collector.store.agents import Contact
from floodline_collector.store.backends.database import StoreDamaged, StoreUnavailable
from floodline_collector.store.reports import Delivery

log = logging.getLogger(__name__)

# The least time from one commit to the next. What arrives meanwhile shares the next one. News cuts it short.
_COMMIT_GAP = 0.02
_MAX_UPLOADS_PER_COMMIT = 500
# A store that is only busy is waited for. After this long, agents are told, and can try another collector.
_PATIENCE = 2.0
_RETRY_GAP = 0.25
# Agents that are refused try again sooner than this. Without them, the last failure says nothing of the present.
_FAILURE_STANDS = 15


class Urgency(IntEnum):
    QUIET = 0
    # It has suspect targets.
    SUSPECT = 1
    # The same, with a verdict that the agent's last such upload did not have.
    NEWS = 2


@dataclass(frozen=True, eq=False)
class _Entry:
    contact: Contact
    deliveries: Sequence[Delivery]
    urgency: Urgency
    stored: asyncio.Future[None]


class Ingest:
    def __init__(self, store: Store, on_stored: Callable[[], None]) -> None:
        # Reports that the store would not take, though it takes others.
        self.refusals = Failures()
        # When the commit that is under way began.
        self.writing_since: float | None = None
        self._store, self._on_stored = store, on_stored
        self._entries: list[_Entry] = []
        self._arrived, self._news = asyncio.Event(), Listener()
        self._failure, self._failing_since, self._last_failed = "", 0.0, 0.0

    @property
    def problem(self) -> str:
        """Why the last commit failed; empty if it did not."""
        return self._failure if time.monotonic() - self._last_failed < _FAILURE_STANDS else ""

    async def store(self, contact: Contact, deliveries: Sequence[Delivery], urgency: Urgency) -> None:
        """Returns once all of it is on disk."""
        entry = _Entry(contact, deliveries, urgency, asyncio.get_running_loop().create_future())
        self._entries.append(entry)
        self._arrived.set()
        if urgency is Urgency.NEWS:
            self._news.event.set()
        try:
            await entry.stored
        except asyncio.CancelledError:
            # While a commit hangs, agents give up and send the same again, which must not pile up.
            if self.writing_since and time.monotonic() - self.writing_since > _PATIENCE:
                with suppress(ValueError):
                    self._entries.remove(entry)
            raise

    async def run(self) -> None:
        # A thread of its own, so that reports never queue behind page views or a fleet that is connecting.
        with ThreadPoolExecutor(1, "ingest") as writer:
            while True:
                await self._arrived.wait()
                entries = [entry for entry in self._entries if not entry.stored.done()]
                if len(entries) > _MAX_UPLOADS_PER_COMMIT:
                    entries.sort(key=lambda entry: -entry.urgency)
                self._entries = entries[_MAX_UPLOADS_PER_COMMIT:]
                self._news.event.clear()
                self.writing_since = time.monotonic()
                await self._commit(writer, entries[:_MAX_UPLOADS_PER_COMMIT])
                self.writing_since = None
                if not self._entries:
                    self._arrived.clear()
                await (asyncio.sleep(_RETRY_GAP) if self.problem else self._news.wait(_COMMIT_GAP))

    async def _commit(self, writer: ThreadPoolExecutor, entries: list[_Entry]) -> None:
        if not entries:
            return
        try:
            is_notable = await asyncio.get_running_loop().run_in_executor(writer, self._write, entries)
        except StoreUnavailable as error:
            self._put_off(entries, error)
        except Exception as error:
            if len(entries) == 1:
                name = entries[0].contact.name
                log.exception("could not store a report of agent %s", name)
                self.refusals.note(f"the reports of {name} cannot be stored: {error}", time.monotonic())
                _settle(entries, error)
            else:
                # One agent's report must not hold up the others'.
                for entry in entries:
                    await self._commit(writer, [entry])
        else:
            if self._failure:
                log.info("the store takes reports again")
                self._failure = ""
            if is_notable:
                self._on_stored()
            _settle(entries, None)

    def _write(self, entries: list[_Entry]) -> bool:
        """Returns whether a notable report was stored."""
        # A damaged store will be put aside for a backup, and whatever it took meanwhile would go with it.
        if damage := self._store.database.damage:
            raise StoreDamaged(damage)
        with self._store.database.transaction():
            deliveries = [delivery for entry in entries for delivery in entry.deliveries]
            is_notable = bool(deliveries) and self._store.reports.add(deliveries)
            self._store.agents.record_contacts([entry.contact for entry in entries])
        return is_notable

    def _put_off(self, entries: list[_Entry], error: StoreUnavailable) -> None:
        if not self.problem:
            log.warning("acknowledging nothing, so agents keep their reports: %s", error)
            self._failing_since = time.monotonic()
        self._failure, self._last_failed = str(error), time.monotonic()
        if time.monotonic() - self._failing_since < _PATIENCE:
            self._entries[:0] = entries
        else:
            _settle(entries, error)


def _settle(entries: list[_Entry], error: Exception | None) -> None:
    for entry in entries:
        # A stream that has ended cancels its entry.
        if entry.stored.done():
            continue
        if error:
            entry.stored.set_exception(error.with_traceback(None))
        else:
            entry.stored.set_result(None)

"""Writing all agents' reports in shared transactions."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from floodline_collector.store import Store
from floodline_collector.store.agents import Contact
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_collector.store.reports import Delivery

log = logging.getLogger(__name__)

# The least time from one commit to the next. What arrives meanwhile shares the next one.
_COMMIT_GAP = 0.01
_MAX_UPLOADS_PER_COMMIT = 500
# A store that is only busy is waited for. After this long, agents are told, and can try another collector.
_PATIENCE = 2.0
_RETRY_GAP = 0.25


@dataclass(frozen=True)
class _Entry:
    contact: Contact
    deliveries: Sequence[Delivery]
    notable: bool
    stored: asyncio.Future[None]


class Ingest:
    def __init__(self, store: Store, on_stored: Callable[[], None]) -> None:
        # Why the last commit failed; empty if it did not.
        self.problem = ""
        self._store, self._on_stored = store, on_stored
        self._entries: list[_Entry] = []
        self._arrived = asyncio.Event()
        self._failing_since = 0.0

    async def store(self, contact: Contact, deliveries: Sequence[Delivery], notable: bool) -> None:
        """Returns once all of it is on disk."""
        entry = _Entry(contact, deliveries, notable, asyncio.get_running_loop().create_future())
        self._entries.append(entry)
        self._arrived.set()
        await entry.stored

    async def run(self) -> None:
        # A thread of its own, so that reports never queue behind page views or a fleet that is connecting.
        with ThreadPoolExecutor(1, "ingest") as writer:
            while True:
                await self._arrived.wait()
                entries = [entry for entry in self._entries if not entry.stored.done()]
                if len(entries) > _MAX_UPLOADS_PER_COMMIT:
                    entries.sort(key=lambda entry: not entry.notable)
                self._entries = entries[_MAX_UPLOADS_PER_COMMIT:]
                await self._commit(writer, entries[:_MAX_UPLOADS_PER_COMMIT])
                if not self._entries:
                    self._arrived.clear()
                await asyncio.sleep(_RETRY_GAP if self.problem else _COMMIT_GAP)

    async def _commit(self, writer: ThreadPoolExecutor, entries: list[_Entry]) -> None:
        if not entries:
            return
        try:
            await asyncio.get_running_loop().run_in_executor(writer, self._write, entries)
        except StoreUnavailable as error:
            self._put_off(entries, error)
        except Exception as error:
            if len(entries) == 1:
                log.exception("could not store a report of agent %s", entries[0].contact.name)
                _settle(entries, error)
            else:
                # One agent's report must not hold up the others'.
                for entry in entries:
                    await self._commit(writer, [entry])
        else:
            if self.problem:
                log.info("the store takes reports again")
                self.problem = ""
            _settle(entries, None)
            if any(entry.notable for entry in entries):
                self._on_stored()

    def _write(self, entries: list[_Entry]) -> None:
        with self._store.database.transaction():
            if deliveries := [delivery for entry in entries for delivery in entry.deliveries]:
                self._store.reports.add(deliveries)
            self._store.agents.record_contacts([entry.contact for entry in entries])

    def _put_off(self, entries: list[_Entry], error: StoreUnavailable) -> None:
        if not self.problem:
            log.warning("acknowledging nothing, so agents keep their reports: %s", error)
            self._failing_since = time.monotonic()
        self.problem = str(error)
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

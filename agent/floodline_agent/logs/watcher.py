"""The log witness of a running agent: its sources, their cursors and their health."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

import numpy as np

from floodline_agent.logs.parse.blocks import OrdinaryShapes
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources import Batch, Entry, Source
from floodline_agent.logs.sources.files import FileSource
from floodline_agent.logs.sources.journal import JournalSource
from floodline_agent.logs.sources.kernel import KernelCounters
from floodline_agent.logs.sources.syslog import SyslogSource
from floodline_agent.logs.state import StateFile
from floodline_agent.logs.symptoms.baseline import UsualSymptoms
from floodline_agent.logs.symptoms.budget import CpuBudget
from floodline_agent.logs.symptoms.classifier import MODEL_NAME, LogClassifier
from floodline_agent.logs.witness import LogWitness
from floodline_agent.requests.clients import Proxies
from floodline_agent.requests.live import LiveRequests
from floodline_common.backoff import Backoff
from floodline_common.text import printable
from floodline_common.times import DAY, MINUTE
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.report_pb2 import SourceHealth

SOURCES: list[type[Source]] = [FileSource, JournalSource, SyslogSource, KernelCounters]

MAX_AGE = 28 * DAY
# CPU seconds that one poll may take. What is left unread waits in its file or pipe.
_SLICE = 0.08
_SITES_SAVED_EVERY = 5 * MINUTE
_REOPEN = Backoff(1, 60)

_log = logging.getLogger(__name__)


class LogWatcher:
    def __init__(
        self, settings: LogSettings, state_dir: Path, speaks_for: Callable[[], list[str]], models: Path | None = None
    ) -> None:
        self._settings, self._own_networks = settings, speaks_for
        self._classifier = LogClassifier(models, settings.ignore)
        self._witness = LogWitness(settings, self._classifier, self._speaks_for)
        ordinary = OrdinaryShapes(self._witness.is_ordinary)
        self._sources = [source for kind in SOURCES for source in kind.configured(settings, ordinary)]
        self._with_lines = [one for one in self._sources if one.gives_lines]
        if self._with_lines:
            self._classifier.score("start")  # Loading the model now spares the first moments of a flood.
        self._requests = LiveRequests(Proxies(settings.trusted_proxies, settings.allow_clients), models)
        self._budget = CpuBudget(settings.cpu_budget)
        self._usual_file = StateFile(state_dir / "log-usual.json", "symptoms")
        self._witness.usual = self._usual_file.load(UsualSymptoms)
        self._sites_file, self._sites_saved = StateFile(state_dir / "request-usual.json", "hosts"), time.monotonic()
        self._sites_file.load(self._requests.resume)
        self._cursors = StateFile(state_dir / "log-cursors.json", "positions")
        self._positions: dict[str, object] = self._cursors.load(dict)
        for source in self._sources:
            if (position := self._positions.get(source.cursor_key)) is not None:
                source.resume(position)
        self._judged: float | None = None
        self._heard: float | None = None
        self._quiet_since = 0.0
        self.model_versions = {MODEL_NAME: self._classifier.manifest.version, **self._requests.model_versions}

    def poll(self, now: float) -> list[Condition]:
        """Reads what has arrived. Once a second, it returns the evidence of all that has been read."""
        self._budget.refill(now)
        self._requests.watch(now)
        for source in self._with_lines:
            if not 0 < source.retry_at - now <= _REOPEN.longest:
                self._read(source, now, _SLICE / len(self._with_lines))
        if self._judged is not None and int(now) == int(self._judged):
            return []
        elapsed = 1 if self._judged is None else max(1, now - self._judged)
        self._judged = now
        for source in self._sources:
            source.rate += min(1, elapsed / QUIET_PERIOD) * (source.lines / elapsed - source.rate)
            source.lines = 0
            self._witness.add_readings(source.measure(now), now - 1)
        evidence = list(self._witness.drain())
        requests = list(self._requests.judge(now, self._speaks_for))
        for one in (*evidence, *requests):
            one.end = min(one.end, max(now, one.start))
        self._positions = {one.cursor_key: one.position() for one in self._with_lines}
        return [*evidence, *requests, *self._sign_of_life(evidence, now)]

    def _read(self, source: Source, now: float, seconds: float) -> None:
        problem = source.problem
        deadline = time.thread_time() + seconds
        try:
            for count, entry in enumerate(source.read(now), 1):
                source.last_record, source.failures = now, 0
                if isinstance(entry, Batch):
                    self._add_batch(source, entry, now)
                was_slow = isinstance(entry, Batch) or self._add(source, entry, now)
                if (was_slow or not count % 64) and time.thread_time() > deadline:
                    break
        except OSError as error:
            source.close()
            source.problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
            source.failures += 1
            source.retry_at = now + _REOPEN.after(source.failures)
        if source.problem and source.problem != problem and source.failures <= 1:
            _log.warning("no data from %s %s: %s", source.kind, source.name, printable(source.problem))

    def _add_batch(self, source: Source, batch: Batch, now: float) -> None:
        requests, ordinary = batch
        times, oldest = np.append(requests.time, ordinary), now - MAX_AGE
        source.lines += len(times)
        source.skipped += Counter({"no time": int(np.isnan(times).sum()), "too old": int((times < oldest).sum())})
        if len(times := times[times >= oldest]):
            source.delay = now - float(times[-1])
        if len(requests := requests[requests.time >= oldest]):
            self._requests.add_block(requests)
        self._witness.add_ordinary(ordinary[ordinary >= oldest])

    def _add(self, source: Source, entry: Entry, now: float) -> bool:
        """Whether the line had to be classified."""
        record, moment, host = entry
        source.lines += 1
        if math.isnan(moment) or moment < now - MAX_AGE:
            source.skipped["no time" if math.isnan(moment) else "too old"] += 1
            return False
        source.delay = now - moment
        if record.request:
            if not self._requests.add(record.request, moment, host):
                source.skipped["requests of too many hosts"] += 1
            return False
        if self._classifier.recall(record.program, record.message):
            self._witness.add(record, moment, host)
            return False
        if not self._budget.allows(record.message):
            self._witness.add(record, moment, host, may_classify=False)
            source.skipped["shed for want of CPU"] += 1
            return False
        began = time.thread_time()
        self._witness.add(record, moment, host)
        self._budget.spend(time.thread_time() - began)
        return True

    def _sign_of_life(self, evidence: list[Condition], now: float) -> list[Condition]:
        """Tells a quiet log from a dead one. The counters alone cannot vouch for the host."""
        is_working = any(one.vouches and not one.problem for one in self._sources)
        if not is_working or self._heard is None or self._heard > now:
            # A source gets a moment to fail before it is first vouched for.
            self._heard = now - QUIET_PERIOD + 2 if is_working else None
            self._quiet_since = now
            return []
        if any(not one.host and one.end > now - 2 for one in evidence):
            self._heard = self._quiet_since = now
        if now - self._heard < QUIET_PERIOD:
            return []
        start = max(self._quiet_since, now - QUIET_PERIOD - 1)
        self._heard = self._quiet_since = now
        return [Condition(start=start, end=now, speaks_for=self._own_networks())]

    def _speaks_for(self, host: str) -> list[str]:
        if not host or not self._settings.syslog:
            return self._own_networks()
        return [host, *map(str, self._settings.syslog.forwards.get(ip_address(host), []))]

    def commit(self) -> None:
        """Saves the cursors as of the last evidence returned. Call it once that evidence is safe."""
        try:
            self._cursors.save(self._positions)
            self._usual_file.save(self._witness.usual.saved())
        except OSError as error:
            _log.warning("cannot save the state of the logs: %s", error)
        if time.monotonic() - self._sites_saved >= _SITES_SAVED_EVERY:
            self._save_sites()

    def _save_sites(self) -> None:
        self._sites_saved = time.monotonic()
        try:
            if self._judged and (hosts := self._requests.saved(self._judged)):
                self._sites_file.save(hosts)
        except OSError as error:
            _log.warning("cannot save the usual requests: %s", error)

    def health(self, now: float) -> list[SourceHealth]:
        return [
            SourceHealth(
                kind=one.kind,
                name=one.name,
                last_record=one.last_record,
                records_per_second=one.rate,
                delay=one.delay,
                skipped=one.skipped,
                problem=printable(one.problem),
            )
            for one in self._sources
        ]

    def close(self) -> None:
        self._save_sites()
        for source in self._sources:
            source.close()

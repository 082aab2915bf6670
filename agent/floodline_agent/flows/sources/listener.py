"""The running agent's source of flows: receives, decodes, plays out, and keeps templates and views across restarts."""

import logging
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.exporter_cache import MOST_EXPORTERS, ExporterCache, put_capped
from floodline_agent.flows.decode.records import NO_TEMPLATE, NOT_STATED, UNSENT, Counts, Export, Malformed
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.receiver import Receiver
from floodline_agent.flows.timing.jitter_buffer import TOO_LATE
from floodline_agent.flows.timing.views import MOST_VIEWS, Played, Views
from floodline_agent.packets.columns import NetworkSet
from floodline_common.durable import write_secret
from floodline_common.times import format_duration
from floodline_proto.v1.report_pb2 import SourceHealth

STATE_FILE = "flow-templates.json"
VIEWS_FILE = "flow-views.json"
SILENT_AFTER = 180.0
_SAVE_PERIOD = 10.0
_RATE_PERIOD = 30.0
# Each exporter's part of a batch has a fixed cost. With more of them, batches are larger and gathered for longer.
_BATCH_BYTES, _LARGEST_BATCH = 2 << 20, 8 << 20
_GATHERING_TIME, _LONGEST_GATHERING = 0.01, 1.0
_LONGEST_POLL = 0.5

Saved = TypeVar("Saved")

log = logging.getLogger(__name__)


class _SavedViews(msgspec.Struct):
    version: Literal[1]
    exporters: Annotated[
        dict[str, Annotated[int, msgspec.Meta(ge=0, lt=MOST_VIEWS)]], msgspec.Meta(max_length=MOST_EXPORTERS)
    ]


@dataclass
class _Status:
    counts: Counts = field(default_factory=Counts)
    heard: float = 0.0
    last_record: float = 0.0
    last_usable: float = 0.0
    # Records, each fading with its age.
    recent: float = 0.0
    sampling: float = 0.0
    origin: str = ""
    problem: str = ""

    def recent_at(self, now: float) -> float:
        return self.recent * math.exp(min(self.heard - now, 0) / _RATE_PERIOD)


class FlowListener:
    def __init__(
        self,
        settings: FlowSettings,
        state_dir: Path,
        protected: NetworkSet | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`clock` stamps datagrams as they arrive. It must be the one that `now` is read from."""
        self._settings, self._state_dir, self._protected = settings, state_dir, protected
        cache = self._load(STATE_FILE, ExporterCache.load, "waiting for the exporters to send their templates again")
        self._decoder = FlowDecoder(settings, cache)
        self.interfaces = self._decoder.interfaces
        saved = self._load(VIEWS_FILE, msgspec.json.Decoder(_SavedViews).decode, "the exporters are sorted anew")
        self._saved_places = saved.exporters if saved else {}
        self._views = Views(settings.max_delay, protected, self._saved_places)
        self._statuses: OrderedDict[str, _Status] = OrderedDict()
        self._saved = self._polled = self._decoded = -math.inf
        self._receiver = Receiver(settings, clock)

    @property
    def ports(self) -> list[int]:
        return self._receiver.ports

    def poll(self, now: float) -> list[Played]:
        if now < self._polled - 60:
            # The clock was set back. What is waiting would otherwise block everything until it caught up.
            self._views = Views(self._settings.max_delay, self._protected, self._views.places)
        self._polled = now
        others = max(len(self._statuses) - 1, 0)
        if abs(now - self._decoded) >= min(others * _GATHERING_TIME, _LONGEST_GATHERING):
            self._decoded = now
            self._decode(now, min((1 + others // 8) * _BATCH_BYTES, _LARGEST_BATCH))
        if abs(now - self._saved) >= _SAVE_PERIOD:
            self._saved = now
            self._save()
        return self._views.advance(min(now, self._receiver.oldest_waiting or now))

    def health(self, now: float) -> list[SourceHealth]:
        sources = [self._health_of(exporter, status, now) for exporter, status in sorted(self._statuses.items())]
        for network in self._settings.exporters:
            address = str(network.network_address)
            if address not in self._statuses and (network.num_addresses == 1 or not self._statuses):
                name = address if network.num_addresses == 1 else str(network)
                sources.append(SourceHealth(kind="exporter", name=name, problem="nothing received yet"))
        receiver = self._receiver
        if receiver.refused:
            problem = f"not listed in flows.exporters; the latest was {receiver.last_refused}"
            sources.append(SourceHealth(kind="exporter", name="refused", dropped=receiver.refused, problem=problem))
        if receiver.overflowed:
            skipped = {"datagram that came faster than the agent decodes": receiver.overflowed}
            sources.append(SourceHealth(kind="exporter", name="all", dropped=receiver.overflowed, skipped=skipped))
        return sources

    def counts(self, exporter: str) -> Counts:
        """All that an exporter has sent since the start."""
        return self._statuses.get(exporter, _Status()).counts

    def close(self) -> None:
        self._receiver.close()
        self._save()

    def _decode(self, now: float, batch_bytes: int) -> None:
        deadline = time.monotonic() + _LONGEST_POLL
        while time.monotonic() < deadline and (batch := self._receiver.take(batch_bytes)):
            for sender, payloads in batch.items():
                export = self._decoder.decode_sender(sender, payloads)
                self._views.add(export, now)
                self._account(export, now)
            if (oldest := self._receiver.oldest_waiting) is None or oldest > now:
                return

    def _account(self, export: Export, now: float) -> None:
        status = self._statuses.get(export.exporter) or _Status()
        put_capped(self._statuses, export.exporter, status, MOST_EXPORTERS)
        status.counts.add(export.counts)
        status.recent, status.heard = status.recent_at(now) + export.counts.records, now
        if export.counts.records:
            status.last_record = now
        if len(export.flows) + len(export.samples) > export.counts.skipped[TOO_LATE]:
            status.last_usable, status.problem = now, ""
        elif export.counts.skipped and now - status.last_usable > SILENT_AFTER:
            cause = export.counts.skipped.most_common(1)[0][0]
            status.problem = "waiting for a template" if cause == NO_TEMPLATE else f"nothing usable: {cause}"
        if export.sampling:
            (rate, origin), _ = export.sampling.most_common(1)[0]
            if not status.origin and origin == NOT_STATED:
                log.warning("%s: sampling is %s. If it samples, set flows.sampling_rate.", export.exporter, origin)
            status.sampling, status.origin = 0 if origin == NOT_STATED else rate, origin

    def _health_of(self, exporter: str, status: _Status, now: float) -> SourceHealth:
        silence = now - status.heard
        return SourceHealth(
            kind="exporter",
            name=exporter,
            last_record=status.last_record,
            records_per_second=status.recent_at(now) / _RATE_PERIOD,
            dropped=max(round(status.counts.lost), 0),
            sampling=status.sampling,
            sampling_origin=status.origin,
            delay=self._views.delay(exporter),
            skipped=status.counts.skipped + Counter({UNSENT: status.counts.unsent}),
            problem=f"silent for {format_duration(silence)}" if silence > SILENT_AFTER else status.problem,
        )

    def _load(self, name: str, parse: Callable[[bytes], Saved], remedy: str) -> Saved | None:
        try:
            return parse((self._state_dir / name).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError, Malformed, msgspec.DecodeError):
            log.warning("%s: unreadable; %s", self._state_dir / name, remedy)
            return None

    def _save(self) -> None:
        cache, places = self._decoder.cache, dict(self._views.places)
        if cache.changed and self._write(STATE_FILE, cache.dump()):
            cache.changed = False
        if places != self._saved_places and self._write(VIEWS_FILE, msgspec.json.encode(_SavedViews(1, places))):
            self._saved_places = places

    def _write(self, name: str, content: bytes) -> bool:
        try:
            self._state_dir.mkdir(parents=True, exist_ok=True)
            write_secret(self._state_dir / name, content, replace=True)
        except OSError as error:
            log.warning("%s: cannot be saved: %s", self._state_dir / name, error.strerror)
            return False
        return True

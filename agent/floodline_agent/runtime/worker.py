"""One source on its own thread, so that a slow or failing one holds up no other."""

import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from floodline_proto.v1.report_pb2 import SourceHealth

STATUS_PERIOD = 2.0
PAUSE_AFTER_FAULT = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    sources: list[SourceHealth]
    models: Mapping[str, str] = field(default_factory=dict)
    unmatched_share: float = 0.0


class Watch(Protocol):
    def step(self) -> float:
        """Do what is due. Returns the seconds until the next call."""

    def status(self) -> Status: ...

    def close(self) -> None: ...


class Worker:
    def __init__(self, name: str, watch: Watch) -> None:
        self._name, self._watch = name, watch
        self.status = watch.status()
        self.last_step = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._watch.close()

    def _run(self) -> None:
        pause, status_due, last_fault = 0.0, 0.0, ""
        while not self._stopping.wait(pause):
            try:
                pause = self._watch.step()
                if (now := time.monotonic()) >= status_due:
                    self.status, status_due = self._watch.status(), now + STATUS_PERIOD
                self.last_step = now
            except Exception as error:
                pause, fault = PAUSE_AFTER_FAULT, f"{type(error).__name__}: {error}"[:200]
                self.status = Status([SourceHealth(kind=self._name, name=self._name, problem=fault)])
                if fault != last_fault:
                    log.exception("watching %s failed, and will be tried again", self._name)
                last_fault = fault

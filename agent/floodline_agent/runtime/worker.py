"""One source on its own thread, so that a slow or failing one holds up no other."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from floodline_agent.runtime.reporter import Reporter
from floodline_agent.settings import AgentSettings
from floodline_proto.v1.report_pb2 import SourceHealth

STATUS_PERIOD = 2.0
PAUSE_AFTER_FAULT = 1.0

STUCK_AFTER = 60
"""A source that completes no step for this long stops the watchdog's pings, so that systemd restarts the agent."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    sources: list[SourceHealth]
    models: Mapping[str, str] = field(default_factory=dict)
    unmatched_share: float = 0.0


class Watch(ABC):
    """One source of evidence. It opens and loads nothing before `start`."""

    name: str
    has_forests = False

    def __init__(self, settings: AgentSettings, reporter: Reporter, speaks_for: Callable[[], list[str]]) -> None:
        self._settings, self._reporter, self._speaks_for = settings, reporter, speaks_for

    @abstractmethod
    def inputs(self) -> object:
        """The settings that it is built from, or None if it is turned off. A reload that changes them restarts it."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def step(self) -> float:
        """Do what is due. Returns the seconds until the next call."""

    @abstractmethod
    def status(self) -> Status: ...

    @abstractmethod
    def close(self) -> None: ...


class Worker:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self._is_failing = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=watch.name, daemon=True)

    def start(self) -> None:
        self.watch.start()
        self._status, self._last_step = self.watch.status(), time.monotonic()
        self._thread.start()

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._last_step >= STUCK_AFTER

    @property
    def status(self) -> Status:
        """What a thread said before it hung is no sign that its sources work."""
        if self.is_stuck and not self._is_failing:
            return self._failed("it hangs, and reads nothing")
        return self._status

    def _failed(self, problem: str) -> Status:
        return Status([SourceHealth(kind=self.watch.name, name=self.watch.name, problem=problem)])

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.watch.close()

    def _run(self) -> None:
        pause, status_due, last_fault = 0.0, 0.0, ""
        while not self._stopping.wait(pause):
            try:
                pause = self.watch.step()
                if (now := time.monotonic()) >= status_due:
                    self._status, status_due = self.watch.status(), now + STATUS_PERIOD
                self._last_step, self._is_failing = now, False
            except Exception as error:
                pause, fault = PAUSE_AFTER_FAULT, f"{type(error).__name__}: {error}"[:200]
                self._status, self._is_failing = self._failed(fault), True
                if fault != last_fault:
                    log.exception("watching %s failed, and will be tried again", self.watch.name)
                last_fault = fault

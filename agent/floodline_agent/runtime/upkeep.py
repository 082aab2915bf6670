"""A packet witness in a running agent: it follows rulings and votes, and keeps what it learns across restarts."""

import logging
import time
from pathlib import Path

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.runtime.reporter import Reporter
from floodline_common.durable import write_secret
from floodline_common.errors import FloodlineError
from floodline_proto.v1.report_pb2 import TrafficException

SAVE_PERIOD = 300

log = logging.getLogger(__name__)


class Upkeep:
    """With no `state_file`, nothing is loaded or saved."""

    def __init__(self, witness: PacketWitness, reporter: Reporter, state_file: Path | None) -> None:
        self._witness, self._reporter, self._state_file = witness, reporter, state_file
        self._exceptions: list[TrafficException] = []
        self._attacked: list[str] = []
        self._saved = time.monotonic()
        try:
            if state_file and state_file.exists():
                witness.load_state(state_file.read_bytes())
        except (OSError, FloodlineError) as error:
            log.warning("%s: %s; the usual traffic will be learnt anew", state_file, error)

    def step(self) -> None:
        exceptions, attacked = self._reporter.exceptions, self._reporter.attacked
        if exceptions != self._exceptions:
            self._witness.set_exceptions(exceptions)
        if attacked != self._attacked:
            self._witness.freeze(attacked)
        self._exceptions, self._attacked = exceptions, attacked
        if time.monotonic() - self._saved >= SAVE_PERIOD:
            self.save()

    def save(self) -> None:
        self._saved = time.monotonic()
        try:
            if self._state_file:
                write_secret(self._state_file, self._witness.dump_state(), replace=True)
        except OSError as error:
            log.warning("%s: the usual traffic cannot be saved: %s", self._state_file, error.strerror)

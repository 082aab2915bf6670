"""The probes that the agent's own config names."""

import asyncio
import time

from floodline_agent.runtime.worker import Status, Watch


class ProbeWatch(Watch):
    name = "probes"

    def inputs(self) -> object:
        return self._settings.probe or None

    def start(self) -> None:
        # Most agents have no probe, and never load TLS.
        from floodline_agent.probes.prober import Prober

        self._prober = Prober(self._settings.probe, self._speaks_for)
        self._loop = asyncio.new_event_loop()

    def step(self) -> float:
        counts = self._loop.run_until_complete(self._prober.advance(in_incident=bool(self._reporter.attacked)))
        self._reporter.add(time.time(), conditions=counts)
        return 0

    def status(self) -> Status:
        return Status(self._prober.health())

    def close(self) -> None:
        self._loop.run_until_complete(self._prober.stop())
        self._loop.close()

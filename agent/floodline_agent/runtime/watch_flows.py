"""Flow exports. They come late, so they have a witness and a clock of their own."""

import time

from floodline_agent.flows import FlowListener
from floodline_agent.packets.witness import PacketWitness
from floodline_agent.runtime.reporter import Reporter
from floodline_agent.runtime.upkeep import Upkeep
from floodline_agent.runtime.worker import Status
from floodline_agent.settings import AgentSettings

POLL_PERIOD = 0.1


class FlowWatch:
    def __init__(self, settings: AgentSettings, reporter: Reporter) -> None:
        self._reporter = reporter
        self._witness = PacketWitness(settings.packets, models=settings.models)
        self._upkeep = Upkeep(self._witness, reporter, settings.state_dir / "usual-flows")
        self._listener = FlowListener(settings.flows, settings.state_dir)

    def step(self) -> float:
        now = time.time()
        evidence = [evidence for packets in self._listener.poll(now) for evidence in self._witness.feed(packets)]
        watermark = self._listener.watermark(now)
        evidence += self._witness.advance(watermark)
        self._reporter.add_flows(watermark, evidence)
        self._upkeep.step()
        return max(0.0, min(POLL_PERIOD, now + POLL_PERIOD - time.time()))

    def status(self) -> Status:
        return Status(self._listener.health(time.time()), self._witness.model_versions, self._witness.unmatched_share)

    def close(self) -> None:
        self._listener.close()
        self._upkeep.save()

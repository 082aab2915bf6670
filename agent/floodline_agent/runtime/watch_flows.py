"""Flow exports. They come late, so each view of them has a witness and a clock of its own."""

import time

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.flows.sources.listener import FlowListener
from floodline_agent.packets.columns import NetworkSet
from floodline_agent.runtime.upkeep import Upkeep
from floodline_agent.runtime.worker import Status, Watch
from floodline_agent.traffic.meter import TrafficMeter

POLL_PERIOD = 0.1


class FlowWatch(Watch):
    name = "exporter"

    def inputs(self) -> object:
        settings = self._settings
        inputs = settings.flows, settings.flow_link_megabits, settings.packets, settings.models
        return inputs if settings.flows.listen else None

    def start(self) -> None:
        settings = self._settings
        self._witnesses: dict[int, PacketWitness] = {}
        self._meters: dict[int, TrafficMeter] = {}
        self._upkeeps: list[Upkeep] = []
        # A model that cannot be loaded should stop the start, not the first export.
        self._witness(0)
        self._listener = FlowListener(settings.flows, settings.state_dir, NetworkSet(settings.packets.protect))

    def step(self) -> float:
        now = time.time()
        for played in self._listener.poll(now):
            witness = self._witness(played.view)
            evidence = [evidence for packets in played.batches for evidence in witness.feed(packets)]
            evidence += witness.advance(played.watermark)
            self._reporter.add_flows(_view_name(played.view), played.watermark, evidence)
            meter = self._meters[played.view]
            counts = [count for packets in played.batches for count in meter.feed(packets)]
            self._reporter.add_counts(counts + meter.advance(played.watermark), max(0.0, now - played.watermark))
        for upkeep in self._upkeeps:
            upkeep.step()
        return max(0.0, min(POLL_PERIOD, now + POLL_PERIOD - time.time()))

    def status(self) -> Status:
        unmatched_share = max(witness.unmatched_share for witness in self._witnesses.values())
        return Status(self._listener.health(time.time()), self._witnesses[0].model_versions, unmatched_share)

    def close(self) -> None:
        self._listener.close()
        for meter in self._meters.values():
            self._reporter.add_counts(meter.finish())
        for upkeep in self._upkeeps:
            upkeep.save()

    def _witness(self, view: int) -> PacketWitness:
        if view not in self._witnesses:
            settings = self._settings
            witness = self._witnesses[view] = PacketWitness(settings.packets, models=settings.models)
            meter = self._meters[view] = TrafficMeter(settings.packets, view=_view_name(view))
            witness.follower = meter.senders
            witness.link_bits_per_second = meter.link_bits_per_second = (settings.flow_link_megabits or 0) * 1e6
            state_file = settings.state_dir / f"usual-{_view_name(view)}"
            self._upkeeps.append(Upkeep(witness, self._reporter, state_file))
        return self._witnesses[view]


def _view_name(view: int) -> str:
    return f"flows-{view + 1}" if view else "flows"

"""Flow exports. They come late, so each view of them has a witness and a clock of its own."""

import time
from dataclasses import dataclass

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.flows.loads import InterfaceLoads
from floodline_agent.flows.sources.listener import FlowListener
from floodline_agent.flows.timing.spreading import SLICE
from floodline_agent.packets.columns import NetworkSet
from floodline_agent.runtime.upkeep import Upkeep
from floodline_agent.runtime.worker import Status, Watch
from floodline_agent.traffic.meter import TrafficMeter


@dataclass(frozen=True)
class _View:
    witness: PacketWitness
    meter: TrafficMeter
    loads: InterfaceLoads
    upkeep: Upkeep


class FlowWatch(Watch):
    name = "exporter"
    has_forests = True

    def inputs(self) -> object:
        settings = self._settings
        inputs = settings.flows, settings.flow_link_megabits, settings.packets, settings.models
        return inputs if settings.flows.listen else None

    def start(self) -> None:
        settings = self._settings
        self._protected = NetworkSet(settings.packets.protect)
        self._views: dict[int, _View] = {}
        # A model that cannot be loaded should stop the start, not the first export.
        witness = PacketWitness(settings.packets, models=settings.models)
        self._listener = FlowListener(settings.flows, settings.state_dir, self._protected)
        self._add_view(0, witness)

    def step(self) -> float:
        now, settings = time.time(), self._settings
        for played in self._listener.poll(now):
            if played.view not in self._views:
                self._add_view(played.view, PacketWitness(settings.packets, models=settings.models))
            view, evidence = self._views[played.view], []
            for packets in played.batches:
                view.loads.feed(packets)
                evidence += view.witness.feed(packets)
            evidence += view.witness.advance(played.watermark)
            self._reporter.add_flows(_view_name(played.view), played.watermark, evidence)
            counts = [count for packets in played.batches for count in view.meter.feed(packets)]
            self._reporter.add_counts(counts + view.meter.advance(played.watermark), max(0.0, now - played.watermark))
        for view in self._views.values():
            view.upkeep.step()
        # Rows are played a slice at a time, so decoding any sooner would only make the batches small.
        return min(max((now // SLICE + 1) * SLICE - time.time(), 0.0), SLICE)

    def status(self) -> Status:
        unmatched_share = max(view.witness.unmatched_share for view in self._views.values())
        return Status(self._listener.health(time.time()), self._views[0].witness.model_versions, unmatched_share)

    def close(self) -> None:
        self._listener.close()
        for view in self._views.values():
            self._reporter.add_counts(view.meter.finish())
            view.upkeep.save()

    def _add_view(self, number: int, witness: PacketWitness) -> None:
        settings, name = self._settings, _view_name(number)
        meter, loads = (
            TrafficMeter(settings.packets, view=name),
            InterfaceLoads(self._listener.interfaces, self._protected),
        )
        witness.follower, witness.links.full_interfaces = meter.senders, loads.full
        witness.link_bits_per_second = meter.link_bits_per_second = (settings.flow_link_megabits or 0) * 1e6
        upkeep = Upkeep(witness, self._reporter, settings.state_dir / f"usual-{name}")
        self._views[number] = _View(witness, meter, loads, upkeep)


def _view_name(view: int) -> str:
    return f"flows-{view + 1}" if view else "flows"

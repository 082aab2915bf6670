"""Where the evidence of all threads meets: it is paced, voted on, logged and spooled."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from floodline_agent.runtime.attack_log import AttackLog
from floodline_agent.uplink.pacing import Pacer
from floodline_agent.uplink.sender import Uplink
from floodline_agent.uplink.settings import UplinkSettings
from floodline_agent.vote import VoteSettings
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence
from floodline_proto.v1.report_pb2 import Health, Report, TrafficException

_HEALTH_WITH_EVIDENCE_PERIOD = 5


@dataclass
class _FlowView:
    name: str
    pacer: Pacer
    delay: float = 0.0

    def stamped(self, reports: list[Report]) -> list[Report]:
        """With the delay, the collector pages for them and does not take them for a backlog."""
        for report in reports:
            report.delay = self.delay
            for evidence in report.packets:
                evidence.view = self.name
        return reports


class Reporter:
    def __init__(self, uplink: UplinkSettings, vote: VoteSettings, state_dir: Path) -> None:
        self.uplink = Uplink(uplink, state_dir, self._set_exceptions)
        # Both are replaced whole, never changed, so other threads may read them.
        self.exceptions: list[TrafficException] = []
        self.attacked: list[str] = []
        self._lock = threading.Lock()
        self._vote = vote
        self._pacer = Pacer(vote)
        self._flow_views: dict[str, _FlowView] = {}
        self._attack_log = AttackLog()
        self._health: Health | None = None
        self._health_sent = 0.0

    def add(self, now: float, packets: Sequence[PacketEvidence] = (), conditions: Sequence[Condition] = ()) -> None:
        """When this returns, all symptoms among `conditions` are in the spool."""
        with self._lock:
            self._send(self._pacer.add(packets=packets, conditions=conditions, now=now))

    def add_flows(self, name: str, watermark: float, packets: Sequence[PacketEvidence]) -> None:
        with self._lock:
            view = self._flow_views[name] = self._flow_views.get(name) or _FlowView(name, Pacer(self._vote))
            view.delay = max(0.0, time.time() - watermark)
            self._send(view.stamped(view.pacer.add(packets=packets, now=watermark)))

    def add_counts(self, reports: Sequence[Report], delay: float = 0) -> None:
        """Counts of traffic and of sources keep their own pace, and no vote reads them."""
        for report in reports:
            report.delay = delay
            self.uplink.send(report)

    def set_health(self, health: Health) -> None:
        """It goes along with the next evidence, or alone if it is news or nothing else has gone for long."""
        with self._lock:
            earlier, self._health, now = self._health, health, time.monotonic()
            self._attack_log.expire(now)
            self.attacked = self._attack_log.targets
            if earlier is None or _gist(earlier) != _gist(health) or now - self._health_sent > QUIET_PERIOD + 2:
                self._health_sent = now
                self.uplink.send(Report(health=health))

    def reconfigure(self, uplink: UplinkSettings, vote: VoteSettings) -> None:
        self.uplink.reconfigure(uplink)
        with self._lock:
            if vote != self._vote:
                self._flush()
                self._vote, self._pacer, self._flow_views = vote, Pacer(vote), {}

    def flush(self) -> None:
        with self._lock:
            self._flush()

    def _flush(self) -> None:
        self._send(self._pacer.flush())
        for view in self._flow_views.values():
            self._send(view.stamped(view.pacer.flush()))

    def _set_exceptions(self, exceptions: list[TrafficException]) -> None:
        self.exceptions = exceptions

    def _send(self, reports: list[Report]) -> None:
        for report in reports:
            now = time.monotonic()
            if self._health and now - self._health_sent >= _HEALTH_WITH_EVIDENCE_PERIOD:
                self._health_sent = now
                report.health.CopyFrom(self._health)
            self.uplink.send(report)
            self._attack_log.note(report, now)
            self.attacked = self._attack_log.targets


def _gist(health: Health) -> object:
    return [(source.kind, source.name, bool(source.problem)) for source in health.sources], list(health.addresses)

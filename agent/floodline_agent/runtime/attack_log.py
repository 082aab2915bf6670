"""The agent's own attack votes in its log, so that they are on record with or without a collector."""

import logging
import math
from dataclasses import dataclass

from floodline_common.text import count_of, format_bit_rate, printable
from floodline_common.times import format_duration
from floodline_proto.reports import attack_rates
from floodline_proto.v1.packets_pb2 import TargetWindow
from floodline_proto.v1.report_pb2 import Report

OVER_AFTER = 30
REMINDER_PERIOD = 300
SUMMARY_PERIOD = 60
MAX_ATTACKS = 256

log = logging.getLogger(__name__)


@dataclass
class _Attack:
    first_packet: float
    last_packet: float = 0.0
    peak: float = 0.0
    # On the caller's clock, since flow records come late.
    last_vote: float = 0.0
    last_line: float | None = None


class AttackLog:
    def __init__(self) -> None:
        self._attacks: dict[tuple[str, bool], _Attack] = {}
        self._summarised: dict[str, float] = {}

    @property
    def targets(self) -> list[str]:
        return [target for target, _ in self._attacks]

    def note(self, report: Report, now: float) -> None:
        unlisted = 0
        for window in (window for evidence in report.packets for window in evidence.targets if window.attack):
            key = window.target, window.outbound
            if key not in self._attacks and len(self._attacks) >= MAX_ATTACKS:
                unlisted += 1
                continue
            attack = self._attacks.setdefault(key, _Attack(window.first_packet))
            attack.last_packet, attack.last_vote = window.last_packet, now
            attack.peak = max(attack.peak, attack_rates(window)[0])
            if attack.last_line is None or now - attack.last_line >= REMINDER_PERIOD:
                log.warning("%s%s: %s", _name(*key), "" if attack.last_line is None else " goes on", _describe(window))
                attack.last_line = now
        for flood in (flood for condition in report.conditions for flood in condition.requests.floods):
            if self._is_due("requests", now):
                paths = printable(", ".join(path.name for path in flood.fingerprint.paths[:3]))
                log.warning(
                    "attack on %s: http-flood, %s requests/s%s (requests forest %.2f)",
                    *(flood.site or flood.target, f"{flood.requests_per_second:,.0f}", paths and f" for {paths}"),
                    flood.score,
                )
        if unlisted and self._is_due("unlisted", now):
            log.warning(
                "attacks on at least %s go unnamed here, past the first %d",
                count_of(unlisted, "more target"),
                MAX_ATTACKS,
            )
        if (cut := sum(evidence.targets_cut for evidence in report.packets)) and self._is_due("cut", now):
            log.warning(
                "a cap kept about %s out of the reports: the attack is wider than they show",
                count_of(cut, "suspect target"),
            )

    def _is_due(self, summary: str, now: float) -> bool:
        if is_due := now - self._summarised.get(summary, -math.inf) >= SUMMARY_PERIOD:
            self._summarised[summary] = now
        return is_due

    def expire(self, now: float) -> None:
        for key in [key for key, attack in self._attacks.items() if now - attack.last_vote > OVER_AFTER]:
            attack = self._attacks.pop(key)
            lasted = format_duration(max(attack.last_packet - attack.first_packet, 0))
            log.warning("%s is over: %s, at most %s packets/s", _name(*key), lasted, f"{attack.peak:,.0f}")


def _name(target: str, outbound: bool) -> str:
    return f"outbound attack from {target}" if outbound else f"attack on {target}"


def _describe(window: TargetWindow) -> str:
    vectors = " and ".join(vector.name for vector in window.fingerprint.vectors[:3]) or "flood"
    scores = f"forest A {window.forest_a.score:.2f}, forest B {window.forest_b.score:.2f}"
    packets, bits = attack_rates(window)
    return (
        f"{vectors}, {packets:,.0f} packets/s, {format_bit_rate(bits)}"
        f" ({'over its ceiling, ' * window.over_ceiling}{scores})"
    )

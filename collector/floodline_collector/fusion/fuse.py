"""Fusion as one pure function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.attacks import find_attacks
from floodline_collector.fusion.evidence import AllLogs, Heard, Public
from floodline_collector.fusion.findings import Finding, Point
from floodline_collector.fusion.harm import find_outages, find_overloads
from floodline_collector.fusion.lanes import Lanes
from floodline_collector.fusion.merging import merge
from floodline_collector.services import Directory
from floodline_collector.social.signal import PublicSignal


@dataclass(frozen=True)
class Fused:
    findings: list[Finding]
    # By service.
    points: dict[str, list[Point]]


def fuse(
    heard: Sequence[Heard],
    signals: Mapping[str, Sequence[PublicSignal]],
    span: range,
    directory: Directory,
    settings: VoteSettings,
) -> Fused:
    """What the evidence says of the seconds in `span`.

    The answer is complete given the logs within the vote's window of the span, and the signals up to PUBLIC_LAG after
    it. Given less it is a lower bound, which `merging.join` raises when the rest comes.
    """
    logs, lanes = AllLogs(heard), Lanes(span)
    publics = {service: Public(own) for service, own in signals.items()}
    findings = merge(
        [
            *find_attacks(heard, logs, publics, directory, settings, span, lanes),
            *find_overloads(logs, publics, directory, span, lanes),
            *find_outages(publics, span, lanes),
        ]
    )
    lanes.add_packets(heard, directory)
    lanes.add_logs(logs, directory)
    lanes.add_posts(publics)
    return Fused(findings, lanes.points())

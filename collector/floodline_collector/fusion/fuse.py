"""Fusion as one pure function."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import chain

from floodline_agent.vote import VoteSettings
from floodline_collector.fusion.attacks import find_attacks
from floodline_collector.fusion.evidence import AllConditions, Public, entries_in, service_of
from floodline_collector.fusion.focus import Focus
from floodline_collector.fusion.harm import find_outages, find_overloads
from floodline_collector.fusion.http_floods import find_http_floods
from floodline_collector.fusion.merging import merge
from floodline_collector.fusion.series import Timeline
from floodline_collector.model.evidence import Heard
from floodline_collector.model.finding import Finding
from floodline_collector.model.series import Point
from floodline_collector.model.service import Directory
from floodline_collector.model.share import WHOLE, Share
from floodline_collector.model.signal import PublicSignal


@dataclass(frozen=True)
class Fused:
    findings: list[Finding]
    # By service.
    points: dict[str, list[Point]]
    # Symptoms tipped a vote. Fuse again with the suspect traffic within twice the window, which may explain them.
    leans_on_symptoms: bool


def fuse(
    heard: Sequence[Heard],
    signals: Mapping[str, Sequence[PublicSignal]],
    span: range,
    directory: Directory,
    settings: VoteSettings,
    later: Sequence[Heard] = (),
    share: Share = WHOLE,
    news: Set[str] | None = None,
) -> Fused:
    """What the evidence says of the seconds in `span`.

    The answer is complete given the logs within the vote's window of the span, and the signals up to PUBLIC_LAG after
    it. Given less it is a lower bound, which `joining.join` raises when the rest comes. Two things lower it, so all
    that is known of them must be given: served clients within PROBE_HOLDS of the span, and, in `later`, the harm
    between the span and the first complaints that follow it.

    `share` and `news` are those of a `Focus`. Give all the evidence even so: one agent's may bear on any service.
    """
    logs, timeline = AllConditions(entries_in(heard, directory)), Timeline(span, share)
    harmed: dict[str, set[int]] = defaultdict(set)
    if any(signal.noticed for own in signals.values() for signal in own):
        for entry in chain(logs.entries, entries_in(later, directory)):
            if entry.is_harmful:
                harmed[service_of(entry, directory)].update(entry.seconds)
    publics = {service: Public(own, harmed[service]) for service, own in signals.items()}
    timeline.add_packets(heard, directory)
    timeline.add_conditions(logs.entries, directory)
    timeline.add_posts(publics)
    focus = Focus(heard, logs, directory, share, news)
    attacks, lean_on_symptoms = find_attacks(heard, logs, publics, directory, settings, span, timeline, focus)
    attacks += list(find_http_floods(logs, attacks, publics, directory, settings, span, timeline))
    overloads = find_overloads(heard, logs, publics, directory, span, timeline)
    findings = merge([*attacks, *overloads, *find_outages(publics, span, timeline)])
    return Fused(list(filter(focus.keeps, findings)), timeline.points(), lean_on_symptoms)

"""Tells the agents that report a crowd of targets from the rest, whose floods go first."""

from collections import defaultdict
from collections.abc import Iterable, Set
from copy import deepcopy

from floodline_collector.fusion.evidence import AllConditions, entries_in
from floodline_collector.model.evidence import Heard
from floodline_proto.reports import is_suspect

CROWD = 32
"""More suspect targets than this, from one agent in the evidence of one pass, are a crowd."""


def crowding_agents(heard: Iterable[Heard]) -> set[str]:
    targets: dict[str, set[str]] = defaultdict(set)
    for agent, _, report in heard:
        for packets in report.packets[:]:
            if len(targets[agent]) <= CROWD:
                targets[agent].update([window.target for window in packets.targets[:] if is_suspect(window)])
    return {agent for agent, named in targets.items() if len(named) > CROWD}


def narrowed(heard: list[Heard], crowding: Set[str]) -> list[Heard]:
    """Of the crowding agents it keeps only the floods that might explain another agent's symptoms."""
    kept = [one for one in heard if one.agent not in crowding]
    logs = AllConditions(entry for entry in entries_in(kept) if entry.evidence.symptoms or entry.harm)
    for one in heard:
        if one.agent in crowding:
            report = deepcopy(one.report)
            report.ClearField("conditions")
            for packets in report.packets:
                windows = [window for window in packets.targets if logs.speaking_for(window.target).all]
                packets.ClearField("targets")
                packets.targets.extend(windows)
            kept.append(one._replace(report=report))
    return kept

"""What the agents see of a flood now. An incident keeps the fingerprint of its busiest moment, maybe long past."""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from floodline_collector.incidents.filter_rules import weighed_matches
from floodline_collector.mitigation.candidates import Flood
from floodline_collector.model.rule import Rule
from floodline_collector.store import Store
from floodline_proto.reports import attack_rates, is_suspect
from floodline_proto.v1.packets_pb2 import TargetWindow

# Agents report at different moments of each second.
_SECONDS_BACK = 2
# A bit rate counts the link's header, and a rule's lengths do not.
_FRAMING = 38


class Part(NamedTuple):
    """One vector of a flood, as one agent sees it."""

    rule: Rule
    is_safe: bool
    # What the rule matches of the whole flood.
    packet_share: float
    bit_share: float
    # The target's own host sees it, so no router has stopped it.
    has_arrived: bool


class Sightings:
    """It is for one review: it reads each stretch of reports once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._windows_near = cache(self._read)

    def parts_of(self, flood: Flood, destinations: list[str]) -> list[Part] | None:
        """None if no agent has described it, as happens for a while among very many victims."""
        windows = self._windows_near(flood.rate.second).get(flood.address, {}).values()
        if not (total := sum(attack_rates(window)[0] for window in windows)):
            return None
        parts = []
        for window in windows:
            packets, bits = attack_rates(window)
            for vector, match, is_safe in weighed_matches(flood.address, window.fingerprint):
                share = bit_share = match.attack_share * packets / total
                if match.HasField("max_length") and bits:
                    bit_share *= min((match.max_length + _FRAMING) * 8 * packets / bits, 1)
                # Another vector may be only forest B's suspicion, which convicts nothing.
                is_safe &= vector in flood.incident.finding.vectors or window.forest_a.attack
                parts.append(Part(Rule.of(match, vector, destinations), is_safe, share, bit_share, window.local))
        return parts

    def _read(self, second: int) -> dict[str, dict[tuple[str, str], TargetWindow]]:
        """For each target, the last window with rules from each agent and view."""
        start, end = second - _SECONDS_BACK, second + 1 + _SECONDS_BACK
        found: dict[str, dict[tuple[str, str], TargetWindow]] = defaultdict(dict)
        heard = self._store.reports.notable(start, end)
        pieces = [
            (packets.end + offset, agent, packets) for agent, offset, report in heard for packets in report.packets
        ]
        for time, agent, packets in sorted(pieces, key=lambda piece: piece[0]):
            for window in packets.targets if start <= time <= end else ():
                if window.fingerprint.matches and is_suspect(window) and not window.outbound:
                    found[window.target][agent, packets.view] = window
        return found

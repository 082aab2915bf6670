"""The severity formula. docs/incidents.md states it in words.

Each witness gives a harm from 0 to 1, and takes that share of the points that the witnesses before it left. So more
evidence always adds something, and nothing passes 100.
"""

import math

from floodline_collector.model.finding import FULL_LINK, LEVEL_FLOORS, Kind, Parts

CAPS: dict[Kind, int] = {
    "attack": 100,
    "overload": LEVEL_FLOORS["critical"] - 1,
    "outage": LEVEL_FLOORS["critical"] - 1,
}

Points = tuple[int, int, int, int, int]
"""Severity, then its flood, link, host and public parts. The highest of these tuples is an incident's peak."""


def flood_harm(packets_per_second: float, bits_per_second: float) -> float:
    size = max(_on_log_scale(packets_per_second, 1e2, 1e7), _on_log_scale(bits_per_second, 1e6, 1e11))
    return 0.15 + 0.25 * size


def link_harm(share_of_link: float) -> float:
    """A link that is half full hurts nobody; a full one is critical by that alone."""
    return 0.75 * min(max((share_of_link - 0.5) / (FULL_LINK - 0.5), 0), 1)


def host_harm(symptoms_per_second: float) -> float:
    return 0.45 + 0.10 * _on_log_scale(symptoms_per_second, 1, 1e3)


def public_harm(strength: float) -> float:
    return 0.47 + 0.27 * min(max(strength, 0), 1)


def points(kind: Kind, flood: float = 0, link: float = 0, host: float = 0, public: float = 0) -> Points:
    unharmed, total, parts = 1.0, 0, []
    for harm in (flood, link, host, public):
        unharmed *= 1 - harm
        parts.append(min(round(100 * (1 - unharmed)), CAPS[kind]) - total)
        total += parts[-1]
    return total, parts[0], parts[1], parts[2], parts[3]


def parts_of(peak: Points) -> Parts:
    return Parts(flood=peak[1], link=peak[2], host=peak[3], public=peak[4])


def _on_log_scale(value: float, low: float, high: float) -> float:
    return min(math.log(max(value, low) / low) / math.log(high / low), 1)

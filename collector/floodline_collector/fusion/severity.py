"""The severity formula. docs/detection.md states it in words.

Each witness gives a harm from 0 to 1, and takes that share of the points that the witnesses before it left. So more
evidence of harm always adds something, and nothing passes 100.
"""

import math
from collections.abc import Callable, Mapping

from floodline_collector.model.finding import FULL_LINK, LEVEL_FLOORS, Harm, Kind, Parts
from floodline_collector.model.signal import PublicSignal
from floodline_proto.service import DEGRADED_SHARE, DOWN_SHARE, SLOW_SECONDS, is_slow, sure_share
from floodline_proto.v1.conditions_pb2 import (
    STATE_CONGESTED,
    STATE_DEGRADED,
    STATE_DOWN,
    STATE_SERVED,
    STATE_SUFFERING,
    STATE_SURGING,
    Condition,
)

CAPS: dict[Kind, int] = {
    "attack": 100,
    "overload": LEVEL_FLOORS["critical"] - 1,
    "outage": LEVEL_FLOORS["critical"] - 1,
}
OUTRANKED = 0.1
"""What symptoms and a filling link count for while clients are served. With any flood, that stays below high."""
# Clients give up on an answer that takes this many seconds.
_PATIENCE = 5


def flood_harm(packets_per_second: float, bits_per_second: float) -> float:
    size = max(_on_log_scale(packets_per_second, 1e2, 1e7), _on_log_scale(bits_per_second, 1e6, 1e11))
    return 0.15 + 0.25 * size


def link_harm(share_of_link: float) -> float:
    """A link that is half full hurts nobody; a full one is critical by that alone."""
    return 0.75 * min(max((share_of_link - 0.5) / (FULL_LINK - 0.5), 0), 1)


def host_harm(symptoms_per_second: float) -> float:
    return 0.45 + 0.10 * _on_log_scale(symptoms_per_second, 1, 1e3)


def clients_harm(counts: Condition) -> float:
    """Waiting is medium until it is as bad as failing, failing is high, and down is critical."""
    share = sure_share(counts.tried, counts.failed)
    if counts.state == STATE_DOWN:
        return 0.75 + 0.10 * _on_log_scale(share, DOWN_SHARE, 1)
    if counts.failed > DEGRADED_SHARE * counts.tried:
        return 0.50 + 0.24 * _on_log_scale(share, DEGRADED_SHARE, DOWN_SHARE)
    is_waiting = is_slow(counts.latency, counts.usual_latency)
    return 0.25 + 0.25 * _on_log_scale(counts.latency, SLOW_SECONDS, _PATIENCE) if is_waiting else 0.25


def public_harm(strength: float) -> float:
    return 0.47 + 0.27 * min(max(strength, 0), 1)


# For each state of a condition: the part that it counts in, and its harm at each level.
_HARMS: dict[int, tuple[str, Callable[[float], float]]] = {
    STATE_CONGESTED: ("link", link_harm),
    STATE_SURGING: ("flood", lambda _: flood_harm(0, 0)),
    STATE_SUFFERING: ("host", host_harm),
    STATE_DEGRADED: ("clients", float),
    STATE_DOWN: ("clients", float),
}


def harm_of(state: int, level: float) -> Harm | None:
    if state == STATE_CONGESTED and link_harm(level):
        return "link full" if level >= FULL_LINK else "link filling"
    if state == STATE_SURGING:
        return "unknown"
    return "host suffering" if state == STATE_SUFFERING else None


def points(kind: Kind, levels: Mapping[int, float], alarm: PublicSignal | None, flood: float = 0) -> Parts:
    """`levels` has the level of each state that some condition is in. That of failing clients is their harm."""
    harms = {"flood": flood, "link": 0, "host": 0, "clients": 0, **_posts_harms(alarm)}
    for state, level in levels.items():
        if state in _HARMS:
            part, harm_at = _HARMS[state]
            harms[part] = max(harms[part], harm_at(level))
    if STATE_SERVED in levels and not harms["clients"]:
        harms["host"] *= OUTRANKED
        # A full link drops packets of every service on it, and the measured one may only be lucky.
        harms["link"] *= OUTRANKED if levels.get(STATE_CONGESTED, 0) < FULL_LINK else 1
    cap = 100 if STATE_DOWN in levels else CAPS[kind]
    unharmed, parts = 1.0, dict[str, int]()
    for part, harm in harms.items():
        unharmed *= 1 - harm
        parts[part] = min(round(100 * (1 - unharmed)), cap) - sum(parts.values())
    return Parts(**parts)


def _posts_harms(alarm: PublicSignal | None) -> dict[str, float]:
    """Together they come to the harm of the alarm's whole strength."""
    if alarm is None:
        return {"public": 0, "topics": 0}
    of_people = public_harm(alarm.strength - alarm.topic_strength)
    return {"public": of_people, "topics": 1 - (1 - public_harm(alarm.strength)) / (1 - of_people)}


def _on_log_scale(value: float, low: float, high: float) -> float:
    return min(math.log(max(value, low) / low) / math.log(high / low), 1)

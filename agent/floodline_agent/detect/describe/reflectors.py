"""Tells a protected host that is made to reflect a flood from one that is flooded."""

from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.measure.hashing import count_distinct
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.detect.measure.traffic_class import REFLECTOR_PORTS
from floodline_common.protocols import UDP

_SMALLEST_GAIN = 5


def name_reflectors(target: Target, vectors: dict[str, Rows], window: Rows) -> dict[str, Rows]:
    """Renames the amplified replies that `target` sends, and the forged requests that draw them."""
    named: dict[str, list[Rows]] = {}
    for name, rows in vectors.items():
        if target.outbound:
            name = name.replace("-amplification", "-reflector")
        elif (port := int(rows["dst_port"][0])) in REFLECTOR_PORTS and _draws_a_flood(target, rows, port, window):
            name = f"{REFLECTOR_PORTS[port]}-reflector"
        named.setdefault(name, []).append(rows)
    return {name: join(parts) for name, parts in named.items()}


def _draws_a_flood(target: Target, requests: Rows, port: int, window: Rows) -> bool:
    """Requests in the name of a few victims, which get far more back."""
    if requests["protocol"][0] != UDP or count_distinct(requests["source"]) * 8 > len(requests):
        return False
    sent = select(window, target.addresses.contains(window["src_hi"], window["src_lo"]) & (window["protocol"] == UDP))
    got = select(window, target.holds(window) & (window["dst_port"] == port))
    # Later fragments have no port.
    is_reply = (sent["src_port"] == port) | (sent["fragment"] > 0)
    return bool(sent["bytes"][is_reply].sum() > _SMALLEST_GAIN * got["bytes"].sum())

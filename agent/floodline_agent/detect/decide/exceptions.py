"""An admin's rulings that a vector on a target is a false alarm, each good only up to its rates."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import ip_network

from floodline_agent.detect.decide.thresholds import totals
from floodline_agent.detect.describe.targets import Prefixes, Target
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.scope import Network
from floodline_proto.v1.report_pb2 import TrafficException

_SMALLEST_VECTOR = 0.1

Vectors = dict[str, Rows]


@dataclass(frozen=True, slots=True)
class _Ruling:
    network: Network
    outbound: bool
    vector: str
    expires: float
    packets_per_second: float
    bits_per_second: float


class Exceptions:
    def __init__(self, exceptions: Iterable[TrafficException] = ()) -> None:
        self._rulings = [
            _Ruling(
                ip_network(item.target, strict=False),
                item.outbound,
                item.vector,
                item.expires,
                item.max_packets_per_second or math.inf,
                item.max_bits_per_second or math.inf,
            )
            for item in exceptions
        ]
        self._lengths = {(ruling.network.version, ruling.network.prefixlen) for ruling in self._rulings}

    def covered(self, floods: Mapping[Target, Vectors], now: float) -> dict[Target, set[str]]:
        """The vectors that the rulings cover. All the targets inside a ruling's prefix share its rates."""
        inside: dict[Network, list[Target]] = {}
        for version, length in self._lengths:
            for target in floods:
                if target.network.version == version and target.network.prefixlen >= length:
                    inside.setdefault(target.network.supernet(new_prefix=length), []).append(target)
        covered: dict[Target, set[str]] = {}
        for ruling in self._rulings:
            targets = [
                target
                for target in inside.get(ruling.network, ())
                if target.outbound == ruling.outbound and ruling.vector in floods[target]
            ]
            if targets and ruling.expires > now:
                # One forest may suspect a prefix and the other an address in it, whose packets must count once.
                prefixes = Prefixes(targets)
                widest = [target for target in targets if not any(prefixes.around(target))]
                packets, bits = totals(floods[target][ruling.vector] for target in widest)
                if packets <= ruling.packets_per_second and bits <= ruling.bits_per_second:
                    for target in targets:
                        covered.setdefault(target, set()).add(ruling.vector)
        return covered


def without(vectors: Vectors, excepted: set[str]) -> Vectors:
    """What is left must be a vector in its own right, not the crumbs of an excepted one."""
    classes = {traffic_class for name in excepted for traffic_class in vectors[name]["class"].tolist()}
    least = _SMALLEST_VECTOR * totals(rows for rows in vectors.values() if rows["class"][0] in classes)[0]
    return {
        name: rows
        for name, rows in vectors.items()
        if name not in excepted and (rows["weight"].sum() >= least or rows["class"][0] not in classes)
    }

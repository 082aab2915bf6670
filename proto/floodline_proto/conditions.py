"""What a condition says, and for which targets. The agent's vote and the collector's go by the same answers."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_network

from floodline_proto.v1.conditions_pb2 import STATE_SERVED, STATE_SUFFERING, STATE_WELL, Condition, State

LOGS, PACKETS, REQUESTS, PROBES = "logs", "packets", "requests", "probes"
_parsed = lru_cache(maxsize=4096)(ip_network)


def witness_of(condition: Condition) -> str:
    return condition.witness or LOGS


def state_of(condition: Condition) -> State.ValueType:
    return STATE_SUFFERING if condition.lasting and condition.symptoms else condition.state


def tells_of_trouble(condition: Condition) -> bool:
    return condition.state not in (STATE_WELL, STATE_SERVED) or bool(condition.symptoms or condition.requests.floods)


class Speakers:
    """The addresses and networks that some conditions speak for."""

    def __init__(self, networks: Iterable[str]) -> None:
        self._networks = set(networks)
        self._prefixes = [text for text in self._networks if "/" in text.removesuffix(_host_length(text))]

    def of(self, target: str) -> frozenset[str]:
        """Those that hold an address, or any part of a prefix."""
        same = self._networks & {target, target + _host_length(target)}
        others = self._networks if "/" in target else self._prefixes
        if not others:
            return frozenset(same)
        wanted = ip_network(target, strict=False)
        return frozenset(same).union(text for text in others if _parsed(text, strict=False).overlaps(wanted))


def _host_length(text: str) -> str:
    return "/128" if ":" in text else "/32"

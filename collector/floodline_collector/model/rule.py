"""A filter rule that a router or a script is asked to apply."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from floodline_collector.model.service import as_network
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP
from floodline_common.text import count_of
from floodline_proto.v1.packets_pb2 import Match

_PROTOCOLS = {ICMP: "ICMP", ICMPV6: "ICMPv6", TCP: "TCP", UDP: "UDP"}
_FLAGS = ("FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR")
_EXACT = ("protocol", "source_port", "destination_port", "icmp_type")
_LONGEST_PACKET = 0xFFFF


class Rule(BaseModel):
    """The packets to drop. Past `destinations`, the fields are a Match's; one that is None matches everything."""

    model_config = ConfigDict(frozen=True)

    vector: str
    # Prefixes: the target, less what the config keeps out of it.
    destinations: tuple[str, ...]
    protocol: int | None = None
    source_port: int | None = None
    destination_port: int | None = None
    tcp_flags: int = 0
    tcp_flags_mask: int = 0
    icmp_type: int | None = None
    fragments: bool = False
    min_length: int | None = None
    max_length: int | None = None
    sources: tuple[str, ...] = ()
    attack_share: float = 0
    normal_share: float | None = None

    @classmethod
    def of(cls, match: Match, vector: str, destinations: Sequence[str]) -> "Rule":
        fields = {field.name: value for field, value in match.ListFields()}
        fields["sources"] = sorted({str(as_network(source)) for source in match.sources})
        return cls(vector=vector, destinations=tuple(destinations), **fields)

    @property
    def match(self) -> Match:
        return Match(**self.model_dump(exclude={"vector", "destinations"}, exclude_defaults=True))

    @property
    def route_count(self) -> int:
        """A FlowSpec route holds one destination and one source."""
        return len(self.destinations) * max(len(self.sources), 1)

    def covers(self, other: "Rule") -> bool:
        """Whether it drops every packet that the other does."""
        mask = self.tcp_flags_mask
        return (
            all(getattr(self, name) in (None, getattr(other, name)) for name in _EXACT)
            and (other.tcp_flags_mask & mask, other.tcp_flags & mask) == (mask, self.tcp_flags)
            and self.fragments <= other.fragments
            and (self.min_length or 0) <= (other.min_length or 0)
            and (self.max_length or _LONGEST_PACKET) >= (other.max_length or _LONGEST_PACKET)
            and (not self.sources or (bool(other.sources) and set(self.sources) >= set(other.sources)))
            and lie_within(other.destinations, self.destinations)
        )

    def __str__(self) -> str:
        """As in "UDP from port 123, 468 bytes"."""
        words = ["packets" if self.protocol is None else _PROTOCOLS.get(self.protocol, f"protocol {self.protocol}")]
        if self.tcp_flags_mask:
            words.append("+".join(name for bit, name in enumerate(_FLAGS) if self.tcp_flags >> bit & 1) or "no flags")
        words += ["fragments"] * self.fragments
        numbers = {"type": self.icmp_type, "from port": self.source_port, "to port": self.destination_port}
        words += [f"{name} {number}" for name, number in numbers.items() if number is not None]
        parts, shortest, longest = [" ".join(words)], self.min_length or 0, self.max_length
        if longest is not None:
            parts.append(f"{longest} bytes" if shortest == longest else f"{shortest} to {longest} bytes")
        elif shortest:
            parts.append(f"{shortest} bytes or more")
        if self.sources:
            parts.append(f"from {count_of(len(self.sources), 'source')}")
        return ", ".join(parts)


def lie_within(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether each prefix of `inner` is inside one of `outer`."""
    wide = list(map(as_network, outer))
    return all(any(n.overlaps(w) and n.prefixlen >= w.prefixlen for w in wide) for n in map(as_network, inner))

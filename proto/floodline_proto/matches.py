"""What agent and collector must agree on about a filter rule."""

from floodline_common.protocols import SYN, TCP
from floodline_proto.v1.packets_pb2 import Fingerprint, Match

VECTORS_WITH_RULES = 5
"""A fingerprint has a rule for each of its largest vectors, in their order."""
IP_HEADER = {4: 20, 6: 40}
# A TCP header with the options that Windows, Linux, the BSDs and Apple's systems put in a SYN.
_HONEST_SYN = (28, 44)


def rules_by_vector(fingerprint: Fingerprint) -> dict[str, Match]:
    return {vector.name: rule for vector, rule in zip(fingerprint.vectors, fingerprint.matches, strict=False)}


def takes_in(match: Match, version: int, sizes: tuple[int, int]) -> bool:
    """Whether its lengths cover any of a range of sizes, which leave out the IP header."""
    smallest, largest = (IP_HEADER[version] + size for size in sizes)
    return match.min_length <= largest and (not match.HasField("max_length") or match.max_length >= smallest)


def stops_handshakes(match: Match, version: int) -> bool:
    """Whether it picks out SYNs like those of honest clients. They are few packets, but no connection opens without."""
    return match.protocol == TCP and match.tcp_flags == SYN and takes_in(match, version, _HONEST_SYN)

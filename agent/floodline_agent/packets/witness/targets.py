"""Says whom a convicted group is about: an address, the prefix that a carpet covers, or an inside source."""

from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import IPv6Address, ip_network

import numpy as np
from numpy.typing import NDArray

from floodline_agent.packets.columns import NetworkSet
from floodline_agent.packets.witness.groups import ADDRESS, BLOCK, PREFIX_LENGTHS, WIDE_BLOCK, Groups, block_key
from floodline_agent.packets.witness.keys import count_distinct
from floodline_agent.packets.witness.lanes import Lane
from floodline_agent.packets.witness.sample import Rows
from floodline_agent.packets.witness.scope import Network, Scope, within
from floodline_agent.packets.witness.vectors import tally

_MOST_INSIDE_SOURCES = 8
_MOST_VICTIMS = 8
_SMALLEST_INSIDE_SHARE = 0.05
_NEVER_ANSWERS = (Lane.SYN, Lane.WEB_REQUEST, Lane.HELD)


@dataclass(frozen=True)
class Target:
    network: Network
    outbound: bool = False
    addresses: NetworkSet = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "addresses", _network_set(self.network))

    @property
    def is_address(self) -> bool:
        return self.network.prefixlen == self.network.max_prefixlen

    @property
    def name(self) -> str:
        return str(self.network.network_address if self.is_address else self.network)

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows are this target's traffic, in its direction."""
        end = "src" if self.outbound else "dst"
        mine: NDArray[np.bool_] = rows["outbound"] == self.outbound
        return mine & self.addresses.contains(rows[f"{end}_hi"], rows[f"{end}_lo"])


@lru_cache(maxsize=256)
def _network_set(network: Network) -> NetworkSet:
    return NetworkSet([network])


@lru_cache(maxsize=256)
def _host(hi: int, lo: int) -> Network:
    address = IPv6Address(hi << 64 | lo)
    return ip_network(address.ipv4_mapped or address)


def source_of(row: np.void) -> Network:
    return _host(int(row["src_hi"]), int(row["src_lo"]))


def destination_of(row: np.void) -> Network:
    return _host(int(row["dst_hi"]), int(row["dst_lo"]))


def subject_of(row: np.void) -> Target:
    return Target(source_of(row), True) if row["outbound"] else Target(destination_of(row))


def targets_of(groups: Groups, index: int, scope: Scope) -> list[Target]:
    rows, level = groups.rows_of(index), groups.level[index]
    if rows["outbound"].mean() > 0.5:
        examples, shares = tally(rows["source"], rows["weight"])
        count = np.clip(np.count_nonzero(shares >= _SMALLEST_INSIDE_SHARE), 1, _MOST_INSIDE_SOURCES)
        return [Target(source_of(rows[row]), True) for row in examples[:count]]
    if level == ADDRESS:
        return [Target(destination_of(rows[0]))]
    seen = _cover(rows)
    length = min(seen.prefixlen, PREFIX_LENGTHS[seen.version][BLOCK])
    if seen.version == 6:
        length -= length % 4
    elif level == WIDE_BLOCK and count_distinct(block_key(rows, BLOCK)) * 2 <= 1 << (24 - length):
        # A few blocks far apart are targets of their own, and the space between them is none.
        return []
    return [Target(scope.narrow(seen.supernet(new_prefix=length), seen))]


def _cover(rows: Rows) -> Network:
    """The smallest prefix around the destinations, bar a few strays at either end."""
    order = np.lexsort((rows["dst_lo"], rows["dst_hi"]))
    share = np.cumsum(rows["weight"][order]) / rows["weight"].sum()
    lowest, highest = (destination_of(rows[row]) for row in order[np.searchsorted(share, (0.04, 0.96))])
    differing = (int(lowest.network_address) ^ int(highest.network_address)).bit_length()
    return lowest.supernet(differing)


def fold(convicted: dict[Target, list[int]], groups: Groups, standing: list[Target]) -> dict[Target, list[int]]:
    """Without the lanes that a convicted prefix around them holds, or that only get the answers of another victim.

    Of two that flood each other, the victim is the one that is `standing` from earlier windows, or else the harder hit.
    """
    prefixes = [target for target in convicted if not target.is_address and not target.outbound]
    victims = [target for target in standing if not target.outbound]
    folded = {}
    for target in sorted(convicted, key=lambda target: -groups.packets[convicted[target]].sum()):
        around = [] if target.outbound else [p for p in prefixes if p != target and within(target.network, p.network)]
        held = {groups.lane[index] for wider in around for index in convicted[wider]}
        others = victims[: victims.index(target)] if target in victims else victims
        if kept := [i for i in convicted[target] if groups.lane[i] not in held and not _answers(groups, i, others)]:
            folded[target] = kept
            if not target.outbound and target not in victims:
                victims.append(target)
    return folded


def _answers(groups: Groups, index: int, victims: list[Target]) -> bool:
    if int(groups.lane[index]) in _NEVER_ANSWERS:
        return False
    rows = groups.rows_of(index)
    return any(
        victim.addresses.contains(rows["src_hi"], rows["src_lo"]).mean() > 0.8 for victim in victims[:_MOST_VICTIMS]
    )

"""Says whom a convicted candidate is about: an address, the prefix that a carpet covers, or an inside source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network
from itertools import islice
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.describe.vectors import tally
from floodline_agent.detect.measure.candidates import ADDRESS, BLOCK, PREFIX_LENGTHS, WIDE_BLOCK, Candidates, block_key
from floodline_agent.detect.measure.conntrack import are_unreachables
from floodline_agent.detect.measure.hashing import count_distinct
from floodline_agent.detect.measure.sample import Rows
from floodline_agent.detect.measure.scope import Network, Scope
from floodline_agent.detect.measure.traffic_class import FLOORS, TrafficClass
from floodline_agent.detect.measure.usual.baseline import subject_key
from floodline_agent.detect.settings import TICK
from floodline_agent.packets.columns import IPV4_MAPPED, NetworkSet, address_parts

_FEWEST_ROWS_OF_A_SOURCE, _FEWEST_ROWS_IN_DOUBT = 2, 8
_SPREAD_IN_A_BLOCK = 6
_MOST_VICTIMS = 8
_SMALLEST_INSIDE_SHARE = 0.05
_NEVER_ANSWERS = (TrafficClass.SYN, TrafficClass.WEB_REQUEST, TrafficClass.SLOW_REQUEST)


@dataclass(frozen=True)
class Target:
    network: Network
    outbound: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.network, self.outbound))

    @cached_property
    def addresses(self) -> NetworkSet:
        return NetworkSet([self.network])

    @cached_property
    def is_address(self) -> bool:
        return self.network.prefixlen == self.network.max_prefixlen

    @cached_property
    def name(self) -> str:
        return str(self.network.network_address if self.is_address else self.network)

    @cached_property
    def key(self) -> np.uint64:
        """What `subject_keys` gives for the rows of an address."""
        return subject_key(*address_parts(self.name), self.outbound)

    def holds(self, rows: Rows) -> NDArray[np.bool_]:
        """Which rows are this target's traffic, in its direction."""
        end = "src" if self.outbound else "dst"
        mine: NDArray[np.bool_] = rows["outbound"] == self.outbound
        return mine & self.addresses.contains(rows[f"{end}_hi"], rows[f"{end}_lo"])


# A suspect is made once, with all that it caches. Other addresses are not kept.
_hosts: WeakValueDictionary[tuple[int, int, bool], Target] = WeakValueDictionary()


def host(hi: int, lo: int, outbound: bool) -> Target:
    if (target := _hosts.get((hi, lo, outbound))) is None:
        is_ipv4 = not hi and lo >> 32 == IPV4_MAPPED >> 32
        network = IPv4Network(lo - IPV4_MAPPED) if is_ipv4 else IPv6Network(hi << 64 | lo)
        target = _hosts[hi, lo, outbound] = Target(network, outbound)
    return target


def source_of(row: np.void) -> Target:
    return host(int(row["src_hi"]), int(row["src_lo"]), True)


def destination_of(row: np.void) -> Target:
    return host(int(row["dst_hi"]), int(row["dst_lo"]), False)


def subject_of(row: np.void) -> Target:
    return source_of(row) if row["outbound"] else destination_of(row)


def targets_of(candidates: Candidates, index: int, scope: Scope, is_wanted: bool) -> list[Target]:
    rows, level = candidates.rows_of(index), candidates.level[index]
    floor = FLOORS[TrafficClass(int(candidates.traffic_class[index]))]
    if np.count_nonzero(rows["outbound"]) * 2 > len(rows):
        return _inside_sources(rows, candidates.rate[index] / floor, is_wanted)
    if level == ADDRESS:
        return [destination_of(rows[0])]
    # By the pace so far, as a flood's first window holds less than a second of it.
    if level == WIDE_BLOCK and _is_scattered(rows, candidates.packets[index] / max(np.ptp(rows["time"]), TICK) / floor):
        return []
    seen = _cover(rows)
    length = min(seen.prefixlen, PREFIX_LENGTHS[seen.version][BLOCK])
    if seen.version == 6:
        length -= length % 4
    elif level == WIDE_BLOCK and count_distinct(block_key(rows, BLOCK)) * 2 <= 1 << (24 - length):
        # A few blocks far apart are targets of their own, and the space between them is none.
        return []
    return [Target(scope.narrow(seen.supernet(new_prefix=length), seen))]


def _inside_sources(rows: Rows, floors: float, is_wanted: bool) -> list[Target]:
    """Those that send a good share of the flood, or enough to be one by themselves; failing any, the busiest.

    Wanted traffic in which no sender stands out is that of many customers to a popular service, and names none.
    """
    examples, shares = tally(rows["source"], rows["weight"])
    sources, counts = np.unique_counts(rows["source"])
    # A row or two of a sample may stand for a great deal.
    is_lucky = rows["lucky"][examples]
    fewest = np.where(is_lucky | is_wanted, _FEWEST_ROWS_IN_DOUBT, _FEWEST_ROWS_OF_A_SOURCE)
    is_sure = counts[sources.searchsorted(rows["source"][examples])] >= fewest
    senders = examples[is_sure & ((shares >= _SMALLEST_INSIDE_SHARE) | (shares * floors >= 1))]
    if not len(senders) and not is_wanted and not is_lucky[0]:
        senders = examples[:1]
    return [source_of(rows[row]) for row in senders]


def _is_scattered(rows: Rows, floors: float) -> bool:
    """A few addresses in each block, each with a flood of its own, are victims one by one and no carpet."""
    counts = np.unique_counts(rows["destination"]).counts
    # From how often two rows share an address, which holds for a sample that has missed most of them.
    addresses = len(rows) * (len(rows) - 1) / max(int(counts @ (counts - 1)), 1)
    blocks = count_distinct(block_key(rows, BLOCK))
    return counts.max() > 1 and addresses <= floors and addresses < _SPREAD_IN_A_BLOCK * blocks


def _cover(rows: Rows) -> Network:
    """The smallest prefix around the destinations, bar a few strays at either end."""
    order = np.lexsort((rows["dst_lo"], rows["dst_hi"]))
    share = np.cumsum(rows["weight"][order]) / rows["weight"].sum()
    lowest, highest = (destination_of(rows[row]).network for row in order[np.searchsorted(share, (0.04, 0.96))])
    differing = (int(lowest.network_address) ^ int(highest.network_address)).bit_length()
    return lowest.supernet(differing)


def are_refusals(candidates: Candidates, indices: Iterable[int], window: Rows) -> list[int]:
    """Of these candidates, the "unreachable" messages of hosts that get about as many other packets.

    Samples and flow records seldom hold both a packet and its refusal, so conversations cannot tell.
    """
    found = []
    for index in [index for index in indices if candidates.traffic_class[index] == TrafficClass.ICMP.value]:
        rows = candidates.rows_of(index)
        if are_unreachables(rows["protocol"], rows["src_port"]).mean() > 0.9:
            provokes = np.isin(window["destination"], rows["source"]) & (window["class"] != TrafficClass.UNJUDGED.value)
            provokes &= ~are_unreachables(window["protocol"], window["src_port"])
            if window["weight"][provokes].sum() >= candidates.packets[index] / 2:
                found.append(index)
    return found


def fold(convicted: dict[Target, list[int]], candidates: Candidates, standing: list[Target]) -> dict[Target, list[int]]:
    """Without the classes that a convicted prefix around them holds, or that only get the answers of another victim.

    Of two that flood each other, the victim is the one that is `standing` from earlier windows, or else the harder hit.
    """
    prefixes = Prefixes(convicted)
    victims = list(islice((target for target in standing if not target.outbound), _MOST_VICTIMS))
    answered = _Answers(candidates)
    packets, classes = candidates.packets.tolist(), candidates.traffic_class.tolist()
    folded = {}
    for target in sorted(convicted, key=lambda target: -sum(packets[index] for index in convicted[target])):
        covered = {classes[index] for wider in prefixes.around(target) for index in convicted[wider]}
        kept = [index for index in convicted[target] if classes[index] not in covered]
        for index in [index for index in kept if classes[index] not in _NEVER_ANSWERS]:
            answers = [victim for victim in victims if index in answered.of(victim)]
            if answers and target not in victims[: victims.index(answers[0]) + 1]:
                kept.remove(index)
        if kept:
            folded[target] = kept
            if len(victims) < _MOST_VICTIMS and not target.outbound and target not in victims:
                victims.append(target)
    return folded


class Prefixes:
    """The prefixes among some targets, to look up by what lies inside them."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self._by_length: dict[tuple[int, int], dict[int, Target]] = {}
        for target in targets:
            if not target.is_address:
                network = target.network
                host_bits = network.max_prefixlen - network.prefixlen
                known = self._by_length.setdefault((network.version, host_bits), {})
                known[int(network.network_address) >> host_bits] = target

    def around(self, target: Target) -> Iterator[Target]:
        network = target.network
        for (version, host_bits), known in self._by_length.items():
            is_wider = version == network.version and host_bits > network.max_prefixlen - network.prefixlen
            if is_wider and not target.outbound and (wider := known.get(int(network.network_address) >> host_bits)):
                yield wider


class _Answers:
    """The candidates that hold little but what one victim sends."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._known: dict[Target, set[int]] = {}

    def of(self, victim: Target) -> set[int]:
        if victim not in self._known:
            rows, starts = self._candidates.rows, self._candidates.starts
            from_victim = victim.addresses.contains(rows["src_hi"], rows["src_lo"])
            sent = np.add.reduceat(from_victim, starts[:-1], dtype=np.intp)
            self._known[victim] = set(np.flatnonzero(sent > 0.8 * np.diff(starts)).tolist())
        return self._known[victim]

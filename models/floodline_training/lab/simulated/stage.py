"""A stage on which scenes send simulated packets to one target. Nothing here touches a network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_agent.packets.columns import COLUMNS, LATER_FRAGMENT, Packets, address_parts, concatenate
from floodline_common.protocols import ICMP, ICMPV6, TCP, UDP

Hosts = NDArray[np.uint64]
"""Addresses, as rows of high and low halves."""

Numbers = NDArray[Any]
Leads = ArrayLike | Callable[[int], Numbers] | None
T = TypeVar("T")

TARGETS = {4: "203.0.113.10", 6: "2001:db8:1::10"}
PREFIXES = {4: "203.0.113.0/24", 6: "2001:db8:1::/64"}
# The ranges set aside for benchmarks: where they start, and how many addresses are drawn from.
_STRANGERS = {4: ("198.18.0.0", 1 << 17), 6: ("2001:2::", 1 << 40)}
EPOCH = 1_700_000_000.0
_HEADERS = {TCP: 32, UDP: 8, ICMP: 8, ICMPV6: 8}
HELD_OUT_PORTS = np.arange(1087, 65536, 100)
"""No scene uses these unless it is told to, so that a forest can be judged on ports that it never saw."""
_NEXT_PORT_IN_USE = np.arange(1 << 16) + np.isin(np.arange(1 << 16), HELD_OUT_PORTS)


@dataclass(frozen=True)
class Peers:
    """The two ends of some conversations. Each field is one value for all, or one for each."""

    remote: Hosts
    local: Hosts
    remote_port: ArrayLike = 0
    local_port: ArrayLike = 0
    protocol: ArrayLike = UDP

    def take(self, index: Numbers) -> "Peers":
        def pick(value: ArrayLike) -> ArrayLike:
            return np.asarray(value)[index] if np.ndim(value) else value

        return Peers(
            self.remote[index], self.local[index], *map(pick, (self.remote_port, self.local_port, self.protocol))
        )


@dataclass(frozen=True)
class Traffic:
    packets: Packets
    # Which rows an attacker sent, or made a reflector send.
    attack: NDArray[np.bool_]
    inbound: NDArray[np.bool_]

    def take(self, rows: Numbers) -> "Traffic":
        return Traffic(self.packets.take(rows), self.attack[rows], self.inbound[rows])

    def beside(self, other: "Traffic") -> "Traffic":
        packets = concatenate([self.packets, other.packets])
        both = Traffic(packets, np.r_[self.attack, other.attack], np.r_[self.inbound, other.inbound])
        return both.take(np.argsort(packets.time, kind="stable"))


def _occurs_once(values: Numbers) -> NDArray[np.bool_]:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[index] == 1)


class Stage:
    """Collects what its scenes send.

    `sampling` keeps one packet in that many. With `spread`, traffic goes to that many hosts of the target's prefix.
    With `shapes_floods`, some floods come in pulses or on a ramp. Without `shows_payload`, the sensor will not see the
    payloads' first words, and without `shows_replies` it will not see what the target sends. Scenes then keep to
    rates that tell them from their opposites. The sensor starts to watch `past` seconds before time 0.
    """

    def __init__(
        self,
        seed: int | Sequence[int],
        seconds: float,
        *,
        version: int = 4,
        sampling: int = 1,
        spread: int = 1,
        epoch: float = EPOCH,
        shapes_floods: bool = False,
        shows_payload: bool = True,
        shows_replies: bool = True,
        uses_held_out_ports: bool = False,
        past: float = 0,
    ) -> None:
        self.rng = np.random.default_rng(seed)
        self.seconds, self.version, self.sampling, self.spread, self.epoch = seconds, version, sampling, spread, epoch
        self.target = PREFIXES[version] if spread > 1 else TARGETS[version]
        self.icmp = ICMP if version == 4 else ICMPV6
        self.start, self.end, self.past = 0.0, seconds, past
        self.shapes_floods, self.shows_payload = shapes_floods, shows_payload
        self.shows_replies, self._uses_held_out_ports = shows_replies, uses_held_out_ports
        # About how many packets a scene sends at most, when it chooses its own rate.
        self._most_rows = self.one_of(8000, 8000, 8000, 60_000)
        self._rate: float | None = None
        self._attack = False
        self._parts: list[dict[str, Numbers]] = []

    def play(
        self,
        scene: Callable[["Stage"], T],
        start: float = 0,
        end: float | None = None,
        *,
        rate: float | None = None,
        attack: bool = False,
    ) -> T:
        """Run a scene between two moments, at about `rate` packets a second or at a rate of its own choosing."""
        self.start, self.end, self._rate, self._attack = start, self.seconds if end is None else end, rate, attack
        return scene(self)

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def attack_rows(self) -> int:
        return sum(int(part["attack"].sum()) for part in self._parts)

    @property
    def trouble(self) -> float:
        """When something goes wrong in a scene that first runs well."""
        return max(self.start + min(1, self.duration / 2), 0)

    def rate(self, low: float, high: float, most: float = math.inf) -> float:
        """The scene's packets a second. Sampled stages get more, up to `most`, so that enough is left to see."""
        if self._rate is not None:
            return self._rate
        seconds = max(self.seconds, self.duration / 3)
        low = max(low * min(self.spread, 6), 15 * self.sampling)
        high = min(high * self.sampling**0.5 * min(self.spread, 6), self._most_rows * self.sampling / seconds)
        return self.between(min(low, most * 0.7), min(max(low, high), most))

    def heavy_rate(self, least: float) -> float:
        """The packets a second of a flood that would be honest traffic at less than `least`."""
        return max(self.rate(least, 300_000), least * min(self.spread, 2) * self.between(1, 2))

    def between(self, low: float, high: float) -> float:
        """Evenly on a logarithmic scale."""
        return math.exp(self.rng.uniform(math.log(low), math.log(max(low, high))))

    def count(self, low: float, high: float) -> int:
        return int(self.between(low, high + 1))

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def one_of(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def strangers(self, count: int) -> Hosts:
        first, size = _STRANGERS[self.version]
        hosts = np.tile(np.array(address_parts(first), np.uint64), (count, 1))
        hosts[:, 1] += self.rng.integers(1, size, count, np.uint64)
        if self.version == 6:
            hosts[:, 0] += self.rng.integers(0, 1 << 16, count, np.uint64)
        return hosts

    def targets(self, count: int) -> Hosts:
        hosts = np.tile(np.array(address_parts(TARGETS[self.version]), np.uint64), (count, 1))
        if self.spread > 1:
            number = 1 + self.rng.integers(0, self.spread, count) * 253 // (self.spread - 1)
            hosts[:, 1] = hosts[:, 1] >> np.uint64(8) << np.uint64(8) | number.astype(np.uint64)
        return hosts

    def ports(self, count: int) -> Numbers:
        return self.rng.integers(self.one_of(1024, 32768), 65536, count)

    def leads(self, count: int) -> Numbers:
        return self.rng.integers(0, 1 << 32, count)

    def numbered(self, prefix: int) -> Callable[[int], Numbers]:
        """First words that are a constant and then a sequence number, as most protocols' are."""
        return lambda count: prefix << 16 | np.arange(count) & 0xFFFF

    def popular(self, population: int, count: int, skew: float) -> Numbers:
        """Indices into a population, of which the first are the busiest. A skew of 0 makes all alike."""
        odds = np.cumsum(np.arange(1, population + 1) ** -float(skew))
        return np.asarray(np.searchsorted(odds, self.rng.random(count) * odds[-1]))

    def arrivals(self, rate: float, since: float | None = None) -> Numbers:
        since = self.start if since is None else since
        return np.sort(self.rng.uniform(since, self.end, self.rng.poisson(rate * (self.end - since))))

    def send(
        self,
        peers: Peers,
        time: ArrayLike,
        payload: ArrayLike | Callable[[int], Numbers] = 0,
        *,
        inbound: bool = True,
        flags: ArrayLike = 0,
        lead: Leads = None,
        header: ArrayLike | None = None,
        fragment: ArrayLike = 0,
        count: ArrayLike = 1,
        over: ArrayLike = 0,
        sampled: bool = False,
    ) -> None:
        """Each pair of peers sends `count` packets in the `over` seconds from `time`, as far as the scene lasts.

        `payload` and `lead` may be functions from a number of packets to their values. No `lead` means random ones.
        `sampled` says that the caller has already kept only one packet in `sampling`.
        """
        if sampled and not inbound and self.sampling > 1:
            peers = self._sampled_anew(peers)
        size = len(peers.remote)
        time, count, over = (np.broadcast_to(value, size) for value in (time, count, over))
        first, last = np.maximum(time, self.start), np.minimum(time + over, self.end)
        shown = np.where(over > 0, (last - first) / np.maximum(over, 1e-9), last >= first).clip(0, 1)
        kept = self.rng.binomial(count.astype(np.int64), shown / (1 if sampled else self.sampling))
        index = np.repeat(np.arange(size), kept)
        if not len(index):
            return

        def each(value: ArrayLike | Callable[[int], Numbers]) -> Numbers:
            if callable(value):
                return value(len(index))
            return np.asarray(value)[index] if np.ndim(value) else np.full(len(index), value)

        sizes = each(payload).astype(np.int64)
        protocol, fragments = each(peers.protocol), each(fragment)
        has_header = fragments != LATER_FRAGMENT
        headers = each(_HEADERS.get(int(protocol[0]), 0) if header is None else header) * has_header
        ends = [(peers.remote[index], each(peers.remote_port)), (peers.local[index], each(peers.local_port))]
        (source, source_port), (destination, destination_port) = ends if inbound else ends[::-1]
        if not self._uses_held_out_ports:
            source_port, destination_port = _NEXT_PORT_IN_USE[source_port], _NEXT_PORT_IN_USE[destination_port]
        ip_header = 20 if self.version == 4 else 40 + 8 * (fragments > 0)
        sizes = np.clip(sizes, 0, 1500 - ip_header - headers)
        self._parts.append(
            {
                "time": first[index] + self.rng.random(len(index)) * (last - first)[index],
                "src_hi": source[:, 0],
                "src_lo": source[:, 1],
                "dst_hi": destination[:, 0],
                "dst_lo": destination[:, 1],
                "length": ip_header + headers + sizes,
                "payload": sizes,
                "protocol": protocol,
                "src_port": source_port * has_header,
                "dst_port": destination_port * has_header,
                "tcp_flags": each(flags),
                "lead": each(self.leads if lead is None else lead) * (sizes >= 4) * has_header,
                "fragment": fragments,
                "attack": each(self._attack and inbound),
                "inbound": each(inbound),
            }
        )

    def _sampled_anew(self, peers: Peers) -> Peers:
        """A sample seldom holds both a lone packet and its answer, so the answers that it holds are to others."""
        remote, ports = peers.remote.copy(), {}
        lone = _occurs_once(remote[:, 1])
        remote[lone] = self.strangers(int(lone.sum()))
        for name in ("remote_port", "local_port"):
            if np.ndim(port := getattr(peers, name)):
                lone = _occurs_once(remote[:, 1] << np.uint64(16) | port.astype(np.uint64))
                ports[name] = np.where(lone, self.rng.permutation(port), port)
        return replace(peers, remote=remote, **ports)

    def traffic(self) -> Traffic:
        if not self._parts:
            return Traffic(Packets.zeros(), np.zeros(0, bool), np.zeros(0, bool))
        order = np.argsort(np.concatenate([part["time"] for part in self._parts]), kind="stable")
        types: dict[str, Any] = {**COLUMNS, "attack": bool, "inbound": bool}
        columns: dict[str, Any] = {
            name: np.concatenate([part[name].astype(types[name]) for part in self._parts])[order]
            for name in self._parts[0]
        }
        columns["time"] += self.epoch
        attack, inbound = columns.pop("attack"), columns.pop("inbound")
        return Traffic(Packets(**columns, weight=np.full(len(order), self.sampling, np.float32)), attack, inbound)

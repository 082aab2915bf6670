"""Simulated floods that need no connection or reflector. Each returns the vectors that it may rightly be called."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from floodline_agent.detect.measure.traffic_class import REFLECTOR_PORTS
from floodline_agent.packets.columns import FIRST_FRAGMENT, LATER_FRAGMENT
from floodline_common.protocols import ACK, ESP, FIN, GRE, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import volumes
from floodline_training.lab.simulated.honest_udp import DNS_QUERY_FLAGS, dns_leads, rebuff
from floodline_training.lab.simulated.sessions import Sizes, steady, varied
from floodline_training.lab.simulated.stage import Hosts, Numbers, Peers, Stage

Flood = Callable[[Stage], tuple[str, ...]]

_ECN, _URGENT, _EVERY_FLAG = 0xC0, 0x20, 0x3F
MTU_PAYLOAD = 1480


@dataclass(frozen=True)
class Senders:
    """For each packet of a flood: when, and from which of its sources."""

    times: Numbers
    index: Numbers
    hosts: Hosts
    population: int

    def __len__(self) -> int:
        return len(self.times)


def draw_senders(
    stage: Stage, rate: float, population: int | None = None, skew: float = 0.0, *, flat: bool = False
) -> Senders:
    """Steady, in pulses or on a ramp. A population of 0 forges an address for each packet; None leaves it to chance."""
    times = stage.arrivals(rate / stage.sampling)
    if stage.duration > 2 and stage.shapes_floods and not flat:
        phase = (times - stage.start) / stage.duration
        shape = stage.one_of(1, 1, 1, 1, np.minimum(phase * 1.5, 1), (phase * stage.duration / 3) % 1 < 0.6)
        times = times[stage.rng.random(len(times)) < shape]
    if population is None:
        population = (
            stage.one_of(1, 1, stage.count(2, 20), stage.count(20, 200), stage.count(20, 5000), 0, 0)
            if stage.spread == 1
            else stage.one_of(0, 500)
        )
        population = min(population, max(int(rate / volumes.BOT), 1))
    if population == 0:
        return Senders(times, np.arange(len(times)), stage.strangers(len(times)), max(len(times), 1))
    index = stage.popular(population, len(times), skew)
    return Senders(times, index, stage.strangers(population)[index], population)


def aimed(stage: Stage, senders: Senders, source_port: ArrayLike, port: ArrayLike, protocol: ArrayLike) -> Peers:
    return Peers(senders.hosts, stage.targets(len(senders)), source_port, port, protocol)


def tool_sizes(stage: Stage, empty: float) -> Sizes:
    if stage.chance(empty):
        return steady(0)
    low, high = sorted((stage.count(1, 1400), stage.count(300, 1472)))
    fixed = stage.one_of(stage.count(1, 1472), stage.count(1, 1472), 512, 1024, 1400, 1472)
    sizes: Sizes = stage.one_of(steady(fixed), steady(fixed), lambda count: stage.rng.integers(low, high + 1, count))
    return sizes


def _tcp_peers(stage: Stage, senders: Senders) -> Peers:
    count, port = len(senders), stage.one_of(80, 80, 443, stage.count(1, 1024) - 1, stage.count(1024, 65535))
    many = senders.population >= 20
    # At these rates, random ports from a few sources are a scan. `lookalikes` has them at a flood's.
    ports = stage.one_of(port, stage.ports(count)) if many else port
    if not many and stage.chance(0.1):
        ports = stage.rng.choice((21, 22, 80, 443, 8080)[: stage.count(2, 5)], count)
    fixed = (senders.population >= count / 2 or (many and np.ndim(ports))) and stage.chance(0.25)
    return aimed(stage, senders, stage.ports(1)[0] if fixed else stage.ports(count), ports, TCP)


def answer(
    stage: Stage, peers: Peers, times: Numbers, flags: int = 0, payload: int = 0, header: int | None = None
) -> None:
    """The victim answers all, some or none."""
    share = stage.one_of(0, 1, 1, stage.rng.random())
    count = stage.rng.random(len(times)) < share
    stage.send(peers, times + 5e-5, payload, inbound=False, flags=flags, header=header, count=count, sampled=True)


def syn_flood(stage: Stage) -> tuple[str, ...]:
    senders = draw_senders(stage, stage.rate(100, 500_000))
    peers = _tcp_peers(stage, senders)
    if stage.chance(0.1) and stage.spread == 1:
        peers = aimed(stage, senders, stage.one_of(20, stage.ports(1)[0]), stage.one_of(80, stage.ports(1)[0]), TCP)
    header = stage.one_of(20, 20, 20, 24, 32, 40, 40, stage.rng.choice((20, 32, 40, 44), len(senders)))
    flags, sizes = stage.one_of(SYN, SYN, SYN, SYN | _ECN), tool_sizes(stage, 0.8)
    stage.send(peers, senders.times, sizes, flags=flags, header=header, lead=0x58585858, sampled=True)
    answer(stage, peers, senders.times, reply := stage.one_of(SYN | ACK, SYN | ACK, RST | ACK), header=24)
    if reply & SYN and senders.population < 20 and stage.chance(0.5):
        # A sender that uses its own address has a kernel that knows nothing of these connections.
        answered = stage.rng.random(len(senders)) < stage.one_of(0.95, stage.rng.random())
        stage.send(peers, senders.times + 2e-4, flags=RST, header=20, count=answered, sampled=True)
        return ("syn-flood", "rst-flood")
    return ("syn-flood",)


def ack_flood(stage: Stage) -> tuple[str, ...]:
    senders = draw_senders(stage, stage.rate(150, 500_000))
    peers, flags = _tcp_peers(stage, senders), stage.one_of(ACK, ACK, PSH | ACK, FIN | ACK)
    lead, header = stage.one_of(None, 0x58585858), stage.one_of(20, 20, 20, 32)
    stage.send(peers, senders.times, tool_sizes(stage, 0.45), flags=flags, header=header, lead=lead, sampled=True)
    answer(stage, peers, senders.times, RST, header=20)
    return ("ack-flood",)


def rst_flood(stage: Stage) -> tuple[str, ...]:
    senders = draw_senders(stage, stage.rate(150, 500_000))
    flags = stage.one_of(RST, RST, RST | ACK, RST | FIN, FIN, FIN | PSH | _URGENT, PSH, _URGENT, 0, _EVERY_FLAG)
    stage.send(_tcp_peers(stage, senders), senders.times, tool_sizes(stage, 0.8), flags=flags, header=20, sampled=True)
    return ("rst-flood" if flags & (RST | SYN) == RST else "tcp-flag-flood",)


def syn_ack_reflection(stage: Stage) -> tuple[str, ...]:
    single = stage.spread == 1 and stage.chance(0.25)
    senders = draw_senders(stage, stage.rate(150, 300_000), 1 if single else stage.count(10, 100_000))
    count = len(senders)
    services = stage.one_of(80, 443, stage.rng.choice((80, 443, 22, 21, 179), senders.population)[senders.index])
    source_ports, ports = (
        (stage.ports(count), stage.one_of(80, stage.count(1, 65535)))
        if single
        else (services, stage.one_of(stage.ports(count), 80))
    )
    peers = aimed(stage, senders, source_ports, ports, TCP)
    flags = np.where(stage.rng.random(count) < stage.one_of(0, 0.05, 0.2), RST | ACK, SYN | ACK)
    stage.send(peers, senders.times, flags=flags, header=stage.one_of(20, 24, 24, 40), sampled=True)
    answer(stage, peers, senders.times, RST, header=20)
    return ("syn-ack-reflection",)


def udp_flood(stage: Stage) -> tuple[str, ...]:
    rate = stage.rate(150, 500_000)
    senders = draw_senders(stage, rate)
    count, sizes = len(senders), tool_sizes(stage, 0.15)
    port = stage.one_of(80, 443, 0, stage.count(54, 1024), stage.count(1024, 65535), stage.count(1024, 65535), 27015)
    if not stage.shows_replies and rate < volumes.REQUESTS.honest and 12 < sizes(9).mean() < 200:
        # With its answers unseen, a server's own port gets as much as this.
        port = stage.one_of(80, 443, 0)
    sockets = stage.ports(senders.population)[senders.index]
    source_ports, ports = stage.one_of(
        (stage.ports(count), port),
        (stage.ports(count), port),
        (stage.ports(count), stage.ports(count)),
        (sockets, stage.ports(count)),
        (sockets + stage.rng.integers(0, stage.count(1, 10), count) & 0xFFFF, None),
    )
    lead = stage.one_of(None, 0, 0x58585858)
    if ports is None:
        # A few steady sockets are a stream in all but their port, their emptiness or their sameness in a crowd.
        ports = port
        if senders.population >= 30:
            sizes, lead = steady(stage.count(1, 1472)), 0x58585858
        elif stage.chance(0.5):
            ports = stage.one_of(80, 80, 0, 22)
        else:
            sizes, lead = steady(stage.one_of(0, 0, 1, stage.count(1, 12))), 0
    elif senders.population == 1 and source_ports is sockets:
        # All but empty, this would be a scan.
        sizes = steady(stage.count(16, 1472))
    if senders.population >= 50 and stage.chance(0.2):
        # Forged sources with one port between them.
        source_ports = stage.one_of(0, 80, stage.ports(1)[0], stage.ports(1)[0])
    elif stage.chance(0.15):
        # A service's port, but not its replies.
        source_ports = stage.one_of(53, 53, 123, *stage.rng.choice(list(REFLECTOR_PORTS), 2))
        ports, sizes = stage.one_of((80, sizes), (stage.one_of(53, port), steady(stage.one_of(0, 0, 1, 8))))
    peers = aimed(stage, senders, source_ports, ports, UDP)
    stage.send(peers, senders.times, sizes, lead=lead, sampled=True)
    if stage.chance(0.3):
        rebuff(stage, peers.take(np.unique(senders.index, return_index=True)[1]))
    if np.ndim(source_ports):
        return ("udp-flood",)
    return ("udp-flood", f"{REFLECTOR_PORTS.get(source_ports, 'udp')}-amplification")


def udp_socket_flood(stage: Stage) -> tuple[str, ...]:
    """A script that sends one buffer as fast as it can, from a socket in each of its threads."""
    rate, sockets = stage.heavy_rate(volumes.SMALL_STREAM.flood), stage.one_of(1, stage.count(1, 50))
    senders = draw_senders(stage, rate, stage.one_of(1, 1, stage.count(1, 5), stage.count(1, 100)), flat=True)
    source_ports = stage.ports(sockets)[stage.rng.integers(0, sockets, len(senders))]
    size = stage.one_of(1024, 1024, 1000, 512, 32, stage.count(13, 1100), stage.count(13, 1100))
    ports = stage.one_of(443, 8080, stage.count(54, 65535), stage.ports(1)[0])
    if stage.sampling == 1 and rate > 8000 and stage.chance(0.2):
        # Far faster than any scan of UDP.
        ports, size = stage.ports(len(senders)), stage.one_of(0, 1)
    peers = aimed(stage, senders, source_ports, ports, UDP)
    stage.send(peers, senders.times, size, lead=stage.one_of(None, 0, int(stage.leads(1)[0])), sampled=True)
    if stage.chance(0.5):
        rebuff(stage, peers.take(np.unique(senders.index, return_index=True)[1]))
    return ("udp-flood",)


def icmp_flood(stage: Stage) -> tuple[str, ...]:
    echo, reply, unreachable = (8, 0, 3) if stage.version == 4 else (128, 129, 1)
    kind = stage.one_of(echo, echo, echo, unreachable, reply)
    senders = draw_senders(stage, stage.rate(800 if kind == reply else 150, 300_000))
    peers = aimed(stage, senders, kind, 0, stage.icmp)
    sizes = stage.one_of(tool_sizes(stage, 0.3), tool_sizes(stage, 0.3), steady(56))
    stage.send(peers, senders.times, sizes, lead=stage.one_of(None, 0, 0x58585858), sampled=True)
    if kind == echo:
        answer(stage, replace(peers, remote_port=0, local_port=reply), senders.times, payload=56)
    return ("icmp-flood",)


def send_datagrams(stage: Stage, peers: Peers, times: Numbers, sizes: Numbers, lead: ArrayLike | None) -> None:
    """In fragments where they are too large."""
    rest = np.maximum(sizes.astype(int) + 8 - MTU_PAYLOAD, 0)
    stage.send(peers, times, sizes, lead=lead, fragment=(rest > 0) * FIRST_FRAGMENT, sampled=True)
    for size, count in ((MTU_PAYLOAD, rest // MTU_PAYLOAD), (rest % MTU_PAYLOAD, rest % MTU_PAYLOAD > 0)):
        stage.send(peers, times + 2e-5, size, fragment=LATER_FRAGMENT, count=count, sampled=True)


def fragment_flood(stage: Stage) -> tuple[str, ...]:
    size = stage.one_of(stage.between(1600, 9000), stage.between(1480, 65_000))
    whole = stage.chance(0.7)
    senders = draw_senders(stage, stage.rate(150, 300_000) / (np.ceil(size / MTU_PAYLOAD) if whole else 1))
    count = len(senders)
    peers = aimed(stage, senders, stage.ports(count), stage.one_of(80, stage.ports(count), stage.ports(1)[0]), UDP)
    if stage.chance(0.3):
        peers = aimed(stage, senders, 8 if stage.version == 4 else 128, 0, stage.icmp)
    elif whole and stage.chance(0.25):
        # From one socket, only the port tells it from a speed test.
        peers = aimed(stage, senders, stage.ports(1)[0], 80, UDP)
    if whole:
        send_datagrams(stage, peers, senders.times, np.full(count, size), stage.one_of(None, 0x58585858))
    else:
        fragment = stage.one_of(FIRST_FRAGMENT, LATER_FRAGMENT, LATER_FRAGMENT)
        sizes = steady(stage.one_of(stage.count(8 if senders.population > 3 else 200, 1480), 1480))
        stage.send(peers, senders.times, sizes, fragment=fragment, lead=stage.one_of(None, 0), sampled=True)
    return ("fragment-flood", "udp-flood" if peers.protocol == UDP else "icmp-flood")


def gre_flood(stage: Stage) -> tuple[str, ...]:
    senders = draw_senders(stage, stage.rate(150, 300_000), stage.one_of(0, stage.count(8, 5000)))
    sizes = steady(stage.one_of(544, 558, stage.count(28, 1400)))
    stage.send(aimed(stage, senders, 0, 0, GRE), senders.times, sizes, lead=0x00000800, sampled=True)
    return ("gre-flood",)


def protocol_flood(stage: Stage) -> tuple[str, ...]:
    """IP packets with protocol numbers that nobody uses, or of IPsec from forged sources."""
    senders = draw_senders(stage, stage.rate(150, 300_000))
    protocols = stage.rng.choice(np.r_[stage.one_of(59, 143) : 253], len(senders))
    protocol = stage.one_of(protocols, 255, *[ESP] * (senders.population >= len(senders)))
    stage.send(aimed(stage, senders, 0, 0, protocol), senders.times, tool_sizes(stage, 0.3), sampled=True)
    return ("ip-flood",)


def dns_query_flood(stage: Stage) -> tuple[str, ...]:
    rate = stage.rate(600, 300_000)
    # Bots with their own addresses must each ask faster than an honest machine does.
    bots = stage.count(30, min(rate / 50, 5000)) if rate > 1500 else 0
    # One machine is a load generator, unless it repeats one query to the letter.
    repeats = stage.shows_payload and stage.chance(0.2)
    senders = draw_senders(stage, rate, stage.count(1, 4) if repeats else stage.one_of(0, bots))
    count, size = len(senders), stage.count(17, 80)
    forged = senders.population >= count
    sizes = stage.one_of(steady(size), varied(stage, size, stage.rng.uniform(0.01, 0.25 if forged else 0.05)))
    peers = aimed(
        stage, senders, stage.one_of(stage.ports(count), stage.ports(senders.population)[senders.index]), 53, UDP
    )
    lead = stage.one_of(dns_leads(stage, count, DNS_QUERY_FLAGS), dns_leads(stage, count, DNS_QUERY_FLAGS), 0x12340100)
    stage.send(
        peers, senders.times, size if repeats else sizes, lead=DNS_QUERY_FLAGS if repeats else lead, sampled=True
    )
    answer(stage, peers, senders.times, payload=120)
    return ("dns-query-flood",)


def game_query_flood(stage: Stage) -> tuple[str, ...]:
    senders = draw_senders(stage, stage.rate(300, 200_000))
    ports = stage.one_of(stage.ports(len(senders)), stage.ports(senders.population)[senders.index])
    peers = aimed(stage, senders, ports, 27015, UDP)
    stage.send(peers, senders.times, stage.one_of(25, 25, 9, 14), lead=0xFFFFFFFF, sampled=True)
    answer(stage, peers, senders.times, payload=110)
    return ("game-query-flood",)

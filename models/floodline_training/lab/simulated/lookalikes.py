"""Simulated floods with the ports, sizes and first bytes of honest traffic. Nobody wants them, or they are too many."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from floodline_agent.detect.measure.traffic_class import REFLECTOR_PORTS
from floodline_common.protocols import ACK, FIN, GRE, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import volumes
from floodline_training.lab.simulated.floods import Flood, aimed, answer, draw_senders, tool_sizes
from floodline_training.lab.simulated.honest_udp import refuse
from floodline_training.lab.simulated.near_misses import NTP, SIP, STUN, Service, serve
from floodline_training.lab.simulated.sessions import GET, TLS_RECORD, mixed, steady, varied
from floodline_training.lab.simulated.stage import Numbers, Peers, Stage

_QUIC_INITIAL = 0xC3000000


def imitation(scene: Callable[[Stage], None], least: float) -> Flood:
    """What an honest scene sends in, without its handshakes, to a target that neither asked for it nor serves it."""

    def flood(stage: Stage) -> tuple[str, ...]:
        seed, rate = int(stage.leads(1)[0]), stage.heavy_rate(least)
        model = Stage(seed, stage.end, version=stage.version, sampling=stage.sampling, spread=stage.spread, epoch=0)
        model.play(scene, stage.start, rate=rate)
        traffic = model.traffic()
        copied = traffic.packets.take(traffic.inbound & (traffic.packets.tcp_flags & (SYN | FIN | RST) == 0))
        if not len(copied):
            return ("udp-flood",)
        # A scene that cannot reach the rate is played over itself.
        copies = max(round(rate * stage.duration / stage.sampling / len(copied)), 1)
        copied = copied.take(np.tile(np.arange(len(copied)), copies))
        times = stage.rng.uniform(stage.start, stage.end, len(copied))
        remote, local = np.c_[copied.src_hi, copied.src_lo], np.c_[copied.dst_hi, copied.dst_lo]
        peers = Peers(remote, local, copied.src_port, copied.dst_port, copied.protocol)
        header = copied.length.astype(int) - copied.payload - (20 if stage.version == 4 else 40)
        stage.send(peers, times, copied.payload, flags=copied.tcp_flags, lead=copied.lead, header=header, sampled=True)
        if (protocol := copied.protocol[0]) == TCP:
            answer(stage, peers, times, RST, header=20)
            return ("ack-flood",)
        _maybe_refuse(stage, peers, times)
        if protocol != UDP:
            return ("gre-flood" if protocol == GRE else "ip-flood",)
        reflected = f"{REFLECTOR_PORTS.get(int(copied.src_port[0]), 'udp')}-amplification"
        return ("dns-query-flood" if copied.dst_port[0] == 53 else "udp-flood", reflected)

    return flood


def _maybe_refuse(stage: Stage, peers: Peers, times: Numbers) -> None:
    """The port is closed, or a firewall drops what comes to it."""
    if stage.chance(0.5):
        refuse(stage, peers, times)


def _sockets(stage: Stage, bots: int, bot: Numbers) -> Numbers:
    each = stage.one_of(1, 1, 1, stage.count(1, 8))
    return np.asarray(stage.ports(bots * each)[bot * each + stage.rng.integers(0, each, len(bot))])


def ack_socket_flood(stage: Stage) -> tuple[str, ...]:
    """Bots that each keep one pair of ports, so that their segments look like connections that began earlier."""
    rate = stage.heavy_rate(volumes.SMALL_STREAM.flood)
    # A few even senders are an upload, unless the target is seen to reset them.
    is_reset = stage.shows_replies and stage.chance(0.6)
    bots = stage.count(1 if is_reset else 12, min(rate / volumes.BOT, 3000))
    senders = draw_senders(stage, rate, bots, stage.rng.uniform(0, 0.8) * is_reset, flat=True)
    port = stage.one_of(80, 443, 443, 22, stage.count(1, 65535))
    peers = aimed(stage, senders, _sockets(stage, bots, senders.index), port, TCP)
    sizes = stage.one_of(tool_sizes(stage, 0.3 * (is_reset or stage.sampling == 1)), steady(stage.count(1200, 1460)))
    flags, lead = stage.one_of(ACK, PSH | ACK), stage.one_of(None, 0, TLS_RECORD, GET)
    stage.send(peers, senders.times, sizes, flags=flags, header=stage.one_of(20, 32), lead=lead, sampled=True)
    if is_reset:
        told = stage.rng.random(len(senders)) < stage.one_of(1, 1, stage.between(0.02, 1))
        stage.send(peers, senders.times + 5e-5, inbound=False, flags=RST, header=20, count=told, sampled=True)
    return ("ack-flood",)


def udp_bot_flood(stage: Stage) -> tuple[str, ...]:
    """Bots that each keep one socket, and send what a stream would to a port where streams go."""
    bots = stage.one_of(stage.count(1, volumes.FEW), stage.count(8, 40), stage.count(8, 40), stage.count(40, 2000))
    size = stage.one_of(1200, 1316, 1400, 1472, stage.count(1150, 1472), stage.count(20, 1150))
    rate = stage.heavy_rate(volumes.one_way(size, bots).flood)
    if not stage.shows_replies:
        # Callers and players are as even as bots, but slower.
        bots = min(bots, int(rate / 250))
    senders = draw_senders(stage, rate, bots, flat=True)
    port = stage.one_of(443, 443, 5004, 5201, 51820, 1194, 4500, 3478, 514, 27015, stage.count(1, 65535))
    peers = aimed(stage, senders, _sockets(stage, bots, senders.index), port, UDP)
    sizes = stage.one_of(steady(size), steady(size), varied(stage, size, 0.05))
    lead = stage.one_of(None, None, 0, stage.numbered(0x8060), 0x04000000, 0x47010010)
    stage.send(peers, senders.times, sizes, lead=lead, sampled=True)
    _maybe_refuse(stage, peers, senders.times)
    return ("udp-flood",)


def port_sweep_flood(stage: Stage) -> tuple[str, ...]:
    """SYNs from one machine or a few to ever-changing ports: a scan, but for its speed and that it does not end."""
    rate = stage.heavy_rate(max(volumes.SCAN.flood, volumes.SCAN.flood / stage.duration))
    senders = draw_senders(stage, rate, stage.one_of(1, 1, stage.count(1, 10)), flat=True)
    count = len(senders)
    counted = (stage.count(1, 65535) + np.arange(count) * stage.sampling) % 65535 + 1
    ports = stage.one_of(counted, stage.rng.integers(1, stage.one_of(1024, 65536, 65536), count))
    peers = aimed(stage, senders, stage.one_of(stage.ports(1)[0], stage.ports(count)), ports, TCP)
    stage.send(peers, senders.times, flags=SYN, header=stage.one_of(20, 20, 24, 40), sampled=True)
    answer(stage, peers, senders.times, RST | ACK, header=20)
    return ("syn-flood",)


def _ask_in_vain(stage: Stage, service: Service, least: float) -> tuple[str, ...]:
    population = stage.one_of(0, 0, 1, stage.count(2, 300))
    senders = draw_senders(stage, stage.heavy_rate(least), population, flat=True)
    sockets = stage.ports(senders.population)[senders.index]
    peers = aimed(stage, senders, stage.one_of(sockets, stage.ports(len(senders)), service.port), service.port, UDP)
    sizes = varied(stage, service.request, stage.one_of(0, service.spread))
    stage.send(peers, senders.times, sizes, lead=stage.one_of(*service.leads), sampled=True)
    _maybe_refuse(stage, peers, senders.times)
    return ("udp-flood", f"{REFLECTOR_PORTS.get(service.port, 'udp')}-amplification")


def request_flood(stage: Stage) -> tuple[str, ...]:
    """Well-formed requests for the time, an address or a call, which the target does not answer."""
    other = Service(stage.count(1, 65535), stage.count(16, 600), 0.2, 0, (int(stage.leads(1)[0]),))
    return _ask_in_vain(stage, stage.one_of(NTP, NTP, SIP, SIP, STUN, other), volumes.SMALL_STREAM.flood)


def served_port_flood(stage: Stage) -> tuple[str, ...]:
    """Datagrams to a port whose server answers its own clients, and none of these."""
    start, end, rate = stage.start, stage.end, stage.heavy_rate(volumes.REQUESTS.flood)
    port = stage.one_of(443, 443, 3478, 27015, stage.count(1024, 65535))
    service = Service(port, stage.count(20, 600), stage.one_of(0, 0.3), stage.count(40, 1300), (TLS_RECORD,))
    senders = draw_senders(stage, rate, stage.one_of(0, 0, stage.count(1, rate / volumes.BOT)), flat=True)
    peers = aimed(stage, senders, stage.ports(len(senders)), port, UDP)
    sizes = stage.one_of(varied(stage, service.request, service.spread), tool_sizes(stage, 0.1))
    stage.send(peers, senders.times, sizes, lead=stage.one_of(None, *service.leads), sampled=True)
    stage.play(lambda stage: serve(stage, service), min(start, -stage.past), end, rate=rate / stage.between(8, 200))
    return ("udp-flood",)


def spraying_flood(stage: Stage) -> tuple[str, ...]:
    """Datagrams from a machine or two to a whole prefix, as a hacked server sends them."""
    rate = max(stage.rate(500, 30_000), volumes.REQUESTS.flood * stage.between(1, 2))
    senders = draw_senders(stage, rate, stage.count(1, 2), flat=True)
    peers = aimed(stage, senders, 0, 0, UDP)
    # A socket for each victim, or for each datagram.
    by_victim, anew = stage.ports(256)[peers.local[:, 1] & np.uint64(255)], stage.ports(len(senders))
    source_ports = stage.one_of(by_victim, anew) if stage.spread > 1 else anew
    port = stage.one_of(80, 443, stage.count(1024, 65535), stage.count(1024, 65535))
    peers = replace(peers, remote_port=source_ports, local_port=port)
    stage.send(peers, senders.times, tool_sizes(stage, 0), lead=stage.one_of(None, 0), sampled=True)
    _maybe_refuse(stage, peers, senders.times)
    return ("udp-flood",)


def quic_flood(stage: Stage) -> tuple[str, ...]:
    """First packets of QUIC connections that never go on. A server that listens answers some of them."""
    senders = draw_senders(stage, stage.heavy_rate(volumes.REQUESTS.flood), stage.one_of(0, stage.count(1, 300)))
    peers = aimed(stage, senders, stage.ports(len(senders)), 443, UDP)
    sizes = mixed(stage, steady(1200), steady(stage.one_of(1250, 1350)), stage.one_of(0, 1, 0.5))
    stage.send(peers, senders.times, sizes, lead=_QUIC_INITIAL, sampled=True)
    answer(stage, peers, senders.times, payload=stage.one_of(90, 1200))
    return ("udp-flood",)

"""Simulated honest traffic over UDP and other protocols, and the scanning that is not worth an alarm."""

import numpy as np

from floodline_agent.detect.measure.traffic_class import DNS_REPLY_BIT
from floodline_agent.packets.columns import FIRST_FRAGMENT, LATER_FRAGMENT
from floodline_common.protocols import ACK, ESP, FIN, GRE, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import honest_tcp, volumes
from floodline_training.lab.simulated.sessions import mixed, shares, steady, stream, varied
from floodline_training.lab.simulated.stage import Leads, Numbers, Peers, Stage

DNS_QUERY_FLAGS = 0x0100
_RTP = 0x8060


def udp_clients(stage: Stage, count: int, port: int) -> Peers:
    return Peers(stage.strangers(count), stage.targets(count), stage.ports(count), port)


def udp_servers(stage: Stage, count: int, servers: int, port: int) -> Peers:
    remote = stage.strangers(servers)[stage.popular(servers, count, 0.8)]
    return Peers(remote, stage.targets(count), port, stage.ports(count))


def dns_leads(stage: Stage, count: int, flags: int) -> Numbers:
    return stage.rng.integers(0, 1 << 16, count) << 16 | flags


def rebuff(stage: Stage, peers: Peers) -> None:
    """The target tells these peers, each second, that their packets reach a closed port."""
    kind, code = (3, 3) if stage.version == 4 else (1, 4)
    refused = Peers(peers.remote[:500], peers.local[:500], code, kind, stage.icmp)
    for second in np.arange(stage.start, stage.end):
        stage.send(refused, second, 60, inbound=False)


def refuse(stage: Stage, peers: Peers, times: Numbers) -> None:
    """A closed port's answers to sampled datagrams, which kernels limit: Linux to 1,000 a second, the BSDs to 200."""
    kind, code = (3, 3) if stage.version == 4 else (1, 4)
    machines = len(np.unique(peers.remote[:, 1])) * stage.sampling
    rate = stage.one_of(min(machines, 1000), min(machines, 1000), 200, np.inf)
    told = stage.rng.random(len(times)) * len(times) * stage.sampling < rate * stage.duration
    refused = Peers(peers.remote, peers.local, code, kind, stage.icmp)
    stage.send(refused, times + 5e-5, stage.one_of(28, 76, 520), inbound=False, count=told, sampled=True)


def _quic_leads(stage: Stage) -> Leads:
    """A short header: five protected bits, and then the connection's id unless that is empty."""
    connection = int(stage.leads(1)[0]) >> 8
    leads: Leads = stage.one_of(None, lambda count: stage.rng.integers(0x40, 0x60, count) << 24 | connection)
    return leads


def quic_download(stage: Stage) -> None:
    rate, count = stage.rate(300, 300_000), stage.count(1, 40) * stage.spread
    peers, rates = udp_servers(stage, count, stage.count(1, count), 443), rate * shares(stage, count, 1.5)
    stage.send(peers, stage.start + stage.one_of(-5, 0), 1250, inbound=False)
    full = steady(int(stage.rng.integers(1200, 1453)))
    stream(
        stage,
        peers,
        rates,
        mixed(stage, varied(stage, 60, 1), full, stage.one_of(0.9, 0.95, 1)),
        lead=_quic_leads(stage),
    )
    acknowledgements = varied(stage, stage.between(28, 50), stage.one_of(0.02, 0.1))
    stream(stage, peers, rates / stage.between(2, 20), acknowledgements, inbound=False, lead=_quic_leads(stage))


def quic_server(stage: Stage) -> None:
    life, acknowledgements = stage.between(0.2, 20), stage.between(4, 400)
    opened = stage.arrivals(min(stage.rate(200, 100_000) / (acknowledgements + 2), 2000), stage.start - life)
    peers = udp_clients(stage, len(opened), 443)
    count = np.ceil(acknowledgements * stage.rng.lognormal(-0.5, 1, len(opened)))
    stage.send(peers, opened, 1250, count=2, over=0.03)
    small = mixed(stage, varied(stage, stage.between(30, 50), 0.12), varied(stage, 300, 0.7), stage.between(0.005, 0.3))
    stage.send(peers, opened + 0.03, small, count=count, over=life)
    stage.send(peers, opened + 0.01, 1350, inbound=False, count=count, over=life)


def video(stage: Stage) -> None:
    """One-way streams, such as cameras and broadcast feeds, or a UDP speed test."""
    count = stage.one_of(1, 1, stage.count(1, 16), stage.count(1, 60))
    remote = stage.strangers(count if count > 16 else stage.one_of(1, count))
    size = stage.one_of(1316, 1328, 1448, 1470, 1200, stage.between(1150, 1472), stage.between(64, 1400))
    most = volumes.one_way(size, count).honest
    rate = max(stage.rate(100, 200_000, most), 40 * count)
    sizes = stage.one_of(steady(size), mixed(stage, varied(stage, 500, 0.7), steady(size), 0.85))
    # A header, or ciphertext, or a constant where it is a speed test's clock.
    lead = stage.one_of(stage.numbered(_RTP), stage.numbered(0), None, *[0x47010010, 0x000312AB] * (count <= 16))
    port = stage.one_of(5001, 5004, 5201, 1234)
    if stage.chance(0.6):
        port = stage.one_of(stage.ports(count), stage.count(1024, 65535), 443)
    peers = Peers(np.resize(remote, (count, 2)), stage.targets(count), stage.ports(count), port)
    stream(stage, peers, rate * shares(stage, count, 0.5), sizes, lead=lead)
    if rate < 700 and stage.chance(0.2):
        # The viewer has gone, and the camera has not noticed.
        rebuff(stage, peers)


def tunnel(stage: Stage) -> None:
    """WireGuard, OpenVPN, IPsec or GRE, with whatever sizes pass through it."""
    count = stage.one_of(1, stage.count(1, 8), stage.count(1, 400))
    protocol, port = stage.one_of(
        (UDP, 51820),
        (UDP, 1194),
        (UDP, 4500),
        (UDP, 4500),
        (ESP, 0),
        (GRE, 0),
        (UDP, stage.one_of(53, 443, 2152, stage.count(1024, 65535))),
    )
    count = min(count, 12) if protocol == GRE else count
    remote_port = stage.one_of(port, stage.ports(count)) if port else 0
    local_port = stage.one_of(port, port, stage.ports(count)) if port and count <= 2 else port
    peers = Peers(stage.strangers(count), stage.targets(count), remote_port, local_port, protocol)
    rates = stage.rate(100, 150_000, volumes.unless_answered(stage, volumes.LARGE_STREAM)) * shares(stage, count, 1.5)
    small = varied(stage, stage.between(70, 160), stage.rng.uniform(0.03, 0.7))
    sizes = mixed(stage, small, steady(int(stage.rng.integers(1300, 1460))), stage.one_of(0.01, 0.2, 0.6, 0.98))
    lead = stage.one_of(stage.leads(count), 0x04000000 if port == 51820 else stage.leads(count))
    stream(stage, peers, rates, sizes, lead=lead)
    stream(stage, peers, rates * stage.between(0.3, 2), small, inbound=False, lead=lead)


def fragmented(stage: Stage) -> None:
    """A tunnel whose packets are a little too large for the path, or a speed test with large datagrams."""
    count, pieces = stage.count(1, 2), stage.one_of(2, 2, 6, stage.count(3, 44))
    port = (
        stage.one_of(4500, 51820, 5201, stage.count(1024, 65535))
        if pieces == 2
        else stage.one_of(5201, 2049, stage.count(1024, 65535))
    )
    peers = Peers(stage.strangers(count), stage.targets(count), stage.one_of(port, stage.ports(count)), port)
    datagrams = stage.rate(100, 50_000) / pieces / count * stage.duration
    for fragment, size, number in (
        (FIRST_FRAGMENT, 1472, 1),
        (LATER_FRAGMENT, 1480, pieces - 2),
        (LATER_FRAGMENT, int(stage.between(16, 120)) if pieces == 2 else 800, 1),
    ):
        stage.send(peers, stage.start, size, fragment=fragment, count=datagrams * number, over=stage.duration)
    if port != 5201:
        stream(stage, peers, datagrams / stage.duration / 2, steady(96), inbound=False)


def calls(stage: Stage) -> None:
    """A voice gateway or a conference server."""
    count = max(int(stage.rate(100, 60_000) / 50), 1)
    count = min(count, 20_000)
    trunks = stage.one_of(count, stage.count(1, count))
    remote = stage.strangers(trunks)[stage.popular(trunks, count, 0)]
    conference = stage.chance(0.3)
    peers = Peers(remote, stage.targets(count), stage.ports(count), 3478 if conference else stage.ports(count))
    sizes = stage.one_of(steady(172), steady(32), steady(182), varied(stage, 100, 0.25))
    sizes = mixed(stage, varied(stage, 100, 0.3), varied(stage, 1050, 0.1), 0.5) if conference else sizes
    for inbound in (True, False):
        stream(stage, peers, 50, sizes, inbound=inbound, lead=stage.numbered(_RTP))


def game_server(stage: Stage) -> None:
    ticks = stage.between(10, 128)
    count = min(max(int(stage.rate(200, 40_000) / ticks), 4), 5000)
    peers = udp_clients(stage, count, 27015)
    if stage.chance(0.3):
        peers = Peers(peers.remote, peers.local, 27005, 27015)
    sizes = varied(stage, stage.between(20, 200), stage.rng.uniform(0.1, 0.6))
    stream(stage, peers, ticks, sizes, lead=stage.one_of(None, stage.numbered(0), stage.leads(count)))
    stream(stage, peers, ticks, varied(stage, 300, 0.5), inbound=False)
    browsers = stage.arrivals(stage.between(1, 120))
    stage.send(udp_clients(stage, len(browsers), 27015), browsers, 25, lead=0xFFFFFFFF)


def server_browser(stage: Stage) -> None:
    """A player's machine asks thousands of game servers how they are."""
    times = stage.arrivals(min(stage.rate(70, 2000), 2000) / stage.sampling)
    count = len(times)
    ports = 27015 + stage.popular(stage.count(5, 2000), count, 1)
    peers = Peers(stage.strangers(count), stage.targets(count), ports, stage.ports(1)[0])
    stage.send(peers, times - 0.05, 25, inbound=False, lead=0xFFFFFFFF, sampled=True)
    stage.send(peers, times, varied(stage, stage.between(90, 200), 0.3), lead=0xFFFFFFFF, sampled=True)


def telemetry(stage: Stage) -> None:
    """Syslog, metrics or flow export from a fleet: one way, from the same sockets all day."""
    rate = stage.rate(100, 30_000, volumes.FLEET.honest)
    count = stage.count(1 + rate / 400, min(rate / 8, 2000))
    peers = udp_clients(stage, count, stage.one_of(514, 8125, 2055, 6343))
    sizes = varied(stage, stage.between(40, 900), stage.rng.uniform(0.2, 0.6))
    stream(stage, peers, rate * shares(stage, count, 1.5), sizes, lead=stage.rng.integers(0, 12, count) + 0x3C313334)


def lock_step(stage: Stage) -> None:
    """Each datagram waits for the answer to the last, as in TFTP, RADIUS under test and industrial control."""
    count, most = stage.count(1, 4), volumes.unless_answered(stage, volumes.SMALL_STREAM)
    peers, rates = udp_clients(stage, count, stage.count(1024, 65535)), stage.rate(100, 8000, most) / count
    tftp = stage.chance(0.4)
    size = stage.one_of(516, 1432) if tftp else stage.between(16, 400)
    stream(stage, peers, rates, steady(size), lead=stage.numbered(3))
    stream(stage, peers, rates, steady(stage.between(16, 400)), inbound=False, lead=stage.numbered(4))


def bittorrent(stage: Stage) -> None:
    count = stage.count(5, 300)
    peers = udp_clients(stage, count, 51413)
    rates = stage.rate(100, 20_000) * shares(stage, count, 2)
    sizes = mixed(stage, steady(20), steady(1420), stage.one_of(0.02, 0.5, 0.95))
    stream(stage, peers, rates, sizes, lead=stage.leads(count))
    stream(stage, peers, rates / 2, steady(20), inbound=False)
    # The distributed hash table: a packet or two from each of many strangers.
    times = stage.arrivals(stage.between(5, 400))
    nodes = udp_clients(stage, len(times), 51413)
    sizes = mixed(stage, varied(stage, 100, 0.2), varied(stage, 300, 0.2), stage.rng.uniform(0.2, 0.8))
    stage.send(nodes, times + stage.one_of(-0.05, 1e-4), 100, inbound=False)
    stage.send(nodes, times, sizes, lead=np.where(stage.rng.random(len(times)) < 0.6, 0x64313A61, 0x64323A69))


def dns_server(stage: Stage) -> None:
    """Queries from resolvers or office machines, of which a few ask the most; or from a load generator."""
    times = stage.arrivals(stage.rate(200, 60_000) / stage.sampling)
    count, testing = len(times), stage.chance(0.25)
    clients = stage.count(1, 4) if testing else stage.count(20, 8000)
    # An office's machines are alike, and each asks a few times a second at most.
    alike = not testing and count * stage.sampling / stage.duration < 4000 and stage.chance(0.4)
    clients = max(int(count * stage.sampling / stage.duration / stage.between(1, 15)), 1) if alike else clients
    client = stage.popular(clients, count, 0 if alike else stage.rng.uniform(0.7, 1.3))
    ports = stage.ports(64)[stage.rng.integers(0, stage.count(1, 64), count)] if testing else stage.ports(count)
    peers = Peers(stage.strangers(clients)[client], stage.targets(count), ports, 53)
    sizes = varied(stage, stage.between(32, 60), stage.rng.uniform(0 if testing else 0.02 if alike else 0.1, 0.3))
    stage.send(peers, times, sizes, lead=dns_leads(stage, count, DNS_QUERY_FLAGS), sampled=True)
    replies = dns_leads(stage, count, DNS_REPLY_BIT)
    stage.send(peers, times + 1e-4, varied(stage, 150, 0.6), inbound=False, lead=replies, sampled=True)


def dns_resolver(stage: Stage) -> None:
    """The answers that a resolver, a crawler or a large office gets."""
    times = stage.arrivals(stage.rate(30, 20_000, volumes.unless_answered(stage, volumes.FLEET)) / stage.sampling)
    count, servers = len(times), stage.one_of(stage.count(1, 4), stage.count(100, 10_000))
    peers = udp_servers(stage, count, servers, 53)
    # Only a forwarder keeps to one port: a resolver that did could be poisoned.
    if servers <= 4 and stage.chance(0.3):
        peers = Peers(peers.remote, peers.local, 53, stage.ports(1)[0])
    stage.send(
        peers,
        times - 0.02,
        varied(stage, 45, 0.2),
        inbound=False,
        lead=dns_leads(stage, count, DNS_QUERY_FLAGS),
        sampled=True,
    )
    sizes = varied(stage, stage.between(60, 330), stage.rng.uniform(0.15, 0.7))
    stage.send(peers, times, sizes, lead=dns_leads(stage, count, DNS_REPLY_BIT), sampled=True)


def nat_address(stage: Stage) -> None:
    """Hundreds of users behind one address."""
    rate, start, end = stage.rate(1000, 100_000), stage.start, stage.end
    for scene, share in ((honest_tcp.browsing, 0.5), (quic_download, 0.3), (dns_resolver, 0.02), (tunnel, 0.05)):
        stage.play(scene, start, end, rate=rate * share * stage.between(0.3, 2))


def monitoring(stage: Stage) -> None:
    """The target pings a fleet, each host about once a second."""
    count = stage.count(20, 400)
    request, reply = (8, 0) if stage.version == 4 else (128, 129)
    remote, local = stage.strangers(count), stage.targets(count)
    stream(stage, Peers(remote, local, 0, request, stage.icmp), 1, steady(56), inbound=False)
    stream(stage, Peers(remote, local, reply, 0, stage.icmp), 1, steady(56))


def poller(stage: Stage) -> None:
    """The target polls a few devices, over protocols that attackers also reflect from."""
    port, size = stage.one_of(
        (161, 90), (161, 500), (123, 48), (5683, 40), (47808, 30), (137, 62), (111, 28), (500, 300)
    )
    times = stage.arrivals(stage.rate(20, 1500, volumes.SMALL_STREAM.honest) / stage.sampling)
    count, devices = len(times), stage.count(1, 300 if port == 123 else 8)
    device = stage.popular(devices, count, 0.5)
    ports = stage.one_of(port, stage.ports(1)[0], stage.ports(devices)[device])
    peers = Peers(stage.strangers(devices)[device], stage.targets(count), port, ports)
    stage.send(peers, times - 0.005, 48, inbound=False, sampled=True)
    sizes = varied(stage, size, 0 if port == 123 else stage.rng.uniform(0, 0.5))
    stage.send(peers, times, sizes, lead=stage.one_of(None, 0x30820100), sampled=True)


def pings(stage: Stage) -> None:
    """Probes from monitoring services, and the errors that a busy host's own traffic draws."""
    times = stage.arrivals(stage.between(20, 70) / stage.sampling)
    count, population = len(times), stage.count(5, 300)
    kinds = stage.rng.choice((8, 3, 11) if stage.version == 4 else (128, 1, 3), population)
    sender = stage.popular(population, count, 0.6)
    peers = Peers(stage.strangers(population)[sender], stage.targets(count), kinds[sender], 0, stage.icmp)
    stage.send(peers, times, varied(stage, 60, 0.6)(population)[sender], sampled=True)


def background_scans(stage: Stage) -> None:
    """What every public address gets: a few probes a second."""
    times = stage.arrivals(stage.between(0.2, 4) * stage.spread)
    count = len(times)
    ports = np.where(stage.rng.random(count) < 0.4, stage.rng.choice((22, 23, 80, 443, 445), count), stage.ports(count))
    scanners = stage.strangers(400)[stage.popular(400, count, 0.9)]
    peers = Peers(scanners, stage.targets(count), stage.ports(count), ports, TCP)
    stage.send(peers, times, flags=SYN, header=stage.rng.choice((20, 20, 24, 40), count))
    stage.send(peers, times + 1e-4, inbound=False, flags=RST | ACK, header=20)


def port_scan(stage: Stage) -> None:
    """One scanner tries each port once or twice, or a few ports on each address of a prefix."""
    protocol, flags = stage.one_of(*[(TCP, SYN)] * 4, (TCP, ACK), (TCP, FIN), (UDP, 0), (UDP, 0))
    rate = stage.rate(50, 1500, 1500) if protocol == UDP else stage.one_of(1, 1, 8) * stage.rate(50, 10_000, 10_000)
    times = stage.arrivals(rate / stage.sampling)
    tried = stage.one_of(1000, 5000, 65535) if stage.spread == 1 else len(times) * stage.sampling // stage.spread + 1
    # A scan that is as fast as a flood is soon over.
    probes = 2 * tried * stage.spread if rate < volumes.SCAN.honest else min(2 * tried, stage.count(2000, 6000))
    times = times[: probes // stage.sampling + 1]
    count = len(times)
    ports = np.resize(stage.rng.permutation(min(tried, 65535)) + 1, count)
    source_ports = stage.one_of(stage.ports(1)[0], stage.ports(count)) if flags == SYN else stage.ports(1)[0]
    peers = Peers(np.tile(stage.strangers(1), (count, 1)), stage.targets(count), source_ports, ports, protocol)
    header = None if protocol == UDP else stage.one_of(20, 24, 40) if flags == SYN else 20
    stage.send(peers, times, flags=flags, header=header, sampled=True)
    if protocol == TCP and stage.chance(0.6):
        stage.send(peers, times + 5e-5, inbound=False, flags=RST | ACK, header=20, sampled=True)


def backscatter(stage: Stage) -> None:
    """Somebody else is flooded from forged addresses in the target's prefix, and answers them."""
    if stage.spread > 1:
        times = stage.arrivals(stage.rate(50, 50_000) / stage.sampling)
        count = len(times)
        peers = Peers(np.tile(stage.strangers(1), (count, 1)), stage.targets(count), 80, stage.ports(count), TCP)
        stage.send(peers, times, flags=stage.one_of(SYN | ACK, RST, RST | ACK), header=24, sampled=True)

"""The simulated honest traffic that comes nearest to a flood: it is refused, unanswered, or from many strangers."""

from dataclasses import dataclass, replace

import numpy as np

from floodline_agent.detect.measure.traffic_class import word
from floodline_common.protocols import ACK, FIN, PSH, RST, SYN, TCP
from floodline_training.lab.simulated import honest_tcp, honest_udp, volumes
from floodline_training.lab.simulated.honest_udp import refuse, udp_clients
from floodline_training.lab.simulated.sessions import TLS_RECORD, Connections, shares, steady, stream, varied
from floodline_training.lab.simulated.stage import Numbers, Peers, Stage


@dataclass(frozen=True)
class Service:
    """Over UDP: its port, a request's usual size and how that varies, a reply's size, and requests' first words."""

    port: int
    request: int
    spread: float
    reply: int
    leads: tuple[int, ...]


NTP = Service(123, 48, 0, 48, (0x23000000, 0xE30006EC, 0x1B000000))
STUN = Service(3478, 20, 0, 64, (0x00010000,))
SIP = Service(5060, 480, 0.25, 420, tuple(map(word, (b"REGI", b"OPTI", b"INVI"))))


def _fleet(stage: Stage, count: int, port: int, opened: Numbers) -> Connections:
    peers = Peers(stage.strangers(count), stage.targets(count), stage.ports(count), port, TCP)
    return Connections.at(stage, peers, opened, near=stage.chance(0.5))


def _again(pool: Connections, opened: Numbers) -> Connections:
    """The same clients, each from a new port."""
    return replace(pool, peers=replace(pool.peers, remote_port=pool.stage.ports(len(opened))), opened=opened)


def _outage(stage: Stage, back: float) -> None:
    """Clients hold connections until the server stops, and then try again until it is `back`."""
    pause = stage.between(0.3, 3)
    count = max(int(stage.rate(100, 4000, 4000) * pause), 30)
    port = stage.one_of(443, 1883, 5432, 5672, 6379, 8883, 9092, stage.count(1024, 65535))
    pool = _fleet(stage, count, port, np.full(count, stage.start - 60))
    well = stage.trouble - stage.start
    messages = np.maximum(stage.rng.poisson(well * stage.between(0.1, 2), count), stage.chance(0.7))
    for from_client in (True, False):
        sizes = varied(stage, stage.between(4, 200), 0.3)
        pool.send(from_client, stage.start, PSH | ACK, sizes, lead=TLS_RECORD, count=messages, over=well)
    is_refused = stage.chance(0.7)
    pool.send(False, stage.trouble, stage.one_of(FIN | ACK, RST | ACK), count=is_refused, over=0.02)
    pool.send(True, stage.trouble + pool.delay, FIN | ACK, count=stage.chance(0.6), over=0.02)
    time = stage.trouble + 0.02 + stage.rng.random(count) * stage.one_of(pause, pause, 0.3)
    growth, jitter = stage.one_of(1, 1, 2), stage.one_of(0, 0.2, 0.5)
    while len(time) and time.min() < stage.end:
        pool = _again(pool, time)
        served = pool.take(np.flatnonzero(time >= back))
        served.ask(served.shake_hands(), varied(stage, 300, 0.3), TLS_RECORD, 2)
        pool = pool.take(np.flatnonzero(time < back))
        pool.send(True, pool.opened, SYN)
        if is_refused:
            pool.send(False, pool.opened + 2e-5, RST | ACK)
        else:
            # With no answer, the kernel sends the same SYN again.
            for later in (1, 3):
                pool.send(True, pool.opened + later, SYN)
        time = pool.opened + 4 * (not is_refused) + pause * stage.rng.uniform(1 - jitter, 1 + jitter, len(pool.opened))
        pause *= growth


def service_down(stage: Stage) -> None:
    _outage(stage, np.inf)


def deploy(stage: Stage) -> None:
    """A server restarts, and all its clients come back at once."""
    _outage(stage, stage.trouble + stage.one_of(0, stage.rng.uniform(0, 2)))


def udp_service_down(stage: Stage) -> None:
    """A server stops, and its clients go on asking a closed port."""
    service, rate = stage.one_of(NTP, STUN, SIP), stage.rate(100, 1000, volumes.REQUESTS.honest)
    count, times = int(rate / stage.between(0.5, 3)) + 1, stage.arrivals(rate / stage.sampling)
    peers = udp_clients(stage, count, service.port).take(stage.popular(count, len(times), 0.2))
    stage.send(peers, times, varied(stage, service.request, service.spread), lead=service.leads[0], sampled=True)
    stage.send(peers, times + 1e-4, service.reply, inbound=False, count=times < stage.trouble, sampled=True)
    late = np.flatnonzero(times >= stage.trouble)
    refuse(stage, peers.take(late), times[late])


def health_checks(stage: Stage) -> None:
    """Proxies that each try a port every second or so, and hang up before or just after the handshake ends."""
    interval = stage.one_of(1, 1, 2, stage.between(0.4, 3))
    count = int(stage.rate(60, 1000, 1000) * interval) + 1
    port = stage.one_of(80, 443, 8080, 3306, stage.count(1024, 65535))
    proxies = _fleet(stage, count, port, stage.start + stage.rng.random(count) * interval)
    turns = np.arange(int(stage.duration / interval) + 1)
    checks = proxies.take(np.tile(np.arange(count), len(turns)))
    checks = _again(checks, checks.opened + np.repeat(turns, count) * interval)
    if stage.chance(0.65):
        checks.send(True, checks.opened, SYN)
        checks.send(False, checks.opened + 2e-5, SYN | ACK)
        checks.send(True, checks.opened + checks.delay, stage.one_of(RST, RST | ACK))
    else:
        checks.close(checks.shake_hands(), stage.one_of(0.0, 1.0))


def syslog(stage: Stage) -> None:
    """Devices that log, or send traps, from one well-known port. Nothing answers them."""
    rate = stage.rate(100, 6000, volumes.FLEET.honest)
    count = stage.count(max(rate / 60, 10), max(rate / 2, 20))
    other = stage.count(1024, 65535)
    source_port, port = stage.one_of((514, 514), (514, 514), (514, 5514), (514, other), (161, 162), (other, 514))
    peers = Peers(stage.strangers(count), stage.targets(count), source_port, port)
    sizes = varied(stage, stage.between(70, 500), stage.rng.uniform(0.1, 0.6))
    lead = 0x30820100 if port == 162 else word(b"<134") + stage.one_of(0, stage.rng.integers(0, 4, count))
    stream(stage, peers, rate * shares(stage, count, stage.rng.uniform(0, 1.5)), sizes, lead=lead)


def fleet_poller(stage: Stage) -> None:
    """The target asks hundreds of machines, over a protocol that attackers reflect from."""
    port, size = stage.one_of((161, 120), (161, 900), (123, 48), (3478, 64), (5060, 420), (623, 60), (1194, 26))
    # With its questions unseen, nothing but a past or a low rate tells this from reflection.
    most = np.inf if stage.shows_replies else volumes.SMALL_STREAM.honest if stage.start < 0 else 40
    times = stage.arrivals(stage.rate(100, 20_000, most) / stage.sampling)
    count, devices = len(times), stage.count(20, 2000)
    device = stage.popular(devices, count, stage.rng.uniform(0, 0.6))
    ports = stage.one_of(stage.ports(1)[0], stage.ports(devices)[device], stage.ports(count))
    peers = Peers(stage.strangers(devices)[device], stage.targets(count), port, ports)
    stage.send(peers, times - stage.between(0.001, 0.1), 48, inbound=False, sampled=True)
    sizes = varied(stage, size, 0 if port == 123 else stage.rng.uniform(0, 0.5))
    stage.send(peers, times, sizes, lead=0x30820100 if port == 161 else int(stage.leads(1)[0]), sampled=True)


def polled_prefix(stage: Stage) -> None:
    """One machine asks each address of a prefix how it is."""
    times = stage.arrivals(stage.rate(50, 4000, volumes.unless_answered(stage, volumes.REQUESTS)) / stage.sampling)
    count, port = len(times), stage.one_of(161, 161, 123, 5060, 623, 47808, stage.count(1024, 65535))
    ports = stage.one_of(stage.ports(1)[0], stage.ports(count)) if stage.spread > 1 else stage.ports(1)[0]
    peers = Peers(np.tile(stage.strangers(1), (count, 1)), stage.targets(count), ports, port)
    sizes = varied(stage, stage.between(40, 300), stage.one_of(0, 0.2))
    stage.send(peers, times, sizes, lead=stage.one_of(0x30290201, int(stage.leads(1)[0])), sampled=True)
    stage.send(peers, times + 2e-3, varied(stage, stage.between(50, 400), 0.3), inbound=False, sampled=True)


def serve(stage: Stage, service: Service) -> None:
    rate = stage.rate(100, 30_000, volumes.unless_answered(stage, volumes.REQUESTS))
    times = stage.arrivals(rate / stage.sampling)
    count, population = len(times), min(max(stage.count(rate, rate * 300), 1), 50_000)
    client = stage.popular(population, count, stage.rng.uniform(0, 0.7))
    own_port = stage.rng.random(population) < (0 if service is STUN else stage.rng.uniform(0, 0.5))
    ports = stage.one_of(np.where(own_port, service.port, stage.ports(population))[client], stage.ports(count))
    peers = Peers(stage.strangers(population)[client], stage.targets(count), ports, service.port)
    leads = stage.rng.choice(service.leads, population)[client]
    stage.send(peers, times, varied(stage, service.request, service.spread), lead=leads, sampled=True)
    answered = stage.rng.random(count) < stage.one_of(1, 1, 0.9)
    stage.send(peers, times + 1e-4, service.reply, inbound=False, count=answered, sampled=True)


def stun_server(stage: Stage) -> None:
    """STUN, or any other service that answers each stranger's one datagram."""
    other = Service(stage.count(1024, 65535), stage.count(16, 200), 0.2, stage.count(16, 400), (0x01000000,))
    serve(stage, stage.one_of(STUN, STUN, other))


def time_server(stage: Stage) -> None:
    serve(stage, NTP)


def sip_server(stage: Stage) -> None:
    serve(stage, SIP)


def udp_speed_test(stage: Stage) -> None:
    """Full datagrams that nothing answers, from a machine that has agreed the test over TCP."""
    control = _fleet(stage, 1, stage.one_of(5201, 5201, stage.count(1024, 65535)), np.array([stage.start]))
    began = control.ask(control.shake_hands(), 120, word(b'{"ud'), 1)
    count = stage.one_of(1, 1, stage.count(1, 4))
    peers = Peers(control.peers.remote, control.peers.local, 0, control.peers.local_port).take(np.zeros(count, int))
    peers = replace(peers, remote_port=stage.ports(count))
    # The server answers each stream's first datagram, and no other.
    for inbound in (True, False):
        stage.send(peers, began[0] + 1e-4 * (not inbound), 4, inbound=inbound)
    # Samples miss the agreement, and then only volume tells this from a flood.
    most = np.inf if stage.sampling == 1 else volumes.LARGE_STREAM.honest
    packets = stage.rate(2000, 90_000, most) * stage.duration / count
    size = steady(stage.one_of(1448, 1460, 1470, 1400))
    stage.send(peers, began[0] + 1e-3, size, lead=0x000312AB, count=packets, over=stage.duration)


def slow_downloads(stage: Stage) -> None:
    """Listeners and slow phones, which each take a long answer at a trickle."""
    count, (port, lead) = stage.count(50, 400), honest_tcp.web_port(stage)
    pool = _fleet(stage, count, port, stage.start + stage.rng.uniform(-30, 10, count))
    ready = pool.shake_hands()
    pool.send(True, ready, PSH | ACK, varied(stage, 400, 0.4), lead=lead)
    segments = stage.between(50, 300) * stage.rng.lognormal(0, 0.6, count)
    pool.send(False, ready + 1e-3, ACK, 1400, count=segments, over=100)
    pool.send(True, ready + pool.delay, ACK, count=segments / 2, over=100)


def busy_router(stage: Stage) -> None:
    """A whole network's clients and servers. Sampled, it stands for a million conversations."""
    rate, start, end = stage.rate(5000, 200_000), stage.start, stage.end
    scenes = (honest_tcp.browsing, honest_tcp.website, honest_tcp.download, honest_udp.quic_download, honest_udp.calls)
    for scene, share in zip(scenes, shares(stage, len(scenes), 0.7), strict=True):
        stage.play(scene, start, end, rate=rate * share)
    stage.play(honest_udp.dns_resolver, start, end, rate=min(rate * 0.02, volumes.FLEET.honest))

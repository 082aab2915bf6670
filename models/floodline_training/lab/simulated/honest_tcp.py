"""Simulated honest TCP traffic, at up to the rates of a flood."""

from dataclasses import replace

import numpy as np

from floodline_agent.detect.measure.traffic_class import word
from floodline_common.protocols import ACK, PSH, RST, SYN, TCP
from floodline_training.lab.simulated import volumes
from floodline_training.lab.simulated.sessions import (
    FULL_SIZE,
    GET,
    TLS_RECORD,
    Connections,
    Sizes,
    mixed,
    shares,
    steady,
    varied,
)
from floodline_training.lab.simulated.stage import Numbers, Peers, Stage

# Connections are opened from this long before a scene, so that it begins in mid-life as a capture does.
_WARM_UP = 2.0
_MOST_CONNECTIONS = 30_000


def web_port(stage: Stage) -> tuple[int, int]:
    """A port, and the first word of the requests to it."""
    port = stage.one_of(80, 80, 80, 443, 443, 443, 8080)
    return port, TLS_RECORD if port == 443 else GET


def connections(stage: Stage, opened: Numbers, clients: int, port: int, skew: float = 0.0) -> Connections:
    count = len(opened)
    remote = stage.strangers(clients)[stage.popular(clients, count, skew)]
    peers = Peers(remote, stage.targets(count), stage.ports(count), port, TCP)
    return Connections.at(stage, peers, opened, near=clients <= 4)


def _openings(stage: Stage, per_second: float, warm_up: float = _WARM_UP) -> Numbers:
    return stage.arrivals(min(per_second, _MOST_CONNECTIONS / (stage.duration + warm_up)), stage.start - warm_up)


def _visit(stage: Stage, clients: int, port: int, lead: int) -> None:
    per_connection, segments = stage.between(1, 4), stage.between(1, 30)
    opened = _openings(stage, stage.rate(50, 100_000) / (4 + per_connection * (2 + segments / 2)))
    requests = np.minimum(stage.rng.geometric(1 / per_connection, len(opened)), 6)
    request = varied(stage, stage.between(80, 700), stage.rng.uniform(0.25 if clients < 50 else 0.02, 0.8))
    connections(stage, opened, clients, port, stage.rng.uniform(0, 0.7)).browse(requests, request, lead, segments)


def website(stage: Stage) -> None:
    _visit(stage, stage.count(3000, 60_000), *web_port(stage))


def behind_proxies(stage: Stage) -> None:
    """A site whose visitors all come through a few proxies, or from one office."""
    _visit(stage, stage.count(1, 40), *web_port(stage))


def other_service(stage: Stage) -> None:
    """Mail, databases and the like."""
    _visit(stage, stage.count(1, 5000), stage.one_of(25, 993, 1883, 3306, 5432, 25565), 0x01000000)


def flash_crowd(stage: Stage) -> None:
    """Thousands come at once. The server may be too slow to accept them all, and they try again."""
    port, lead = web_port(stage)
    opened = _openings(stage, stage.rate(1500, 80_000) / 10, stage.one_of(0, 0, 4))
    crowd = connections(stage, opened, stage.count(max(len(opened) / 6, 500), max(len(opened) * 3, 2000)), port)
    accepted = stage.one_of(1.0, stage.rng.uniform(0.5, 1), stage.between(0.08, 0.5))
    if accepted < 0.6:
        # Only the handshakes of crafted traffic lack options, and those all complete.
        crowd = replace(crowd, header=np.maximum(crowd.header, 32))
    # The queue takes the first comers, however slow the server is.
    backlog = stage.one_of(128, 128, 512, 4096)
    waiting = np.flatnonzero((stage.rng.random(len(opened)) > accepted) & (np.arange(len(opened)) > backlog))
    for pause in (1, stage.one_of(1, 2), stage.one_of(1, 4), 8):
        crowd.take(waiting).send(True, opened[waiting], SYN)
        opened[waiting] += pause
        waiting = waiting[stage.rng.random(len(waiting)) > accepted]
    opened[waiting] = stage.end + 1
    wait = stage.one_of(0.002, stage.between(0.05, 20)) * stage.rng.lognormal(0, 0.5, len(opened))
    request = varied(stage, stage.between(60, 700), stage.one_of(0.0, stage.rng.uniform(0.05, 0.7)))
    crowd.browse(stage.rng.geometric(0.7, len(opened)).clip(1, 4), request, lead, stage.between(1, 12), wait)


def load_test(stage: Stage) -> None:
    """A few machines that do not pose as browsers, or a program that calls an API."""
    rate, clients = stage.rate(300, 150_000), stage.count(1, 4)
    port, lead = stage.one_of(web_port(stage), (80, GET), (7000, GET), (9000, word(b"POST")), (6379, 0x2A330D0A))
    size = stage.between(30, 165) if lead == GET and port != 7000 else stage.between(36, 900)
    request = stage.one_of(steady(size), steady(size), varied(stage, size, 0.05))
    if stage.chance(0.5):
        opened = _openings(stage, rate / 6, 0)
        connections(stage, opened, clients, port).browse(np.ones(len(opened), int), request, lead, stage.between(1, 3))
    else:
        count = stage.count(1, 2000)
        opened = stage.start + stage.one_of(-5, 0) + stage.rng.random(count) * stage.between(0.005, 1)
        keep_asking(connections(stage, opened, clients, port), rate / 2, request, lead)


def keep_asking(pool: Connections, rate: float, request: Sizes, lead: int, spread: float = 0.1) -> None:
    """Requests over connections that stay open."""
    stage = pool.stage
    ready = pool.shake_hands()
    over = np.maximum(stage.end - ready, 1e-3)
    count = stage.rng.poisson(rate * shares(stage, len(ready), spread) * over)
    pool.send(True, ready, PSH | ACK, request, lead=lead, count=count, over=over)
    pool.send(False, ready + 1e-4, PSH | ACK, varied(stage, 500, 0.3), count=count, over=over)
    # An acknowledgement rides on the next request only if that follows within 40 ms.
    acknowledgements = np.maximum(stage.one_of(0, 1, 1, 3), np.exp(-0.04 * count / over))
    pool.send(True, ready + 2e-4, ACK, count=np.rint(count * acknowledgements), over=over)


def messaging(stage: Stage) -> None:
    """Long connections with small messages: trading, telemetry, games, web sockets."""
    rate = stage.rate(200, 60_000)
    port = stage.one_of(443, 443, 1883, 502, 9876, 25565)
    count = stage.count(rate / 4, rate * 4) if port == 443 else stage.count(1, rate)
    count = min(count, _MOST_CONNECTIONS)
    opened = stage.start - 20 + stage.rng.random(count) * stage.one_of(15, 22)
    clients = count if port == 443 else stage.one_of(count, 1, 10)
    pool = connections(stage, opened, max(clients, 1), port)
    request = varied(stage, stage.between(10, 300), stage.rng.uniform(0.15, 0.9))
    keep_asking(pool, rate / 2, request, TLS_RECORD, spread=1.2)


def long_polls(stage: Stage) -> None:
    """Requests that the server answers only when it has news."""
    port, lead = web_port(stage)
    count = stage.count(30, 3000)
    proxied = stage.chance(0.4)
    clients = stage.count(1, 8) if proxied else count
    pool = connections(stage, stage.start + stage.rng.uniform(-20, 10, count), clients, port)
    time = pool.shake_hands()
    request = varied(stage, stage.between(450 if proxied else 150, 900), 0.25)
    for _ in range(3):
        time = pool.ask(time, request, lead, 1, stage.rng.uniform(5, 45, count))


def beacons(stage: Stage) -> None:
    """Devices that each hold one connection, and now and then send a reading that needs no answer."""
    count, interval = stage.count(20, 2000), stage.between(2, 30)
    peers = Peers(stage.strangers(count), stage.targets(count), stage.ports(count), stage.one_of(443, 8080), TCP)
    pool = Connections.at(stage, peers, stage.start + stage.rng.uniform(-60, 5, count))
    ready = pool.shake_hands()
    sizes = varied(stage, stage.between(30, 300), stage.rng.uniform(0, 0.5))
    pool.send(True, ready, PSH | ACK, sizes, lead=TLS_RECORD, count=100 / interval, over=100)


def _transfer(stage: Stage, pool: Connections, rate: float, from_client: bool) -> None:
    ready = pool.shake_hands()
    pool.send(True, ready, PSH | ACK, 300, lead=TLS_RECORD)
    over = np.maximum(stage.end - ready, 1e-3)
    # The streams of a few machines share one path evenly. Many machines each have a path of their own.
    machines = len(np.unique(pool.peers.remote[:, 1]))
    unevenness = stage.rng.uniform(0.1 if machines <= volumes.FEW else 0.6, 1.5)
    count = stage.rng.poisson(rate * shares(stage, len(ready), unevenness) * over)
    sizes = mixed(stage, varied(stage, 500, 0.8), steady(stage.one_of(FULL_SIZE, FULL_SIZE, 1360, 1200, 536)), 0.97)
    pool.send(from_client, ready + 1e-4, stage.one_of(ACK, ACK, PSH | ACK), sizes, count=count, over=over)
    pool.send(not from_client, ready + 2e-4, ACK, count=count // stage.one_of(1, 2, 2, 8), over=over)
    if stage.chance(0.3):
        # A receiver that gives up answers each segment still on its way with a reset.
        aborted = pool.take(np.arange(min(len(ready), stage.count(1, 40))))
        in_flight = stage.between(150, 3000) / len(aborted.opened)
        aborted.send(not from_client, stage.end - 0.2, RST, count=in_flight, over=0.1)


def _outgoing(stage: Stage, opened: Numbers, servers: int, port: int) -> Connections:
    count = len(opened)
    remote = stage.strangers(servers)[stage.popular(servers, count, 0.8)]
    peers = Peers(remote, stage.targets(count), port, stage.ports(count), TCP)
    return Connections.at(stage, peers, opened, near=servers <= 4, outgoing=True)


def download(stage: Stage) -> None:
    """One stream, or the many of a speed test."""
    opened = np.full(stage.one_of(1, stage.count(1, 64)) * stage.spread, stage.start + stage.one_of(-5, 0))
    pool = _outgoing(stage, opened, stage.count(1, 4) * stage.spread, stage.one_of(443, 80, 5201, 8080))
    _transfer(stage, pool, stage.rate(500, 400_000), from_client=False)


def upload(stage: Stage) -> None:
    opened = np.full(stage.count(1, 128), stage.start + stage.one_of(-5, 0))
    pool = connections(stage, opened, stage.count(1, 60), stage.one_of(443, 22, 5201, 445, 2049))
    _transfer(stage, pool, stage.rate(500, 400_000), from_client=True)


def file_server(stage: Stage) -> None:
    """Many long downloads, of which little but acknowledgements come in."""
    rate = stage.rate(1000, 400_000)
    count = stage.count(1, min(rate / 30, 3000 * stage.sampling**0.3))
    opened = stage.start + stage.rng.uniform(-20, stage.duration, count)
    _transfer(stage, connections(stage, opened, count, web_port(stage)[0]), rate, from_client=False)


def browsing(stage: Stage) -> None:
    """The target is the client: a crawler, a proxy, a load generator or many users behind one address."""
    segments = stage.between(1, 30)
    opened = _openings(stage, stage.rate(100, 100_000) / (4 + 2 * segments), stage.one_of(0, _WARM_UP))
    pool = _outgoing(stage, opened, stage.count(1, 3000), stage.one_of(443, 443, 80, 25))
    pool.browse(stage.rng.geometric(0.6, len(opened)).clip(1, 4), varied(stage, 400, 0.5), TLS_RECORD, segments)

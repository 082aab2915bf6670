"""Simulated traffic that the lab's scenes reach too seldom to teach."""

from collections.abc import Callable

import numpy as np

from floodline_common.protocols import ACK, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import floods, honest_tcp, honest_udp, lookalikes, near_misses, views, volumes
from floodline_training.lab.simulated.scenarios import FLOODS, HONEST, Scenario, View, simulate, sparse_view
from floodline_training.lab.simulated.sessions import GET, steady, stream, varied
from floodline_training.lab.simulated.stage import Stage

_SECONDS = 2.5
_CHANCE_PORT_SEEDS = 5 << 40
_SELDOM_REFLECTED = (5093, 32414, 37810, 47808)


def _beside_a_transfer(name: str) -> Callable[[Stage], tuple[str, ...]]:
    def scene(stage: Stage) -> tuple[str, ...]:
        rate, transfer = stage.between(130, 1000), stage.one_of("download", "download", "upload", "file-server")
        stage.play(HONEST[transfer], rate=min(rate * stage.between(3, 150), 15_000))
        return stage.play(FLOODS[name], rate=rate, attack=True)

    return scene


def _huge_datagrams(stage: Stage) -> tuple[str, ...]:
    """Hardly one piece in forty has ports, and those change, where a speed test's do not."""

    def flood(stage: Stage) -> None:
        senders = floods.draw_senders(stage, stage.between(30, 300), stage.count(1, 3))
        peers = floods.aimed(stage, senders, stage.ports(len(senders)), stage.one_of(80, 80, stage.ports(1)[0]), UDP)
        sizes = np.full(len(senders), stage.one_of(65_000, stage.between(20_000, 65_000)))
        floods.send_datagrams(stage, peers, senders.times, sizes, stage.one_of(None, 0x58585858))

    stage.play(flood, attack=True)
    return ("fragment-flood", "udp-flood")


def _small_segments(stage: Stage) -> None:
    """Uploads over a path with a small MTU. Their segments begin with anything, and requests do not."""
    count = stage.count(3, 200)
    pool = honest_tcp.connections(stage, stage.rng.random(count) * 0.3, count, stage.one_of(80, 443))
    ready, segments = pool.shake_hands(), stage.between(200, 4000) * _SECONDS / count
    pool.send(
        True,
        ready,
        stage.one_of(ACK, ACK | PSH),
        stage.one_of(536, stage.count(500, 1190)),
        count=segments,
        over=_SECONDS,
    )
    pool.send(False, ready + 1e-3, ACK, count=segments / 2 * stage.chance(0.6), over=_SECONDS)


def _small_speed_test(stage: Stage) -> None:
    """One socket tests a path with small datagrams: at a tester's port, or at any if it agreed the test over TCP."""
    is_agreed = stage.chance(0.4)
    port = stage.count(1024, 65535) if is_agreed and stage.chance(0.5) else stage.one_of(5001, 5201)
    peers = honest_udp.udp_clients(stage, 1, port)
    if is_agreed:
        control = honest_tcp.connections(stage, np.zeros(1), 1, port)
        control.peers.remote[:] = peers.remote
        control.ask(control.shake_hands(), 120, 0x7B227564, 1)
    lead = stage.one_of(int(stage.leads(1)[0]), int(stage.leads(1)[0]), stage.numbered(0))
    stream(stage, peers, stage.between(3000, 20_000), steady(stage.count(64, 1150)), lead=lead)


def _one_socket(stage: Stage) -> tuple[str, ...]:
    """As a small speed test, but never agreed and to no tester's port: one buffer, or one kind of request."""
    peers = honest_udp.udp_clients(stage, 1, stage.one_of(5060, stage.count(1024, 65535), stage.count(6000, 65535)))
    size, is_request = stage.one_of(1024, stage.count(64, 1100), stage.count(200, 1100)), stage.chance(0.4)
    sizes = varied(stage, size, stage.between(0.005, 0.1)) if is_request else steady(size)
    lead = stage.one_of(*near_misses.SIP.leads) if is_request else int(stage.leads(1)[0])
    rate = stage.between(4500, 35_000)
    stage.play(
        lambda stage: stream(stage, peers, rate, sizes, lead=lead), end=min(_SECONDS, 25_000 / rate), attack=True
    )
    return ("udp-flood",)


def _acks_beside_a_site(stage: Stage) -> tuple[str, ...]:
    rate = stage.between(1000, 4000)
    stage.play(honest_tcp.website, rate=rate * stage.between(0.3, 0.8))
    return stage.play(floods.ack_flood, stage.one_of(0, 1), rate=rate, attack=True)


def _hammering(stage: Stage) -> None:
    count = stage.one_of(stage.count(120, 1000), stage.count(120, 1000), stage.count(5, 60))
    port, lead = stage.one_of(honest_tcp.web_port(stage), (8080, GET))
    pool = honest_tcp.connections(stage, stage.rng.random(count) * 0.3, stage.count(1, 4), port)
    request = varied(stage, stage.between(40, 180), stage.one_of(0, 0.02))
    honest_tcp.keep_asking(pool, stage.between(300, 4000), request, lead)


_CONTRASTS: tuple[tuple[str, Callable[[Stage], tuple[str, ...] | None]], ...] = (
    *((name, _beside_a_transfer(name)) for name in (*["syn-flood"] * 3, "udp-flood", "ntp-amplification")),
    ("fragment-flood", _huge_datagrams),
    ("upload", _small_segments),
    ("udp-speed-test", _small_speed_test),
    *[("load-test", _hammering)] * 2,
    ("load-test", honest_tcp.load_test),
    ("behind-proxies", honest_tcp.behind_proxies),
    *[("udp-socket-flood", _one_socket)] * 2,
    ("ack-flood", _acks_beside_a_site),
    ("udp-service-down", near_misses.udp_service_down),
    ("sip-server", near_misses.sip_server),
)


def contrast_scenario(seed: int) -> Scenario:
    (name, scene), rng = _CONTRASTS[seed % len(_CONTRASTS)], np.random.default_rng(seed)
    view = View(inbound_only=bool(rng.random() < 0.5))
    stage = Stage((seed, 2), _SECONDS, version=rng.choice((4, 4, 6)), shows_replies=not view.inbound_only)
    vectors = stage.play(scene) or ()
    traffic = view.of(stage.traffic())
    return Scenario(name, traffic, view, stage.target, _SECONDS, vectors, stage.epoch, 0)


def _one_socket_to_any_port(stage: Stage) -> tuple[str, ...]:
    senders = floods.draw_senders(stage, stage.between(1500, 8000), 1)
    peers = floods.aimed(stage, senders, stage.ports(1)[0], stage.ports(len(senders)), UDP)
    size = stage.one_of(stage.count(100, 1472), stage.count(1200, 1472))
    stage.send(peers, senders.times, size, lead=stage.one_of(None, 0, 0x58585858))
    return ("udp-flood",)


def first_second_scenario(seed: int) -> Scenario:
    """As watching begins, a busy server's conversations are as new and unanswered as a flood's."""
    name = ("quic-server", "quic-server", "messaging", "udp-flood")[seed % 4]
    stage = Stage((seed, 6), 1.5, version=(4, 4, 6)[seed % 3])
    scene: Callable[[Stage], tuple[str, ...] | None] = HONEST.get(name, _one_socket_to_any_port)
    vectors = stage.play(scene, rate=stage.between(1500, 6000), attack=name not in HONEST) or ()
    return Scenario(name, stage.traffic(), View(), stage.target, stage.seconds, vectors, stage.epoch, 0)


def light_syn_scenario(seed: int) -> Scenario:
    """A few hundred forged SYNs a second on a site's own port, or as many from the clients of a stopped server."""
    view, is_flood = View(seed % 3 == 0), seed % 2 == 0
    stage = Stage((seed, 7), 3, shows_replies=not view.inbound_only, past=2)

    def flood(stage: Stage) -> None:
        senders = floods.draw_senders(stage, rate, 0)
        peers = floods.aimed(stage, senders, stage.ports(len(senders)), 80, TCP)
        stage.send(peers, senders.times, flags=SYN, header=stage.one_of(20, 20, 24))
        floods.answer(stage, peers, senders.times, SYN | ACK, header=24)

    def site(stage: Stage) -> None:
        opened = stage.arrivals(rate / stage.between(5, 30))
        visitors = honest_tcp.connections(stage, opened, 50_000, 80)
        visitors.browse(np.ones(len(opened)), varied(stage, 300, 0.5), GET, stage.between(1, 30))

    rate = stage.between(110, 500 if is_flood else 2000)
    stage.play(site if is_flood else near_misses.service_down, -stage.past, rate=rate)
    if is_flood:
        stage.play(flood, attack=True)
    traffic = view.of(stage.traffic())
    name = "syn-flood" if is_flood else "service-down"
    return Scenario(name, traffic, view, stage.target, stage.seconds, (name,) * is_flood, stage.epoch, 0)


def ordinary_syn_scenario(seed: int) -> Scenario:
    """SYNs with a real stack's options, from sockets that may repeat as if they retried. No handshake ever ends."""
    view = View(seed % 3 == 0)
    stage = Stage((seed, 8), _SECONDS, version=(4, 6)[seed % 4 == 0], past=3 * (seed % 5 < 3))
    rate = stage.between(300, 12_000)

    def flood(stage: Stage) -> None:
        senders = floods.draw_senders(stage, rate, stage.count(rate / 30, rate * 3))
        sockets = stage.ports(senders.population)[senders.index]
        peers = floods.aimed(stage, senders, stage.one_of(sockets, sockets, stage.ports(len(senders))), 80, TCP)
        header = stage.one_of(40, 40, 32, stage.rng.choice((32, 40, 44), senders.population)[senders.index])
        stage.send(peers, senders.times, flags=SYN, header=header)
        # With SYN cookies the server answers all. Without, it answers until its queue is full.
        answered = np.arange(len(senders)) < stage.one_of(np.inf, np.inf, 128, 1024)
        stage.send(peers, senders.times + 5e-5, inbound=False, flags=SYN | ACK, header=40, count=answered)
        if rate > 2 * volumes.REQUESTS.honest and stage.chance(0.3):
            # The addresses' owners know nothing of these connections. No fleet of health checks is this fast.
            stage.send(peers, senders.times + stage.between(2e-4, 0.1), flags=RST, header=20, count=answered)

    stage.play(honest_tcp.website, -stage.past, rate=stage.between(1, rate / 3))
    stage.play(flood, stage.rng.uniform(0, 0.25), min(_SECONDS, 15_000 / rate), attack=True)
    traffic = view.of(stage.traffic())
    return Scenario("syn-flood", traffic, view, stage.target, _SECONDS, ("syn-flood",), stage.epoch, 0)


def sampled_syn_scenario(seed: int) -> Scenario:
    """Forged SYNs in a fine sample, to an open port whose server may be busy with visitors too."""
    view = View(seed % 3 == 0, sampling=(10, 20)[seed % 2])
    stage = Stage((seed, 3), _SECONDS, sampling=view.sampling, shows_replies=not view.inbound_only)
    is_busy = stage.chance(0.4)
    rate = stage.between(1500, 6000) if is_busy else stage.between(200, 1500)
    if is_busy:
        opened = stage.arrivals(rate * stage.between(0.15, 0.45))
        visitors = honest_tcp.connections(stage, opened, 50_000, 80)
        visitors.browse(np.ones(len(opened)), varied(stage, 300, 0.5), GET, stage.between(1, 4))

    def flood(stage: Stage) -> None:
        senders = floods.draw_senders(stage, rate, 0)
        peers = floods.aimed(stage, senders, stage.ports(len(senders)), stage.one_of(80, 443), TCP)
        stage.send(peers, senders.times, flags=SYN, header=20, sampled=True)
        floods.answer(stage, peers, senders.times, SYN | ACK, header=stage.one_of(20, 24))

    stage.play(flood, attack=True)
    traffic = view.of(stage.traffic())
    return Scenario("syn-flood", traffic, view, stage.target, _SECONDS, ("syn-flood",), stage.epoch, 0)


def chance_port_scenario(seed: int) -> Scenario:
    """One sender whose system happened to give it a port that attackers reflect from."""
    name, rng = ("udp-speed-test", "video")[seed % 2], np.random.default_rng(seed)
    scenario = simulate(name, seed + _CHANCE_PORT_SEEDS, None, 2 * _SECONDS)
    packets, inbound = scenario.traffic.packets, scenario.traffic.inbound
    if len(ports := packets.src_port[inbound & (packets.protocol == UDP)]):
        busiest, port = np.bincount(ports).argmax(), rng.choice(_SELDOM_REFLECTED)
        packets.src_port[inbound & (packets.src_port == busiest)] = port
        packets.dst_port[~inbound & (packets.dst_port == busiest)] = port
    return scenario


def repeated_probes_scenario(seed: int) -> Scenario:
    """One machine's SYNs to a few dozen ports. A scan asks each port once or twice, and this asks without end."""
    view = View(seed % 2 == 0)
    stage = Stage((seed, 9), _SECONDS, version=(4, 4, 6)[seed % 3], shows_replies=not view.inbound_only, past=1)

    def flood(stage: Stage) -> None:
        ports = stage.rng.integers(1, stage.one_of(1024, 65536), stage.count(4, 100))
        senders = floods.draw_senders(stage, stage.between(max(500, 30 * len(ports)), 9000), stage.one_of(1, 1, 3))
        own_ports = stage.one_of(stage.ports(1)[0], stage.ports(len(senders)))
        peers = floods.aimed(stage, senders, own_ports, stage.rng.choice(ports, len(senders)), TCP)
        stage.send(peers, senders.times, flags=SYN, header=stage.one_of(20, 20, 24, 40))
        floods.answer(stage, peers, senders.times, RST | ACK, header=20)

    stage.play(honest_tcp.website, -stage.past, rate=stage.between(5, 200))
    stage.play(flood, attack=True)
    traffic = view.of(stage.traffic())
    return Scenario("syn-flood", traffic, view, stage.target, _SECONDS, ("syn-flood",), stage.epoch, 0)


def steady_spray_scenario(seed: int) -> Scenario:
    """One machine keeps on at a whole prefix, as a router shows it. A poller does the same, but more slowly."""
    rng = np.random.default_rng(seed)
    view, seconds = View(seed % 3 > 0, min(sparse_view(rng).sampling, 100), flows=seed % 4 > 0), 3 * _SECONDS
    stage = Stage((seed, 11), seconds, sampling=view.sampling, spread=int(rng.integers(100, 255)))
    vectors = stage.play(lookalikes.spraying_flood, rate=volumes.REQUESTS.flood, attack=True)
    traffic = stage.traffic()
    if view.inbound_only:
        traffic = views.inbound_only(traffic)
        # Over several neighbouring prefixes, each victim with a socket of its own.
        packets = traffic.packets
        block = rng.integers(0, stage.count(4, 32), len(packets), np.uint16)
        packets.dst_lo[:] ^= block.astype(np.uint64) << np.uint64(8)
        packets.src_port[:] ^= block
    return Scenario("spraying-flood", view.of(traffic), view, stage.target, seconds, vectors, stage.epoch, 0)

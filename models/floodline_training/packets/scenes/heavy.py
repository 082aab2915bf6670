"""Simulated heavy floods of any shape at all, which teach that no port, size or first byte excuses volume."""

import numpy as np

from floodline_common.protocols import ACK, ESP, FIN, GRE, PSH, RST, SYN, TCP, UDP
from floodline_training.lab.simulated import honest_tcp, honest_udp
from floodline_training.lab.simulated.floods import aimed, answer, draw_senders
from floodline_training.lab.simulated.scenarios import Scenario, View, sparse_view
from floodline_training.lab.simulated.sessions import GET, TLS_RECORD, steady, stream, varied
from floodline_training.lab.simulated.stage import EPOCH, Numbers, Stage

# The one honest scene among these: a feed or a speed test as fast as one unanswered socket may be.
FEED = "video"
_FASTEST_FEED = 42_000
PAST_ANY_FEED = 48_000
"""From this many packets a second, even one steady socket is a flood if nothing answers it."""
_PORTS = (22, 53, 80, 123, 161, 443, 500, 514, 1194, 1900, 3478, 4500, 5001, 5004, 5060, 5201, 27015, 51820)
_LEADS = (0, 0x0100, 0x0400_0000, 0x2300_0000, 0x3C31_3334, 0x4701_0010, 0x8060_0001, GET, TLS_RECORD)
_SHAPES = {
    "udp-flood": (UDP, 0),
    "ack-flood": (TCP, ACK, ACK, PSH | ACK, FIN | ACK),
    "syn-flood": (TCP, SYN),
    "rst-flood": (TCP, RST, SYN | ACK),
    "gre-flood": (GRE, 0),
    "ip-flood": (ESP, 0),
    "icmp-flood": (None, 0),
}
_FAMILIES = (*["udp-flood"] * 7, *["ack-flood"] * 3, "rst-flood", *_SHAPES, FEED)


def heavy_scenario(seed: int) -> Scenario:
    rng, name = np.random.default_rng((seed, 0)), _FAMILIES[seed % len(_FAMILIES)]
    view = sparse_view(rng) if rng.random() < 0.7 else View(bool(rng.random() < 0.45))
    seconds = rng.uniform(1.1, 4.5) if view.sampling > 10 else 1.1 if view.flows or view.sampling > 1 else None
    seconds = seconds or float(np.exp(rng.uniform(-3, 0.1)))
    inbound_only, past, epoch = view.inbound_only, rng.choice((0, 0, 3)), EPOCH + rng.random()
    stage = Stage((seed, 1), seconds, version=rng.choice((4, 4, 6)), sampling=view.sampling, past=past, epoch=epoch)
    if stage.chance(0.4 if name == FEED or inbound_only else 1):
        stage.play(honest_tcp.website, -past, rate=stage.between(100, 1000) * view.sampling**0.4)
    stage.shows_replies = not inbound_only
    if name == FEED:
        stage.play(feed)
    else:
        stage.play(lambda stage: _flood(stage, name), attack=True)
    traffic = view.of(stage.traffic())
    return Scenario(name, traffic, view, stage.target, seconds, () if name == FEED else (name,), stage.epoch, 0)


def feed(stage: Stage) -> None:
    peers = honest_udp.udp_clients(stage, 1, stage.one_of(5001, 5201, 5201, 51820, stage.count(1024, 65535)))
    lead = stage.one_of(int(stage.leads(1)[0]), 0x0400_0000, stage.numbered(0x8060))
    stream(stage, peers, stage.between(_FASTEST_FEED / 3, _FASTEST_FEED), steady(stage.count(1200, 1472)), lead=lead)


def _flood(stage: Stage, name: str) -> None:
    protocol, *flags = _SHAPES[name]
    protocol, is_refused = protocol or stage.icmp, stage.shows_replies and stage.chance(0.4)
    flag = stage.one_of(*flags)
    size = stage.one_of(stage.count(1, 1448), stage.count(16, 200), stage.count(1150, 1448), 20, 48, 172, 1316)
    # With the target's side unseen, a few senders of this much are a transfer or a tunnel.
    is_like_a_transfer = name in ("ack-flood", "gre-flood", "ip-flood") or (protocol == UDP and size >= 1150)
    fewest = 15 if is_like_a_transfer and not stage.shows_replies else 1
    sources = stage.one_of(0, stage.count(fewest, 4), stage.count(fewest, 100), stage.count(100, 30_000))
    # Less is enough where it is refused, or where it is segments that nothing acknowledges.
    is_plain = is_refused or sources == 0 or (protocol == TCP and stage.shows_replies)
    least = PAST_ANY_FEED / 8 if is_plain else PAST_ANY_FEED
    rate = stage.between(least, 1.5 * PAST_ANY_FEED * stage.sampling**0.4)
    senders = draw_senders(stage, rate, sources, stage.one_of(0, 0, 1) * stage.shows_replies)

    def ports() -> Numbers | int:
        sockets, anew = stage.ports(senders.population)[senders.index], stage.ports(len(senders))
        chosen: Numbers | int = stage.one_of(sockets, anew, stage.one_of(*_PORTS), stage.one_of(*_PORTS), anew[0])
        return chosen

    echo = (8 if stage.version == 4 else 128) * (protocol == stage.icmp)
    peers = aimed(stage, senders, *((ports(), ports()) if protocol in (TCP, UDP) else (echo, 0)), protocol)
    sizes = stage.one_of(
        steady(size),
        steady(size * stage.chance(0.8 * (protocol != TCP))),
        varied(stage, size, stage.between(0.03, 0.7)),
    )
    lead = stage.one_of(None, stage.one_of(*_LEADS), stage.numbered(0x8060), int(stage.leads(1)[0]))
    header = stage.one_of(20, 32) if protocol == TCP else None
    stage.send(peers, senders.times, sizes, flags=flag, header=header, lead=lead, sampled=True)
    if is_refused and protocol == TCP and flag != RST:
        answer(stage, peers, senders.times, RST, header=20)
    elif is_refused and protocol != TCP:
        honest_udp.refuse(stage, peers, senders.times)

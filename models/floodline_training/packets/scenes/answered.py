"""Simulated floods whose target is seen to send, which teach that an answer here and there excuses nothing."""

from collections.abc import Callable

import numpy as np

from floodline_agent.detect.measure.traffic_class import REFLECTOR_PORTS
from floodline_common.protocols import UDP
from floodline_training.lab.simulated import honest_tcp, lookalikes
from floodline_training.lab.simulated.floods import aimed, draw_senders, udp_flood
from floodline_training.lab.simulated.reflection import reflected_sizes
from floodline_training.lab.simulated.scenarios import HONEST, Scenario, View, sparse_view
from floodline_training.lab.simulated.stage import Stage

_AMPLIFIERS = (19, 53, 123, 123, 389, 1900, 11211)


def _reflection(stage: Stage, servers: int, replies_per_packet: float, is_asked: bool) -> tuple[str, ...]:
    port = stage.one_of(*_AMPLIFIERS)
    sizes, lead = reflected_sizes(stage, port)
    senders = draw_senders(stage, stage.rate(1500, 100_000), servers, flat=True)
    peers = aimed(stage, senders, port, stage.one_of(80, 80, 443, stage.ports(1)[0]), UDP)
    stage.send(peers, senders.times + 1e-3 * is_asked, sizes, lead=lead, sampled=True)
    count = (stage.rng.random(len(senders)) * replies_per_packet < 1) | (np.arange(len(senders)) == 0)
    stage.send(peers, senders.times + 1e-4, stage.count(8, 60), inbound=False, count=count, sampled=True)
    return (f"{REFLECTOR_PORTS[port]}-amplification",)


def _answered_reflection(stage: Stage) -> tuple[str, ...]:
    """The replies come to an open port, whose server answers them with an error."""
    return _reflection(stage, stage.count(5, 20_000), stage.one_of(1, 1, stage.between(1, 10)), is_asked=False)


def _reflection_at_its_source(stage: Stage) -> tuple[str, ...]:
    """Beside the reflector, the forged requests show too, as if the victim had sent them."""
    return _reflection(stage, stage.count(1, 3), stage.between(25, 100), is_asked=True)


_SCENES: tuple[tuple[str, Callable[[Stage], tuple[str, ...]]], ...] = (
    ("other-amplification", _answered_reflection),
    ("other-amplification", _reflection_at_its_source),
    *[("served-port-flood", lookalikes.served_port_flood)] * 3,
    *[("spraying-flood", lookalikes.spraying_flood)] * 2,
)


def answered_scenario(seed: int) -> Scenario:
    (name, scene), rng = _SCENES[seed % len(_SCENES)], np.random.default_rng(seed)
    is_light = name != "other-amplification"
    view = sparse_view(rng) if rng.random() < (0.85 if is_light else 0.3) else View()
    seconds, spread = (4.5 if view.sampling > 10 else 2.1), int(rng.integers(60, 255)) if "spray" in name else 1
    stage = Stage((seed, 4), seconds, version=rng.choice((4, 4, 6)), sampling=view.sampling, spread=spread, past=2)
    if stage.chance(0.3):
        stage.play(honest_tcp.website, -stage.past, rate=stage.between(50, 300))
    vectors = stage.play(
        scene, rate=max(stage.between(3000, 8000), 15 * view.sampling) if is_light else None, attack=True
    )
    view = View(False, view.sampling, view.flows)
    return Scenario(name, view.of(stage.traffic()), view, stage.target, seconds, vectors, stage.epoch)


def beside_a_service_scenario(seed: int) -> Scenario:
    """A UDP flood on a host that sends as much as it gets, to the callers, players or clients that it serves."""
    rng = np.random.default_rng(seed)
    view = View(False, int(rng.choice((1, 1, 1, 10, 100))), bool(rng.random() < 0.6))
    stage = Stage((seed, 5), 3, version=rng.choice((4, 4, 6)), sampling=view.sampling, past=1.5)
    rate = stage.between(1000, 3000) * view.sampling**0.5
    service = stage.one_of("calls", "calls", "game-server", "stun-server", "bittorrent")
    stage.play(HONEST[service], -stage.past, rate=rate * stage.between(0.2, 1.5 if service == "calls" else 0.4))
    vectors = stage.play(udp_flood, rate=rate, attack=True)
    return Scenario("udp-flood", view.of(stage.traffic()), view, stage.target, stage.seconds, vectors, stage.epoch)

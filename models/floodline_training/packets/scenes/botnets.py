"""Simulated small botnets at a modest pace, whose members all ask alike."""

import numpy as np

from floodline_common.protocols import UDP
from floodline_training.lab.simulated import floods, honest_tcp, honest_udp
from floodline_training.lab.simulated.scenarios import Scenario, View
from floodline_training.lab.simulated.sessions import GET, steady, varied
from floodline_training.lab.simulated.stage import Stage

_SECONDS = 4


def _requests(stage: Stage) -> str:
    """A connection for each request, several times a second from each bot, to a server that may be slow by now."""
    rate = stage.between(150, 1000)
    port = stage.one_of(80, 8080)

    def site(stage: Stage) -> None:
        opened = stage.arrivals(rate * stage.between(0.01, 0.25))
        request = varied(stage, stage.between(300, 700), stage.between(0.03, 0.4))
        visitors = honest_tcp.connections(stage, opened, 5000, port)
        visitors.browse(stage.rng.integers(1, 4, len(opened)), request, GET, stage.between(1, 20))

    def flood(stage: Stage) -> None:
        opened, wait = stage.arrivals(rate), stage.one_of(0.002, 0.002, stage.between(0.01, 3))
        pool = honest_tcp.connections(stage, opened, stage.count(10, min(rate / 3, 200)), port)
        request = varied(stage, stage.between(150, 450), stage.between(0.003, 0.03))
        pool.browse(np.ones(len(opened), int), request, GET, stage.between(1, 3), wait)

    stage.play(site, -stage.past)
    stage.play(flood, attack=True)
    return "http-flood"


def _queries(stage: Stage) -> str:
    """Made-up names of one length, ten times a second or more from each bot."""

    def flood(stage: Stage) -> None:
        rate = stage.between(1500, 8000)
        senders = floods.draw_senders(stage, rate, stage.count(20, min(rate / 10, 400)))
        peers = floods.aimed(stage, senders, stage.ports(senders.population)[senders.index], 53, UDP)
        leads = honest_udp.dns_leads(stage, len(senders), honest_udp.DNS_QUERY_FLAGS)
        stage.send(peers, senders.times, steady(stage.count(30, 70)), lead=leads)
        stage.send(peers, senders.times + 1e-4, stage.count(60, 150), inbound=False)

    stage.play(flood, attack=True)
    return "dns-query-flood"


def small_botnet_scenario(seed: int) -> Scenario:
    view = View(seed % 3 == 0)
    stage = Stage((seed, 10), _SECONDS, version=(4, 6)[seed % 7 < 2], shows_replies=not view.inbound_only, past=2)
    name = (_queries if seed % 4 == 0 else _requests)(stage)
    traffic = view.of(stage.traffic())
    return Scenario(name, traffic, view, stage.target, _SECONDS, (name,), stage.epoch, 0)

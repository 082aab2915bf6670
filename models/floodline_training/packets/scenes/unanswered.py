"""Simulated honest traffic that draws no answer which the sensor can see."""

from dataclasses import replace

import numpy as np

from floodline_common.protocols import ACK, PSH
from floodline_training.lab.simulated import honest_tcp, volumes
from floodline_training.lab.simulated.scenarios import Scenario, View
from floodline_training.lab.simulated.sessions import steady, varied
from floodline_training.lab.simulated.stage import Stage
from floodline_training.packets.scenes.heavy import FEED, feed


def keepalives_scenario(seed: int) -> Scenario:
    """Thousands of idle connections that are older than the sensor, each of which pings now and then."""
    view = View(seed % 4 > 0)
    stage = Stage((seed, 12), 3, version=(4, 4, 6)[seed % 3], shows_replies=not view.inbound_only, past=seed % 5)

    def pings(stage: Stage) -> None:
        times = stage.arrivals(stage.between(60, volumes.REQUESTS.honest))
        port = stage.one_of(22, 443, 1883, 1883, 5222, 8883, stage.count(1024, 65535))
        pool = honest_tcp.connections(stage, np.full(len(times), -1000.0), len(times) * stage.count(1, 30), port)
        pool = replace(pool, header=np.full(len(times), stage.one_of(20, 40))) if stage.chance(0.5) else pool
        size = stage.one_of(2, stage.count(1, 60), stage.count(1, 60))
        sizes = stage.one_of(steady(size), steady(size), varied(stage, size, 0.3))
        pool.send(True, times, PSH | ACK, sizes, lead=stage.one_of(None, 0, int(stage.leads(1)[0])))
        pool.send(False, times + 1e-4, PSH | ACK, sizes)
        pool.send(True, times + pool.delay, ACK, count=stage.chance(0.5))

    stage.play(pings, -stage.past)
    return Scenario("beacons", view.of(stage.traffic()), view, stage.target, stage.seconds, (), stage.epoch, 0)


def lasting_feed_scenario(seed: int) -> Scenario:
    """The fastest honest feeds, with every packet seen and for longer than a verdict takes."""
    stage = Stage((seed, 13), 3, version=(4, 4, 6)[seed % 3])
    stage.play(feed)
    return Scenario(FEED, stage.traffic(), View(), stage.target, stage.seconds, (), stage.epoch, 0)

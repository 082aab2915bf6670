"""Simulated attacks over real connections."""

import numpy as np

from floodline_agent.packets.witness.lanes import ACK, PSH, word
from floodline_training.lab.simulated.honest_tcp import connections, keep_asking, web_port
from floodline_training.lab.simulated.sessions import GET, TLS_RECORD, steady, varied
from floodline_training.lab.simulated.stage import Stage


def http_flood(stage: Stage) -> tuple[str, ...]:
    """A botnet whose members all ask faster than a person, or a few machines that pose as browsers."""
    requests = stage.rate(600, 60_000) / 3
    if stage.chance(0.4):
        bots, (port, lead), size = stage.count(1, 20), (stage.one_of(80, 80, 8080), GET), stage.between(195, 600)
    else:
        bots, (port, lead), size = stage.count(20, max(requests / 8, 20)), web_port(stage), stage.between(35, 700)
    request = stage.one_of(steady(size), varied(stage, size, stage.rng.uniform(0.01, 0.13)))
    if stage.chance(0.5):
        opened = stage.arrivals(min(requests, 4000))
        connections(stage, opened, bots, port).browse(np.ones(len(opened), int), request, lead, stage.between(1, 3))
    else:
        count = bots * stage.count(1, 20)
        opened = stage.start + stage.rng.random(count) * stage.between(0.01, 1)
        keep_asking(connections(stage, opened, bots, port), requests, request, lead, spread=0.3)
    return ("http-flood",)


def slowloris(stage: Stage) -> tuple[str, ...]:
    """Headers or a body that never end, fed a scrap now and then; or, by the most patient tools, not at all."""
    count = stage.count(50, 3000)
    port, lead = web_port(stage)
    interval = stage.one_of(stage.between(1, 15), stage.between(3, 15), 15, 100)
    bots = stage.one_of(1, 1, stage.count(1, count / (12 if interval == 100 else 4)))
    opened = stage.start + stage.rng.random(count) * min(count / stage.between(30, 3000), 8)
    pool = connections(stage, opened, bots, port)
    time = pool.shake_hands()
    if lead == TLS_RECORD:
        time = pool.ask(time, 517, 0x16030102, 3)
    first = stage.between(18, 330) if interval == 100 else stage.between(18, 600)
    pool.send(True, time, PSH | ACK, varied(stage, first, stage.one_of(0, 0.02, 0.1)), lead=lead)
    scrap = stage.one_of(steady(stage.count(1, 40)), varied(stage, stage.between(8, 60), stage.rng.uniform(0.03, 0.5)))
    in_step = stage.chance(0.5)
    for turn in range(1, int(stage.duration / interval) + 1):
        due = (time.max() + stage.rng.random(count) * 0.02 if in_step else time) + turn * interval
        pool.send(True, due, PSH | ACK, scrap, lead=TLS_RECORD if lead == TLS_RECORD else word(b"X-a:"))
        pool.send(False, due + 5e-5, ACK)
    return ("slowloris",)

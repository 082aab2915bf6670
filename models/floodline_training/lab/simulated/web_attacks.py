"""Simulated attacks over real connections."""

import numpy as np

from floodline_agent.detect.measure.traffic_class import WEB_PORTS, word
from floodline_common.protocols import ACK, PSH
from floodline_training.lab.simulated import volumes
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
    """Headers or a body that never end, fed a partial write now and then; or, by the most patient tools, not at all."""
    count = stage.count(30, 3000)
    port, lead = stage.one_of(web_port(stage), web_port(stage), (80, word(b"POST")), (stage.count(1024, 9999), GET))
    is_tls = lead == TLS_RECORD
    interval = stage.one_of(stage.between(0.2, 15), stage.between(3, 15), 15, 10 if is_tls else 100)
    count = min(count, int(600 * interval))
    bots = stage.one_of(1, 1, stage.count(1, count / (12 if interval == 100 else 4)))
    # The attack may have begun before the capture, and its tool may take its time to connect.
    began = stage.start - 30 * (port in WEB_PORTS and interval <= 10 and stage.chance(0.2))
    opened = began + stage.rng.random(count) * min(count / stage.between(5, 3000), 20)
    pool = connections(stage, opened, bots, port)
    time = pool.shake_hands()
    if is_tls:
        time = pool.ask(time, 517, 0x16030102, 3)
    first = stage.one_of(stage.between(16, 30), stage.between(32, 330 if interval == 100 else 600))
    pool.send(True, time, PSH | ACK, varied(stage, first, stage.one_of(0, 0.02, 0.1)), lead=lead)
    partial_write = stage.one_of(
        steady(stage.count(1, 40) + 22 * is_tls),
        varied(stage, stage.between(8, 60) + 22 * is_tls, stage.rng.uniform(0.03, 0.5)),
    )
    more = TLS_RECORD if is_tls else word(b"X-a:")
    if first < 32:
        # The request line went ahead of the first headers.
        pool.send(True, time + 1e-4, PSH | ACK, varied(stage, stage.between(40, 200), 0.1), lead=more)
    in_step = stage.chance(0.5) and np.ptp(time) < interval
    for turn in range(stage.one_of(0, 1), int((stage.end - began) / interval) + 1):
        due = (time.max() + stage.rng.random(count) * 0.02 if in_step else time) + turn * interval + 1e-3
        pool.send(True, due, PSH | ACK, partial_write, lead=more)
        pool.send(False, due + 5e-5, ACK)
    return ("slowloris",)


def connection_flood(stage: Stage) -> tuple[str, ...]:
    """Bots that complete handshakes and ask for nothing. They hold each connection, or drop it at once."""
    rate = min(max(stage.rate(300, 30_000) / 3, 100), 8000)
    opened = stage.arrivals(rate)
    bots = stage.one_of(1, stage.count(1, 10), stage.count(1, rate / volumes.BOT))
    pool = connections(stage, opened, bots, stage.one_of(80, 80, 443, 22, 1883, 25565, stage.count(1024, 65535)))
    ready = pool.shake_hands()
    if stage.chance(0.5):
        pool.close(ready + stage.one_of(1e-3, stage.between(0.01, 5)), stage.one_of(0.0, 1.0))
    return ("connection-flood", "syn-flood")


def slow_read(stage: Stage) -> tuple[str, ...]:
    """Whole requests, whose answers are taken a few bytes at a time while the server probes a closed window."""
    count, (port, lead) = stage.count(200, 2000), web_port(stage)
    opened = stage.start + stage.rng.random(count) * count / stage.between(100, 2000)
    pool = connections(stage, opened, stage.count(1, count / 100), port)
    time = pool.shake_hands()
    pool.send(True, time, PSH | ACK, steady(stage.between(150, 700)), lead=lead)
    window = stage.count(8, 1152)
    pool.send(False, time + 1e-3, PSH | ACK, window)
    for backed_off in 0.2 * (2 ** np.arange(8) - 1):
        pool.send(False, time + backed_off + 2e-3, ACK)
        pool.send(True, time + backed_off + pool.delay, ACK)
    return ("slow-read", "slowloris")

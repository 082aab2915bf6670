"""Slow attacks as the common tools send them, and the honest connections that wait just as long."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from floodline_agent.detect.measure.traffic_class import word
from floodline_agent.packets.columns import concatenate
from floodline_common.protocols import ACK, PSH
from floodline_training.lab.simulated import honest_tcp, views
from floodline_training.lab.simulated.sessions import GET, TLS_RECORD, steady, varied
from floodline_training.lab.simulated.stage import EPOCH, TARGETS, Stage
from support.witness import attacks, first_verdict, hear, suspects, vectors

POST, HEADER = word(b"POST"), word(b"X-a:")


@dataclass(frozen=True)
class Tool:
    connections: int
    # The segments that open each request, and the partial writes that follow at an interval.
    opening: tuple[int, ...]
    partial_write: int
    interval: float
    found_within: float
    port: int = 80
    lead: int = GET
    connects_in: float = 0.2


TOOLS = {
    "request line first": Tool(150, (21, 168), 11, 15, 16),
    "few sockets": Tool(32, (21, 125), 11, 10, 11),
    "one header, then long silence": Tool(1000, (231, 8), 8, 100, 101, connects_in=2),
    "on an odd port": Tool(200, (20, 168), 11, 5, 6, port=5050),
    "a steady trickle of new connections": Tool(400, (330,), 30, 10, 16, connects_in=8),
    "a body, byte by byte": Tool(256, (260,), 1, 0.3, 6, lead=POST),
    "a slow body": Tool(50, (480,), 24, 10, 12, lead=POST),
    "over TLS": Tool(150, (43, 190), 33, 10, 22, port=443, lead=TLS_RECORD),
}


def both_ways(stage):
    return stage.traffic().packets, views.inbound_only(stage.traffic()).packets


def play(tool, seconds):
    def scene(stage):
        pool = honest_tcp.connections(stage, stage.rng.random(tool.connections) * tool.connects_in, 1, tool.port)
        time = pool.shake_hands()
        more = TLS_RECORD if tool.lead == TLS_RECORD else HEADER
        if tool.lead == TLS_RECORD:
            time = pool.ask(time, 517, 0x16030102, 3)
        for number, size in enumerate(tool.opening):
            pool.send(True, time + number * 1e-3, PSH | ACK, size, lead=more if number else tool.lead)
        for wait in np.arange(tool.interval, seconds, tool.interval):
            pool.send(True, time + wait, PSH | ACK, tool.partial_write, lead=more)
            pool.send(False, time + wait + 1e-4, ACK)

    stage = Stage(3, seconds)
    stage.play(scene)
    return stage


@pytest.mark.parametrize("name", TOOLS)
def test_each_make_of_slowloris_is_found_whole_and_inbound(name):
    for packets in both_ways(play(TOOLS[name], TOOLS[name].found_within + 2)):
        evidence = hear(packets)
        assert {target: vectors(window) for target, window in attacks(evidence).items()} == {TARGETS[4]: ["slowloris"]}
        assert first_verdict(evidence) <= TOOLS[name].found_within


@pytest.mark.parametrize("unanswered", [0, 1])
def test_idle_tls_connections_from_one_office_are_no_slow_requests(unanswered):
    def scene(stage):
        pool = honest_tcp.connections(stage, stage.rng.random(400) * 5, 2, 443)
        time = pool.ask(pool.shake_hands(), 517, 0x16030102, 3)
        # HTTP/2's acknowledgement of the server's settings, which gets no answer.
        pool.send(True, time + 0.3, PSH | ACK, 31, lead=TLS_RECORD, count=unanswered)
        for idle in (10, 20):
            # Windows's keep-alive probe.
            pool.send(True, time + idle, ACK, 1)
            pool.send(False, time + idle + 1e-4, ACK)

    stage = Stage(3, 30)
    stage.play(scene)
    stage.play(honest_tcp.website, rate=100)
    assert not any(suspects(hear(packets)) for packets in both_ways(stage))


@pytest.mark.parametrize(("size", "lead"), [(18, GET), (40, GET), (536, None)], ids=["probes", "requests", "uploads"])
def test_busy_connections_that_send_no_bare_acknowledgement_are_no_slow_requests(size, lead):
    def scene(stage):
        pool = honest_tcp.connections(stage, np.zeros(60), 1, 80)
        pool.send(True, pool.shake_hands(), PSH | ACK, steady(size), lead=lead, count=300, over=20)

    stage = Stage(3, 20)
    stage.play(scene)
    assert not suspects(hear(views.inbound_only(stage.traffic()).packets))


def test_requests_in_flight_when_sampling_begins_are_no_slow_requests():
    def scene(stage):
        pool = honest_tcp.connections(stage, stage.rng.random(300) * 0.5, 1, 80)
        pool.send(True, pool.shake_hands(), PSH | ACK, varied(stage, 230, 0.02), lead=GET)

    stage, later = Stage(3, 1), Stage(4, 20, sampling=8, epoch=EPOCH + 1)
    stage.play(scene)
    later.play(honest_tcp.download, rate=2000)
    asked, sampled = stage.traffic().packets, later.traffic().packets
    assert not suspects(hear(concatenate([asked, sampled])))
    assert attacks(hear(concatenate([asked, replace(sampled, weight=np.ones_like(sampled.weight))])))

"""The witness on a real kernel, with its capture sampled at random."""

import socket
import time
from contextlib import closing
from ipaddress import ip_address

import numpy as np
import pytest

from floodline_agent.clients.lanes import PAIR_MULTIPLIER, highest_pair
from floodline_agent.clients.live.drops import Drops, read_counters
from floodline_agent.clients.live.feed import LiveClients
from floodline_agent.clients.live.tap import Tap, lane_filter
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import address_text, concatenate
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.packets.live.source import LiveCapture
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN, STATE_SERVED, STATE_SUFFERING
from floodline_training.lab.namespaces import CLIENT, CROWD, SERVER, direct_network
from support.lab import needs_namespaces
from support.needs import needs_programs
from support.waiting import wait_for

pytestmark = needs_namespaces

FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}


@pytest.fixture
def network():
    with direct_network() as network:
        yield network


@pytest.fixture
def capture(network):
    with (
        network.server.entered(),
        closing(LiveCapture(CaptureSettings(interfaces=("eth0",), sampling=1000))) as capture,
    ):
        yield capture


def socket_on(host, version=4, kind=socket.SOCK_STREAM):
    with host.entered():
        return socket.socket(FAMILIES[version], kind)


@pytest.mark.parametrize("version", [4, 6])
def test_the_kernel_keeps_the_same_pairs_as_the_lanes_and_none_of_a_udp_flood(network, capture, version):
    # A connection that is refused settles the neighbours' addresses, so that no packet waits for them.
    with socket_on(network.client, version) as knock:
        knock.connect_ex((SERVER[version], 9))
    sources = [str(ip_address(CROWD[version].partition("/")[0]) + number) for number in range(1, 200)]
    tap = Tap(capture.watched, 0)
    tap.ring.set_choice(lane_filter((0, 0, 2)))
    for source in sources:
        with socket_on(network.client, version, socket.SOCK_DGRAM) as sender:
            sender.bind((source, 0))
            for port in (53, 8000):
                sender.sendto(bytes(20), (SERVER[version], port))
    with socket_on(network.client, version) as knock:
        knock.connect_ex((SERVER[version], 9))
    packets = concatenate(list(capture.read_beside(tap.ring)))
    tap.ring.close()
    pairs = {
        one: (int(ip_address(one)) ^ int(ip_address(SERVER[version]))) * PAIR_MULTIPLIER % 2**32 for one in sources
    }
    chosen = [one for one in sources if pairs[one] <= highest_pair(2)]
    assert 30 < len(chosen) < 70
    senders = [address_text(hi, lo) for hi, lo in zip(packets.src_hi, packets.src_lo, strict=True)]
    assert sorted(senders) == sorted([*chosen, CLIENT[version], SERVER[version]])
    assert not np.any(packets.dst_port == 8000)


def test_a_client_is_followed_while_the_capture_keeps_one_packet_in_a_thousand(network, capture):
    listener, conditions = socket_on(network.server), []
    listener.bind((SERVER[4], 80))
    listener.listen()

    def visit_until(*states):
        with socket_on(network.client) as visitor:
            if not visitor.connect_ex((SERVER[4], 80)):
                with listener.accept()[0] as connection:
                    visitor.send(b"GET / HTTP/1.0\r\n\r\n")
                    connection.recv(100)
                    connection.send(b"HTTP/1.0 200 OK\r\n\r\n")
                    visitor.recv(100)
        for packets in capture.read():
            clients.feed(packets)
        conditions.extend(clients.step(time.time(), [], caught_up=True))
        return any(one.state in states for one in conditions)

    with closing(LiveClients(capture, PacketSettings())) as clients:
        with listener:
            wait_for(lambda: visit_until(STATE_SERVED), "a served client")
        wait_for(lambda: visit_until(STATE_DEGRADED, STATE_DOWN), "a refused client")
    assert (conditions[-1].speaks_for, conditions[-1].port) == ([SERVER[4]], 80)
    assert conditions[-1].cause == "refuses connections"


@needs_programs("tc")
def test_drops_in_a_queue_and_at_a_socket_are_pressure_once_they_last(network):
    network.server.run("tc", "-batch", "-", stdin="qdisc add dev eth0 root tbf rate 100kbit burst 2k limit 2k")
    drops, told = Drops(), []
    with network.server.entered(), socket_on(network.server, 4, socket.SOCK_DGRAM) as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        deaf.bind((SERVER[4], 8000))
        for second in range(1, 5):
            for _ in range(200):
                deaf.sendto(bytes(1000), (CLIENT[4], 9))
                deaf.sendto(bytes(1000), (SERVER[4], 8000))
            told.append(drops.judge(second, read_counters(), [SERVER[4]]))
        assert drops.judge(5, read_counters(), [SERVER[4]]) == []
    assert [[one.state for one in conditions] for conditions in told] == [[], [], [], [STATE_SUFFERING]]
    assert {symptom.template for symptom in told[-1][0].symptoms} == {
        "packets dropped at the queue of eth0",
        "packets dropped at UDP sockets",
    }

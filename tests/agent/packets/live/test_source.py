"""The real ring, on test hosts."""

import fcntl
import os
import socket
import struct
import time
from contextlib import ExitStack, closing

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

from floodline_agent.packets.columns import concatenate
from floodline_agent.packets.live import ring
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.packets.live.source import LiveCapture
from floodline_training.lab.namespaces import CLIENT, SERVER, Host, connect, direct_network, routed_network
from support.frames import MACS, rows_of
from support.lab import needs_namespaces

pytestmark = needs_namespaces
PORT = 9999
UDP_SEGMENT = 103


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def watch(stack, host, **settings):
    with host.entered():
        return stack.enter_context(closing(LiveCapture(CaptureSettings(**settings))))


def send(host, address, count, payload=b"ping", segment=0):
    with host.entered(), socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, segment)
        for _ in range(count):
            udp.sendto(payload, (address, PORT))


def seen(capture, at_least=0):
    """What was sent to PORT, waiting until that stands for so many packets."""
    parts, deadline = [], time.monotonic() + 20
    while True:
        parts += [packets.take(packets.dst_port == PORT) for packets in capture.read()]
        if sum(part.weight.sum() for part in parts) >= at_least or time.monotonic() > deadline:
            return concatenate(parts)
        time.sleep(0.02)


def follow(host, capture, problem):
    deadline = time.monotonic() + 20
    with host.entered():
        while capture.health()[0].problem != problem and time.monotonic() < deadline:
            capture.follow_links()
            time.sleep(0.02)
    assert capture.health()[0].problem == problem


@pytest.mark.parametrize("version", [4, 6])
def test_packets_arrive_with_their_fields_and_outlive_their_slots(stack, version):
    network = stack.enter_context(direct_network())
    capture = watch(stack, network.server, ring_megabytes=1, sampling=1)
    assert SERVER[version] in map(str, capture.own_addresses)
    send(network.client, SERVER[version], 1)
    first = seen(capture, 1)
    for _ in range(3):
        send(network.client, SERVER[version], 2000, b"other")
        assert len(seen(capture, 2000)) == 2000
    (row,) = rows_of(first)
    assert (row.src, row.dst, row.payload, row.weight) == (CLIENT[version], SERVER[version], 4, 1)
    assert abs(row.time - time.time()) < 60
    assert first.headers(np.array([0]))[0].endswith(b"ping")


def test_loopback_counts_once(stack):
    host = stack.enter_context(Host())
    capture = watch(stack, host)
    send(host, "127.0.0.1", 50)
    assert len(seen(capture, 50)) == 50


def test_a_routed_packet_counts_once_and_one_from_an_unwatched_side_still_counts(stack):
    network = stack.enter_context(routed_network())
    both, wan, server = (
        watch(stack, network.router),
        watch(stack, network.router, interfaces=["wan"]),
        watch(stack, network.server),
    )
    assert sorted(link.name for link in both.watched) == ["lan", "wan"]
    send(network.client, SERVER[4], 50)
    seen(server, 50)
    assert len(seen(both, 50)) == len(seen(wan, 50)) == 50
    send(network.server, "198.18.0.1", 30)
    assert len(seen(wan, 30)) == 30


def test_stacked_vlan_tags(stack):
    network = stack.enter_context(direct_network())
    capture = watch(stack, network.server)
    with network.client.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        frame = Ether(**MACS) / Dot1AD() / Dot1Q() / IP(src=CLIENT[4], dst=SERVER[4]) / UDP(dport=PORT)
        raw.sendto(bytes(frame), ("eth0", 0))
    assert [(row.dst, row.length) for row in rows_of(seen(capture, 1))] == [(SERVER[4], 28)]


def test_an_interface_without_a_link_header(stack):
    host = stack.enter_context(Host())
    with host.entered():
        tun = os.open("/dev/net/tun", os.O_RDWR)
        stack.callback(os.close, tun)
        fcntl.ioctl(tun, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))
    host.ip("link set tun0 up")
    capture = watch(stack, host, interfaces=["tun0"])
    os.write(tun, bytes(IP(src=CLIENT[4], dst=SERVER[4]) / UDP(dport=PORT) / b"ping"))
    assert [(row.src, row.length) for row in rows_of(seen(capture, 1))] == [(CLIENT[4], 32)]


@pytest.mark.skipif(not ring.kernel_tells_segment_sizes(), reason="needs Linux 6.2")
def test_merged_udp_counts_as_its_datagrams(stack):
    network = stack.enter_context(direct_network(offloads=True))
    capture = watch(stack, network.client)
    send(network.client, SERVER[4], 1, bytes(20 * 100), segment=100)
    assert [(row.weight, row.length) for row in rows_of(seen(capture, 20))] == [(20, 128)]


@pytest.mark.parametrize("kernel_tells", [False, ring.kernel_tells_segment_sizes()])
def test_merged_tcp_counts_as_its_segments(stack, monkeypatch, kernel_tells):
    monkeypatch.setattr(ring, "kernel_tells_segment_sizes", lambda: kernel_tells)
    network = stack.enter_context(direct_network(offloads=True))
    capture = watch(stack, network.server)
    with network.server.entered():
        stack.enter_context(socket.create_server((SERVER[4], PORT)))
    with network.client.entered():
        stack.enter_context(socket.create_connection((SERVER[4], PORT))).sendall(bytes(1448 * 8))
    packets = seen(capture, 10)
    assert packets.weight.max() > 1
    assert (packets.length.max(), (packets.weight * packets.payload).sum()) == (1500, 1448 * 8)


def test_samples_are_scaled_by_the_rate_in_force_when_they_were_taken(stack, monkeypatch):
    network = stack.enter_context(direct_network())
    capture = watch(stack, network.server)
    send(network.client, SERVER[4], 1)
    seen(capture, 1)

    def change_after_more_packets(*_):
        send(network.client, SERVER[4], 4000)
        capture.sampler.sampling = 8
        monkeypatch.undo()
        return 8

    monkeypatch.setattr(capture.sampler, "observe", change_after_more_packets)
    assert not len(seen(capture))
    send(network.client, SERVER[4], 16000)
    weights = seen(capture).weight
    assert np.count_nonzero(weights == 1) == 4000
    assert weights.sum() == pytest.approx(20000, rel=0.1)


def test_packets_lost_to_a_full_ring_are_counted_and_made_up_for(stack):
    network = stack.enter_context(direct_network())
    capture = watch(stack, network.server, ring_megabytes=1, sampling=1)
    send(network.client, SERVER[4], 12000)
    assert seen(capture).weight.sum() == pytest.approx(12000, rel=0.02)
    assert capture.health()[0].dropped > 7000


def test_capture_resumes_after_a_link_goes_down_or_is_made_anew(stack):
    near, far = stack.enter_context(Host()), stack.enter_context(Host())

    def cable():
        connect(near, "eth0", far, "eth0")
        near.ip(f"address add {SERVER[4]}/24 dev eth0")
        far.ip("address add 203.0.113.11/24 dev eth0")

    cable()
    capture = watch(stack, near, interfaces=["eth0"])
    for breakage, problem, repair in [
        ("link set eth0 down", "the link is down", lambda: near.ip("link set eth0 up")),
        ("link delete eth0", "there is no such interface", cable),
    ]:
        near.ip(breakage)
        follow(near, capture, problem)
        repair()
        follow(near, capture, "")
        send(far, SERVER[4], 5)
        assert len(seen(capture, 5)) == 5


def test_a_routers_tzsp_stream_is_unwrapped(stack):
    network = stack.enter_context(direct_network())
    capture = watch(stack, network.server, sampling=1)
    sniffed = Ether(**MACS) / IP(src=CLIENT[4], dst="192.0.2.77") / UDP(dport=PORT)
    with network.client.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.sendto(b"\1\0\0\1\1" + bytes(sniffed), (SERVER[4], 37008))
    assert [(row.dst, row.length) for row in rows_of(seen(capture, 1))] == [("192.0.2.77", 28)]

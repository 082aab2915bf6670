"""A host with tcp_syncookies=2 answers every SYN with a cookie."""

import socket
from itertools import count

import pytest

from floodline_agent.logs.symptoms.counters import CounterSignals
from floodline_training.lab.namespaces import SERVER, direct_network
from support.lab import needs_namespaces

PORT = 8080


@pytest.fixture
def network():
    with direct_network() as network:
        yield network


def seconds_of(traffic, network, watch, syncookies, backlog=128):
    """The evidence of the server's counters, with `traffic` called once for each second."""
    network.server.sysctl("net.ipv4.tcp_syncookies", syncookies)
    with network.server.entered(), socket.create_server((SERVER[4], PORT), backlog=backlog) as listener:
        listener.settimeout(30)
        watched = watch(kernel_counters=True)
        watched.poll(1)
        for _ in range(6):
            traffic(listener)
            watched.poll(1)
    return watched


def visit(network, listener, times):
    with network.client.entered():
        for _ in range(times):
            with socket.create_connection((SERVER[4], PORT), timeout=30):
                listener.accept()[0].close()


def send_syns(network, ports, times):
    """The client's own kernel never hears the answers."""
    with network.client.entered():
        for _ in range(times):
            with socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as sender:
                sender.bind(("198.18.0.1", next(ports)))
                sender.connect_ex((SERVER[4], PORT))


@needs_namespaces
@pytest.mark.parametrize("rate", [10, 300])
def test_honest_connections_are_no_symptom(network, watch, rate):
    watched = seconds_of(lambda listener: visit(network, listener, rate), network, watch, syncookies=2)
    assert (watched.symptoms, watched.health[0].problem) == ([], "")


@needs_namespaces
@pytest.mark.parametrize("syncookies", [1, 2])
def test_a_syn_flood_among_honest_connections_lasts(network, watch, syncookies):
    network.client.ip(
        "rule add pref 1 iif eth0 to 198.18.0.1 blackhole", "rule del pref 0", "rule add pref 2 table local"
    )
    ports = count(10_000)

    def traffic(listener):
        send_syns(network, ports, 300)
        visit(network, listener, 10)

    watched = seconds_of(traffic, network, watch, syncookies)
    assert watched.evidence[-1].lasting
    assert watched.symptoms[-1].template.startswith("SYN cookies")


def symptom_seconds(rates, unanswered_before=0):
    """`rates` has the cookies sent and those returned in each second."""
    signals, sent, returned, found = CounterSignals(), unanswered_before, 0, []
    for second, (more_sent, more_returned) in enumerate([(0, 0), *rates]):
        sent, returned = sent + more_sent, returned + more_returned
        counters = {"TCPReqQFullDoCookies": sent, "SyncookiesRecv": returned}
        found += [second] * len(signals.judge(second, counters, None, always_cookies=True))
    return found


def test_a_busy_hosts_lost_handshakes_and_answers_on_their_way_are_no_symptom():
    assert symptom_seconds([(20_000, 19_400)] * 20) == []
    assert symptom_seconds([(2000, 0), (0, 2000)] * 10) == []


def test_half_open_health_checks_are_usual_and_hide_no_flood():
    assert symptom_seconds([(150, 0)] * 60 + [(1150, 0)] * 3, unanswered_before=150 * 3600) == [62, 63]


def test_a_flood_that_began_just_before_the_agent_is_heard():
    assert symptom_seconds([(1000, 0)] * 4, unanswered_before=30_000) == [2, 3, 4]

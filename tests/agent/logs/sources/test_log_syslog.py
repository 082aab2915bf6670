import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from floodline_agent.logs.parse.formats import MAX_LINE
from floodline_agent.logs.sources.syslog import Framer
from support.log_lines import SYMPTOM

MESSAGE = f"<4>Jan  1 00:00:00 gw kernel: {SYMPTOM}".encode()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listen(watch, port):
    forwards = {"127.0.0.2": ["198.51.100.0/24"]}
    watched = watch(syslog={"address": "127.0.0.1", "port": port, "senders": ["127.0.0.2"], "forwards": forwards})
    watched.poll(1)
    return watched


def send(kind, source, port, data):
    with socket.socket(type=kind) as sender:
        sender.bind((source, 0))
        sender.connect(("127.0.0.1", port))
        sender.sendall(data)


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
def test_only_allowed_senders_are_heard_and_they_speak_for_their_own_networks(watch, port, kind):
    watched = listen(watch, port)
    send(kind, "127.0.0.3", port, MESSAGE)
    send(kind, "127.0.0.2", port, MESSAGE)
    watched.poll_until(lambda: watched.symptoms and watched.health[0].skipped)
    [evidence] = watched.evidence
    assert (evidence.host, list(evidence.speaks_for)) == ("127.0.0.2", ["127.0.0.2", "198.51.100.0/24"])
    assert watched.now - evidence.start < 60
    assert watched.health[0].skipped == {"sender not allowed": 1}


def test_a_port_in_use_is_no_data_until_it_is_free(watch, port):
    with socket.create_server(("127.0.0.1", port)):
        watched = listen(watch, port)
        assert watched.health[0].problem == "Address already in use"
    watched.poll_until(lambda: not watched.health[0].problem)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 9, MAX_LINE * 2])), max_size=5), st.integers(997, 70000))
def test_both_framings_survive_any_cut(shapes, cut):
    messages = [b"<13>" + b"x" * length for _, length in shapes]
    stream = b"".join(
        b"%d %b" % (len(message), message) if counted else message + b"\n"
        for (counted, _), message in zip(shapes, messages, strict=True)
    )
    framer = Framer()
    framed = [message for start in range(0, len(stream), cut) for message in framer.feed(stream[start : start + cut])]
    assert framed == [message[:MAX_LINE] for message in messages]


@pytest.mark.parametrize(
    "stamp", ["1 1970-01-01T00:02:00Z gw kernel - - -", "1 2099-01-01T00:00:00+09:00 gw kernel - - -"]
)
def test_a_senders_clock_is_not_believed(watch, port, stamp):
    watched = listen(watch, port)
    began = watched.now
    send(socket.SOCK_DGRAM, "127.0.0.2", port, f"<4>{stamp} {SYMPTOM}".encode())
    watched.poll_until(lambda: watched.symptoms)
    assert began <= watched.evidence[0].start <= watched.now

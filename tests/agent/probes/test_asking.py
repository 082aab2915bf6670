"""Probes against real servers on loopback."""

import asyncio
import socket
import ssl
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.dns import DNS

from floodline_agent.probes import prober as prober_module
from floodline_agent.probes.exchanges import Untried
from floodline_agent.probes.probe import Probe
from floodline_agent.probes.prober import BLIND, MAX_UNDER_WAY, QUERIES_IN_A_PERIOD, Prober, check_probes
from floodline_agent.probes.settings import ProbeSettings, parse_url
from floodline_agent.settings import AgentSettings
from floodline_common.errors import FloodlineError
from floodline_common.settings import checked
from floodline_common.settings_shown import print_settings
from support.servers import OK, replying, serving
from support.waiting import free_port


def run(url, timeout=30, **keys):
    return asyncio.run(Probe(ProbeSettings(url=url, timeout=timeout, **keys)).run())


def silent(connection):
    while connection.recv(4096):
        pass


def endless(connection):
    connection.sendall(OK)
    for _ in range(10_000):
        connection.sendall(bytes(4096))


@pytest.fixture
def advance(monkeypatch):
    """Runs a prober for some periods, which are short, and on until it has enough counts."""
    monkeypatch.setattr(prober_module, "PERIOD", 0.01)

    async def steps(prober, periods, counts, in_incident):
        found = []
        async with asyncio.timeout(60):
            while periods > 0 or len(found) < counts:
                found += await prober.advance(in_incident=in_incident)
                periods -= 1
        await prober.stop()
        return found

    return lambda prober, periods=0, counts=0, incident=False: asyncio.run(steps(prober, periods, counts, incident))


@pytest.fixture
def far(monkeypatch):
    """Loopback stands for another machine."""
    monkeypatch.setattr(prober_module, "is_own", lambda _: False)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (replying(OK), ""),
        (endless, ""),
        (replying(b"HTTP/1.0 404 Not Found\r\n\r\n"), ""),
        (replying(b"HTTP/1.1 502 Bad Gateway\r\n\r\n"), "answers with errors"),
        (replying(b"HTTP/1.1 429 \r\n\r\n"), "turns clients away"),
        (replying(b""), "drops connections"),
    ],
)
def test_what_a_web_server_may_answer(answer, cause):
    with serving(answer) as port:
        found = run(f"http://127.0.0.1:{port}/")
    assert (found.cause, found.latency > 0, found.reached) == (cause, not cause, True)


def test_silence_and_refusal():
    with serving(silent) as port:
        assert run(f"http://127.0.0.1:{port}/", timeout=0.1).cause == "does not answer"
        assert run(f"tcp://127.0.0.1:{port}").cause == ""
    assert run(f"tcp://127.0.0.1:{port}").cause == "refuses connections"


@pytest.mark.parametrize(("scheme", "cause"), [("http", "does not speak HTTP"), ("https", "fails the TLS handshake")])
def test_a_port_that_never_spoke_the_urls_protocol_is_a_slip_in_the_config_and_no_outage(scheme, cause):
    def greets(connection):
        connection.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
        silent(connection)

    with serving(greets) as port:
        probe = Probe(ProbeSettings(url=f"{scheme}://127.0.0.1:{port}/", timeout=30))
        with pytest.raises(Untried, match=f"{cause}.*scheme and port"):
            asyncio.run(probe.run())
        probe.learn(0.01, is_calm=True)
        assert asyncio.run(probe.run()).cause == cause


def test_it_sends_one_request_and_follows_no_redirect():
    asked, elsewhere = [], []
    with serving(replying(OK, elsewhere)) as other:
        moved = f"HTTP/1.1 302 Found\r\nLocation: http://127.0.0.1:{other}/\r\n\r\n".encode()
        with serving(replying(moved, asked)) as port:
            assert run(f" HTTP://LocalHost:{port}/søk etter?q=1#top").cause == ""
    [request] = asked
    assert request.startswith(f"GET /s%C3%B8k%20etter?q=1 HTTP/1.1\r\nHost: localhost:{port}\r\n".encode())
    assert elsewhere == []


def test_a_certificate_that_was_never_valid_is_the_probes_problem_and_no_outage(tmp_path):
    pem = tmp_path / "self-signed.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem]
    subprocess.run(["openssl", "req", "-x509", *key, "-out", pem, "-subj", "/CN=test"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with serving(replying(OK), tls=tls) as port:
        assert run(f"https://127.0.0.1:{port}/", verify=False).cause == ""
        with pytest.raises(Untried, match="verify = false"):
            run(f"https://127.0.0.1:{port}/")
        expired = Probe(ProbeSettings(url=f"https://127.0.0.1:{port}/", timeout=30))
        expired.learn(0.01, is_calm=True)
        assert asyncio.run(expired.run()).cause == "has a certificate that is not valid"


@pytest.mark.parametrize(("code", "cause"), [(0, ""), (3, ""), (2, "answers with errors"), (5, "answers with errors")])
def test_dns_takes_only_the_reply_to_its_own_query(code, cause):
    asked = []

    def answer(datagram):
        asked.append(query := DNS(datagram))
        stray = DNS(id=query.id ^ 1, qr=1, rcode=0 if cause else 2)
        return [b"?", bytes(stray), bytes(DNS(id=query.id, qr=1, rcode=code))]

    with serving(answer, udp=True) as port:
        assert run(f"dns://127.0.0.1:{port}/shop.example.net.").cause == cause
    assert (asked[0].qd[0].qname, asked[0].qd[0].qtype) == (b"shop.example.net.", 1)


def test_a_name_is_served_if_any_of_its_addresses_is(monkeypatch):
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (f"127.0.0.{last}", 0)) for last in (2, 1)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    with serving(replying(OK)) as port:
        probe = Probe(ProbeSettings(url=f"http://shop.test:{port}/", timeout=30))
        assert (asyncio.run(probe.run()).cause, probe.address) == ("", "127.0.0.1")


def test_a_name_that_cannot_be_looked_up_is_a_problem_and_no_failure(monkeypatch, advance):
    def unknown(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    settings = [ProbeSettings(url="http://shop.test/secret?key=secret")]
    assert list(check_probes(settings)) == [
        ("failed", "http://shop.test/…: cannot look up shop.test: Name or service not known")
    ]
    assert advance(Prober(settings), periods=5) == []


def test_it_is_slow_while_all_is_well_and_fast_in_an_incident(advance, monkeypatch):
    # A loaded machine must not look like trouble.
    monkeypatch.setattr(Probe, "is_late", lambda *_: False)
    with serving(replying(OK)) as port:
        settings = [ProbeSettings(url=f"http://127.0.0.1:{port}/", every=300, timeout=30, target="203.0.113.10")]
        counts = advance(Prober(settings), counts=5, incident=True)
        assert (counts[-1].speaks_for, counts[-1].port, counts[-1].failed) == (["203.0.113.10"], port, 0)
        assert counts[-1].usual_latency > 0
        assert len(advance(Prober(settings), periods=20, counts=1)) == 1


def test_a_rate_limit_that_its_own_haste_meets_is_no_failure_and_slows_it(advance):
    asked = []

    def limited(connection):
        replying(b"HTTP/1.1 429 \r\n\r\n" if asked else OK, asked)(connection)

    with serving(limited) as port:
        prober = Prober([ProbeSettings(url=f"http://127.0.0.1:{port}/", every=300, timeout=30)])
        counts = advance(prober, periods=60, incident=True)
    assert not any(one.failed for one in counts)
    assert len(asked) <= 1 + 2 * MAX_UNDER_WAY


def test_a_rate_limit_that_it_meets_at_its_own_pace_is_a_failure(advance):
    with serving(replying(b"HTTP/1.1 429 \r\n\r\n")) as port:
        [counts] = advance(Prober([ProbeSettings(url=f"http://127.0.0.1:{port}/", timeout=30)]), counts=1)
    assert (counts.failed, counts.inside) == (1, True)


def test_few_wait_at_once_on_a_server_that_hangs(advance):
    connections = []
    with serving(lambda connection: connections.append(connection) or silent(connection)) as port:
        advance(Prober([ProbeSettings(url=f"http://127.0.0.1:{port}/", timeout=30)]), periods=30, incident=True)
    assert len(connections) <= MAX_UNDER_WAY


def test_lost_queries_are_counted_at_once_and_at_a_bounded_pace(advance, far):
    asked = []

    def lossy(datagram):
        asked.append(datagram)
        return [] if len(asked) % 2 else [datagram[:2] + b"\x81\x80" + datagram[4:]]

    with serving(lossy, udp=True) as port:
        prober = Prober([ProbeSettings(url=f"dns://127.0.0.1:{port}/shop.test", every=300, timeout=0.2)])
        counts = advance(prober, periods=150)
    assert 20 < len(asked) <= 150 * QUERIES_IN_A_PERIOD
    assert sum(one.failed for one in counts) / sum(one.tried for one in counts) == pytest.approx(0.5, abs=0.2)
    assert sum(one.blind for one in counts) < len(counts) / 4


@pytest.mark.parametrize("how_many", [1, 2])
def test_a_prober_whose_every_probe_meets_silence_is_blind(advance, far, how_many):
    with serving(lambda _: [], udp=True) as port:
        urls = [f"dns://127.0.0.1:{port}/{name}.test" for name in "ab"[:how_many]]
        prober = Prober([ProbeSettings(url=url, timeout=0.1) for url in urls])
        assert advance(prober, counts=6)[-1].blind
    assert [source.problem for source in prober.health()] == [BLIND] * how_many


@pytest.mark.parametrize("met", ["a refusal", "an error"])
def test_any_answer_shows_that_the_way_works(advance, far, met):
    with serving(lambda _: [], udp=True) as dead, serving(replying(b"HTTP/1.1 503 \r\n\r\n")) as port:
        web = ProbeSettings(url=f"http://127.0.0.1:{port if met == 'an error' else free_port()}/", timeout=30)
        prober = Prober([ProbeSettings(url=f"dns://127.0.0.1:{dead}/shop.test", timeout=0.1), web])
        counts = advance(prober, periods=30, counts=6)
    assert all(one.failed and not one.blind for one in counts)


def test_silence_on_the_probers_own_machine_is_no_blindness(advance):
    with serving(lambda _: [], udp=True) as port:
        counts = advance(Prober([ProbeSettings(url=f"dns://127.0.0.1:{port}/shop.test", timeout=0.1)]), counts=3)
    assert all(one.failed and not one.blind for one in counts)


def test_no_secret_in_a_url_is_shown_or_sent(advance, capsys):
    with serving(replying(OK)) as port:
        probes = [{"url": f"http://127.0.0.1:{port}/{rest}", "timeout": 30} for rest in ("secret", "?secret")]
        settings = checked(AgentSettings, {"probe": probes}, "agent.toml")
        counts = advance(prober := Prober(settings.probe), counts=2)
        checks = list(check_probes(settings.probe))
    print_settings(settings, as_json=False)
    assert "secret" not in f"{counts} {checks} {prober.health()} {settings} {capsys.readouterr().out}"
    assert [source.name for source in prober.health()] == [f"http://127.0.0.1:{port}/… #{n}" for n in (1, 2)]


@pytest.mark.parametrize(
    ("probe", "words"),
    [
        ({"url": "shop.example.net"}, "probe.0.url: must be http://HOST/PATH"),
        ({"url": "tcp://127.0.0.1"}, "must be http"),
        ({"url": "dns://127.0.0.1"}, "must be http"),
        ({"url": "http://127.0.0.1:99999/"}, "must be http"),
        ({"url": "http://admin:secret@127.0.0.1/"}, "no user name or password"),
        ({"url": "http://secret/x@127.0.0.1/"}, "no user name or password"),
        ({"url": "http://127.0.0.1&token=secret"}, "must be http"),
        ({"url": "http://127.0.0.1/", "every": "0.1s"}, "every: must be at least 1"),
    ],
)
def test_a_mistake_in_the_config_is_named(probe, words):
    with pytest.raises(FloodlineError, match=words) as refusal:
        checked(AgentSettings, {"probe": [probe]}, "agent.toml")
    assert "secret" not in str(refusal.value)


@given(st.sampled_from(["http://", "dns://", "http://shop.test/", "dns://shop.test/"]), st.text(max_size=30))
def test_no_url_can_add_a_header(start, rest):
    with suppress(ValueError):
        endpoint = parse_url(start + rest)
        assert all("!" <= char <= "~" for char in endpoint.host + endpoint.asks_for)

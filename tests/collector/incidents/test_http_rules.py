"""The suggested rules, loaded into the real programs on loopback."""

import http.client
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from floodline_collector.incidents.http_rules import suggest_http_rules
from floodline_collector.incidents.http_words import http_opening
from floodline_collector.model.http_flood import HttpFlood
from floodline_proto.v1.packets_pb2 import Share
from floodline_proto.v1.requests_pb2 import RequestFingerprint, RequestMatch
from floodline_training.lab.namespaces import Host
from support.needs import needs_programs, needs_root
from support.waiting import free_port, wait_for

HOSTILE = "a\"; } return 200; #'$host ${x} \\ (.*)|`id` é"
NGINX = """pid nginx.pid; daemon off; master_process off; events {{}}
http {{ access_log off; {servers} }}"""
NGINX_SERVER = "server {{ listen 127.0.0.1:{port};\n{rule}\nlocation / {{ return 200; }} }}"
HAPROXY = "defaults\n mode http\n timeout client 30s\n timeout connect 30s\n timeout server 30s\n{servers}"
HAPROXY_SERVER = "frontend f{port}\n bind 127.0.0.1:{port}\n{rule}\n http-request return status 200\n"
MANY = [f"198.18.{number // 250}.{number % 250}" for number in range(998)]

# A rule, the proxies that are trusted, a request that it refuses, and changes to that which each let it pass.
CASES = [
    (
        RequestMatch(host="shop.example", methods=["GET"], paths=["/a.b", "/w/*"], parameter="q", no_referrer=True),
        [],
        {"target": "/w/x/y?q=1"},
        [{"target": "/aXb?q=1"}, {"target": "/a.b?r=1"}, {"method": "POST"}, {"Host": "x"}, {"Referer": "https://a/"}],
    ),
    (
        RequestMatch(paths=[r"/x\x22y"], query=RequestMatch.QUERY_BARE, user_agents=[HOSTILE, "Bot, v1 *"]),
        [],
        {"target": '/x"y?abc', "User-Agent": HOSTILE.encode()},
        [{"User-Agent": "a"}, {"User-Agent": HOSTILE.encode() + b"!"}, {"target": '/x"y?a=b'}, {"target": '/x"y'}],
    ),
    (
        RequestMatch(query=RequestMatch.QUERY_NONE, user_agents=["-", *(f"{n}{'%' * 250}" for n in range(20))]),
        [],
        {},
        [{"User-Agent": "curl"}, {"target": "/?a"}],
    ),
    (RequestMatch(clients=[*MANY, "127.0.0.2"]), [], {"source": "127.0.0.2"}, [{"source": "127.0.0.22"}]),
    (
        RequestMatch(clients=["198.18.0.1", "2001:db8::1"]),
        ["127.0.0.1/32"],
        {"X-Forwarded-For": "192.0.2.1, 2001:db8::1"},
        [{"X-Forwarded-For": "198.18.0.1, 192.0.2.1"}, {"source": "127.0.0.2"}],
    ),
]


def offered(match, **fingerprint):
    match.attack_share = match.attack_share or 1
    described = RequestFingerprint(matches=[match], **fingerprint).SerializeToString()
    return suggest_http_rules(HttpFlood(requests_per_second=100, serialized_fingerprint=described))


def status(port, target="/", method="GET", source="127.0.0.1", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, 30, (source, 0))) as connection:
        connection.request(method, target, headers={"Host": "Shop.example:443"} | headers)
        return connection.getresponse().status


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(program, folder, rules):
    ports = [free_port() for _ in rules]
    whole, each = (NGINX, NGINX_SERVER) if program == "nginx" else (HAPROXY, HAPROXY_SERVER)
    servers = "".join(each.format(port=port, rule=rule) for port, rule in zip(ports, rules, strict=True))
    (config := folder / "config").write_text(whole.format(servers=servers))
    options = ["-p", folder, "-e", "stderr", "-c", config] if program == "nginx" else ["-db", "-f", config]
    with subprocess.Popen([program, *options]) as server:
        try:
            wait_for(lambda: server.poll() is not None or all(map(is_listening, ports)))
            assert server.poll() is None
            yield ports
        finally:
            server.terminate()


@needs_programs("nginx", "haproxy")
@pytest.mark.parametrize("program", ["nginx", "haproxy"])
def test_a_rule_refuses_what_it_should_and_nothing_else(tmp_path, program):
    rules = [getattr(offered(match, trusted_proxies=trusted)[0][0], program) for match, trusted, _, _ in CASES]
    with serving(program, tmp_path, rules) as ports:
        for port, (_, _, refused, changes) in zip(ports, CASES, strict=True):
            assert status(port, **refused) == 403, refused
            assert [status(port, **refused | change) for change in changes] == [200] * len(changes), refused


def test_a_stranger_s_text_stays_inside_cloudflare_s_quotes():
    [rule], _ = offered(RequestMatch(paths=["/a", "/b/*"], user_agents=['x" or true or "\\\n']))
    assert rule.cloudflare == (
        '(http.request.uri.path eq "/a" or starts_with(http.request.uri.path, "/b/"))'
        r' and http.user_agent eq "x\" or true or \"\\\x0a"'
    )


def test_a_firewall_is_offered_the_clients_only_if_their_own_packets_arrive():
    match = RequestMatch(clients=["198.18.0.1", "2001:db8::1"])
    [direct], [proxied] = offered(match)[0], offered(match, trusted_proxies=["10.0.0.0/8"])[0]
    assert direct.nftables == "ip saddr { 198.18.0.1 } counter drop\nip6 saddr { 2001:db8::1 } counter drop"
    assert proxied.nftables is None and proxied.crowdsec == direct.crowdsec


@needs_root
@needs_programs("nft", "ip", "ethtool")
def test_nft_loads_the_clients():
    [rule], _ = offered(RequestMatch(clients=[*MANY, "2001:db8::1"]))
    with Host() as host:
        host.run("nft", "-f", "-", stdin=f"table inet t {{\nchain c {{\n{rule.nftables}\n}}\n}}\n")
        loaded = host.run("nft", "list", "ruleset")
    assert loaded.count("198.18.") == len(MANY) and "2001:db8::1" in loaded


def test_crowdsec_s_command_hands_cscli_the_clients_as_csv():
    [rule], _ = offered(RequestMatch(clients=["198.18.0.1", "2001:db8::1"]))
    printed = subprocess.check_output(["sh", "-c", f'cscli() {{ cat "$4"; }}; {rule.crowdsec}'], text=True)
    assert printed.split() == ["value", "198.18.0.1", "2001:db8::1"]


@pytest.mark.parametrize(
    ("match", "reason"),
    [
        (RequestMatch(paths=["/"], normal_share=0.2), "would refuse 20.0% of earlier requests"),
        (RequestMatch(clients=["198.18.0.1"], attack_share=0.1), "only 10% of the flood"),
        (RequestMatch(clients=["1.2.3.4; reboot"]), "not sound"),
        (RequestMatch(clients=["fe80::1%$(reboot)"]), "not sound"),
        (RequestMatch(methods=["GET"]), "not sound"),
    ],
)
def test_a_rule_that_is_not_safe_is_withheld_with_the_reason(match, reason):
    rules, [remark] = offered(match)
    assert rules == [] and reason in remark


@pytest.mark.parametrize("path", ["/<!channel>", "/@here", "//evil.example", "/evil.example/x", "/[a](b)", "/\x1b[2J"])
def test_a_headline_names_only_a_plain_path(path):
    def opening(name):
        described = RequestFingerprint(paths=[Share(name=name, share=1)]).SerializeToString()
        return http_opening(HttpFlood(requests_per_second=312, serialized_fingerprint=described))

    assert (opening("/a/b.php"), opening(path)) == ("310 requests a second for /a/b.php", "310 requests a second")

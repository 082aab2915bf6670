"""Each filter is given to the real program, with packets that it must match and near misses that it must not."""

import json
import socket
import subprocess

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import ICMPv6EchoReply, ICMPv6EchoRequest, IPv6, IPv6ExtHdrFragment
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from floodline_collector.incidents.filter_rules import suggest_filters, why_no_filter
from floodline_proto.v1.packets_pb2 import Fingerprint, Match, Share
from floodline_training.lab.namespaces import CLIENT, SERVER, SERVER_NETWORK, direct_network
from support.fleet import wait_for
from support.lab import needs_namespaces
from support.needs import needs_programs

OTHER = {4: "198.18.0.7", 6: "2001:2::7"}
THIRD = {4: "198.18.0.8", 6: "2001:2::8"}
NEIGHBOUR = {4: "203.0.113.77", 6: "2001:db8:1::77"}


def cases(version):
    """Target, outbound, rule, packets to match, packets to pass."""
    server, header = SERVER[version], 20 if version == 4 else 40

    def ip(src=CLIENT[version], dst=server):
        return (IP if version == 4 else IPv6)(src=src, dst=dst)

    def udp(length, sport=123, **addresses):
        return ip(**addresses) / UDP(sport=sport, dport=4000) / bytes(length - header - 8)

    def fragment(offset, more):
        if version == 4:
            return IP(src=CLIENT[4], dst=server, proto=17, frag=offset, flags=more) / bytes(range(64))
        return ip() / IPv6ExtHdrFragment(nh=17, offset=offset, m=more) / bytes(range(64))

    ping, pong = (ICMP(type=8), ICMP(type=0)) if version == 4 else (ICMPv6EchoRequest(), ICMPv6EchoReply())
    fragments = [fragment(0, 1), fragment(8, 1), fragment(16, 0)]
    return {
        "syn": (
            *(
                server,
                False,
                Match(protocol=6, destination_port=80, tcp_flags=2, tcp_flags_mask=0x17, max_length=header + 20),
            ),
            [ip() / TCP(dport=80, flags=flags) for flags in ("S", "SEC")],
            [
                ip() / TCP(dport=80, options=[("Timestamp", (1, 0))]),
                ip() / TCP(dport=80, flags="SA"),
                ip() / TCP(dport=81),
                ip(dst=NEIGHBOUR[version]) / TCP(dport=80),
            ],
        ),
        "no flags": (
            *(server, False, Match(protocol=6, tcp_flags=0, tcp_flags_mask=0x17)),
            [ip() / TCP(flags="")],
            [ip() / TCP(flags="A"), udp(100)],
        ),
        "reflection at a prefix": (
            *(SERVER_NETWORK[version], False, Match(protocol=17, source_port=123, min_length=400, max_length=468)),
            [udp(400), udp(468, dst=NEIGHBOUR[version])],
            [udp(399), udp(469), udp(420, sport=124), udp(420, dst=OTHER[version])],
        ),
        "ping": (
            *(server, False, Match(protocol=1 if version == 4 else 58, icmp_type=ping.type)),
            [ip() / ping],
            [ip() / pong, udp(100, sport=ping.type << 8)],
        ),
        "fragments": (server, False, Match(protocol=17, fragments=True), fragments, [udp(100)]),
        "fragments in flows": (
            server,
            False,
            Match(protocol=17, source_port=0, destination_port=0),
            fragments,
            [udp(99)],
        ),
        "sources": (
            *(server, False, Match(sources=[OTHER[version], THIRD[version]], min_length=90, max_length=90)),
            [udp(90, src=OTHER[version]), udp(90, src=THIRD[version])],
            [udp(90), udp(91, src=OTHER[version])],
        ),
        "outbound": (
            OTHER[version],
            True,
            Match(protocol=17, source_port=123),
            [udp(90, src=OTHER[version])],
            [udp(90)],
        ),
    }


def filter_and_frames(name, version):
    target, outbound, match, hits, misses = cases(version)[name]
    (suggested,) = suggest_filters(target, outbound, Fingerprint(matches=[match]))
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return suggested, [ether / packet for packet in hits], [ether / packet for packet in misses]


every_case = pytest.mark.parametrize(("name", "version"), [(name, v) for v in (4, 6) for name in cases(v)])


@every_case
@needs_programs("tcpdump")
def test_tcpdump_matches_the_attack_alone(tmp_path, name, version):
    suggested, hits, misses = filter_and_frames(name, version)
    for frames, expected in ((hits, len(hits)), (misses, 0)):
        wrpcap(str(tmp_path / "frames.pcap"), frames)
        command = ["tcpdump", "--count", "-r", tmp_path / "frames.pcap", suggested.tcpdump]
        assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0] == str(expected)


@every_case
@needs_namespaces
@needs_programs("nft")
def test_nftables_drops_the_attack_alone(name, version):
    suggested, hits, misses = filter_and_frames(name, version)
    with direct_network() as network:
        network.server.ip("link set eth0 address 02:00:00:00:00:02")
        rules = f"""
            table inet floodline {{
                chain early {{
                    type filter hook prerouting priority -450
                    ether saddr != 02:00:00:00:00:01 accept
                    {suggested.nftables}
                    counter drop
                }}
            }}
        """
        network.server.run("nft", "-f", "-", stdin=rules)

        def counted():
            listing = json.loads(network.server.run("nft", "-j", "list", "ruleset"))["nftables"]
            steps = (step for item in listing for step in item.get("rule", {}).get("expr", ()))
            return [step["counter"]["packets"] for step in steps if "counter" in step]

        with network.client.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind(("eth0", 0))
            for frames, expected in ((hits, [len(hits), 0]), (misses, [len(hits), len(misses)])):
                for frame in frames:
                    wire.send(bytes(frame))
                wait_for(lambda expected=expected: sum(counted()) == sum(expected))
                assert counted() == expected


def test_flowspec_has_a_route_for_each_source_and_the_shares_carry_over():
    match = Match(protocol=6, tcp_flags=2, tcp_flags_mask=0x17, sources=[OTHER[4], THIRD[4]], attack_share=0.5)
    (suggested,) = suggest_filters(SERVER[4], False, Fingerprint(matches=[match]))
    assert suggested.flowspec.splitlines() == [
        f"gobgp global rib -a ipv4-flowspec add match destination 203.0.113.10/32 source {source}/32 "
        "protocol tcp tcp-flags '=S&!FRA' then discard"
        for source in match.sources
    ]
    assert (suggested.attack_share, suggested.normal_share) == (0.5, None)


@pytest.mark.parametrize(
    "match",
    [Match(sources=["1.2.3.4; reboot"]), Match(sources=[OTHER[6]]), Match(source_port=53), Match(protocol=300)],
)
def test_a_senseless_rule_gives_no_filter(match):
    assert suggest_filters(SERVER[4], False, Fingerprint(matches=[match])) == []


def test_a_zone_cannot_smuggle_text_into_a_filter():
    (suggested,) = suggest_filters(
        "fe80::1%$(reboot)", False, Fingerprint(matches=[Match(protocol=17, source_port=19)])
    )
    assert "reboot" not in repr(suggested)


SYNS = {"protocol": 6, "tcp_flags": 2, "tcp_flags_mask": 0x17}
ACKS = SYNS | {"tcp_flags": 16}
PROXY = {"protocol": 6, "destination_port": 443, "sources": [OTHER[4]]}


def sized(shortest, longest=None):
    return {"min_length": shortest, "max_length": longest or shortest}


def one_vector(vector, fields):
    return Fingerprint(vectors=[Share(name=vector, share=1)], matches=[Match(**fields, attack_share=1)])


@pytest.mark.parametrize(
    ("vector", "fields", "reason"),
    [
        (
            "http-flood",
            PROXY | {"normal_share": 0.97},
            "proxies or honest clients, and a rule for them would also stop 97%",
        ),
        ("http-flood", PROXY, "could cut off a proxy"),
        ("syn-flood", PROXY | SYNS | {"normal_share": 0.01}, "all their new connections"),
        ("slowloris", PROXY, "could cut off a proxy"),
        ("dns-query-flood", PROXY | {"protocol": 17, "destination_port": 53}, "or a resolver"),
        ("udp-flood", {"protocol": 17, **sized(1228), "normal_share": 0.3}, "30% of the normal traffic"),
        ("udp-flood", {"protocol": 17}, "all UDP"),
        ("udp-flood", {"protocol": 17, "normal_share": 0}, "all UDP"),
        ("udp-flood", {"protocol": 17, "min_length": 400}, "could cut off the service"),
        ("udp-flood", {"protocol": 17, "destination_port": 27015}, "could cut off the service"),
        ("udp-flood", {"protocol": 17, "destination_port": 443, **sized(1278)}, "could cut off the service"),
        ("dns-query-flood", {"protocol": 17, "destination_port": 53, **sized(60, 90)}, "could cut off the service"),
        ("dns-amplification", {"protocol": 17, "source_port": 53}, "could cut off the service"),
        ("gre-flood", {"protocol": 47}, "could cut off the service"),
        ("ip-flood", {}, "all traffic"),
        ("syn-flood", SYNS | {"destination_port": 443}, "every new connection to port 443; SYN cookies"),
        ("syn-flood", SYNS | sized(60) | {"normal_share": 0.004}, "every new connection"),
        ("ack-flood", ACKS | sized(52) | {"destination_port": 443}, "could cut off the service"),
        ("ack-flood", SYNS | {"tcp_flags": 0, "normal_share": 0}, "do not give the TCP flags"),
        ("ack-flood", SYNS | {"tcp_flags": 0x13, "normal_share": 0}, "do not give the TCP flags"),
        ("ack-flood", {"protocol": 300}, "no packet could match"),
    ],
)
def test_a_harmful_rule_is_withheld_with_its_reason(vector, fields, reason):
    assert suggest_filters(SERVER[4], False, one_vector(vector, fields)) == []
    (sentence,) = why_no_filter(SERVER[4], False, one_vector(vector, fields))
    assert sentence.startswith(f"There is no safe filter for {vector}: ")
    assert reason in sentence


@pytest.mark.parametrize(
    ("vector", "fields"),
    [
        ("http-flood", PROXY | {"normal_share": 0}),
        ("syn-flood", SYNS | sized(40)),
        ("syn-flood", SYNS | {"source_port": 6000}),
        ("rst-flood", SYNS | {"tcp_flags": 4}),
        ("tcp-flag-flood", SYNS | {"tcp_flags": 0}),
        ("udp-flood", {"protocol": 17, **sized(1028)}),
        ("udp-flood", {"protocol": 17, "destination_port": 80, "normal_share": 0}),
        ("dns-amplification", {"protocol": 17, "source_port": 53, "min_length": 900}),
        ("memcached-amplification", {"protocol": 17, "source_port": 11211}),
    ],
)
def test_a_narrow_rule_is_offered(vector, fields):
    assert len(suggest_filters(SERVER[4], False, one_vector(vector, fields))) == 1
    assert why_no_filter(SERVER[4], False, one_vector(vector, fields)) == []


def test_each_vector_is_weighed_apart_and_by_its_family():
    fingerprint = one_vector("ntp-amplification", {"protocol": 17, "source_port": 123})
    fingerprint.MergeFrom(one_vector("syn-flood", SYNS | sized(60)))
    assert [len(suggest_filters(SERVER[version], False, fingerprint)) for version in (4, 6)] == [1, 2]
    (sentence,) = why_no_filter(SERVER[4], False, fingerprint)
    assert "syn-flood" in sentence

"""Simulated reports, as full as those of a real agent."""

import random
from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Address, IPv6Address

import numpy as np

from floodline_agent.uplink.pacing import QUIET_TARGETS
from floodline_common.times import MINUTE
from floodline_proto.conditions import PACKETS, REQUESTS
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.service import measured
from floodline_proto.traffic import ADDRESS, COUNT, LINK, pack
from floodline_proto.v1.packets_pb2 import TargetWindow, Verdict
from floodline_proto.v1.report_pb2 import Health, Report

_FEATURES = 48
_CAPTURE_BYTES = 6000
_noise, _amounts = random.Random(0), np.random.default_rng(0)


def name_of(agent: int) -> str:
    return f"web-{agent:05}.example"


@cache
def addresses_of(agent: int) -> list[str]:
    """A dual-stack host with a second IPv4 address."""
    first = IPv4Address("198.18.0.0") + 2 * agent
    return [str(first), str(IPv6Address("2001:db8:1234:5678::1000") + agent), str(first + 1)]


def quiet_report(agent: int, end: float) -> Report:
    """Packets and logs, which is all that the first release tells of."""
    report, start = Report(), end - QUIET_PERIOD
    packets = report.packets.add(
        start=start, end=end, packets_per_second=_about(900), bits_per_second=_about(4e6), link_bits_per_second=1e9
    )
    packets.targets.extend(_window(address, 300, 0.02) for address in addresses_of(agent)[:QUIET_TARGETS])
    report.conditions.add(start=start, end=end, lines=40, speaks_for=addresses_of(agent))
    return report


def with_clients(agent: int, report: Report) -> Report:
    """Adds what today's agent on a web host tells of too: the clients of two ports, and an access log."""
    start, end, addresses = report.packets[0].start, report.packets[0].end, addresses_of(agent)
    for witness, port, hosts in ((PACKETS, 80, addresses[:1]), (PACKETS, 443, addresses[:1]), (REQUESTS, 0, addresses)):
        served = measured(witness, hosts, start, end, tried=90, failed=0, port=port)
        served.latency, served.usual_latency = _about(0.03), _about(0.03)
        report.conditions.append(served)
    report.conditions[-1].requests.requests_per_second = _about(3)
    return report


def with_symptoms(agent: int, report: Report, began: float) -> Report:
    start, end, line = report.packets[0].start, report.packets[0].end, "nf_conntrack: table full, dropping packet"
    logs = report.conditions.add(start=start, end=end, lines=9, speaks_for=addresses_of(agent))
    logs.lasting, logs.lasting_since = True, began
    logs.symptoms.add(program="kernel", template=line, example=line, count=8, score=0.99)
    return report


def traffic_report(agent: int, now: float) -> Report:
    """The count of the last whole minute."""
    addresses = [int(IPv6Address(text if ":" in text else f"::ffff:{text}")) for text in addresses_of(agent)]
    rows, end = np.zeros(1 + len(addresses), COUNT), now // MINUTE * MINUTE
    rows[["hi", "lo", "kind", "local"]] = [(0, 0, LINK, 0), *((*divmod(one, 2**64), ADDRESS, 1) for one in addresses)]
    rows["sums"][..., :2], rows["peaks"] = _amounts.uniform(1e3, 1e7, (len(rows), 2, 2, 2)), _about(1e5)
    report = Report()
    report.traffic.add(
        start=end - MINUTE, end=end, first_packet=end - MINUTE, link_bits_per_second=1e9, rows=pack(rows)
    )
    return report


def wide_attack_report(victims: Iterable[str], end: float) -> Report:
    """One second of a router with so many victims that it gives only their rates and vectors."""
    report = Report()
    packets = report.packets.add(start=end - 1, end=end, packets_per_second=1e7, bits_per_second=5e9)
    for victim in victims:
        window = _window(victim, 10_000, 0.99)
        window.attack = window.forest_a.attack = window.forest_b.attack = True
        window.local, window.first_packet, window.last_packet = False, end - 1, end
        window.fingerprint.vectors.add(name="syn-flood", share=0.99)
        packets.targets.append(window)
    return report


def attack_report(agent: int, end: float, began: float, *, with_capture: bool) -> Report:
    window = _window(addresses_of(agent)[0], 80_000, 0.99)
    window.attack = window.forest_a.attack = window.forest_b.attack = True
    window.first_packet, window.last_packet = began, end
    window.features.extend(number / _FEATURES for number in range(_FEATURES))
    fingerprint = window.fingerprint
    fingerprint.sources = 20_000
    fingerprint.vectors.add(name="syn-flood", share=0.99)
    fingerprint.matches.add(protocol=6, destination_port=443, tcp_flags=2, tcp_flags_mask=18, attack_share=0.99)
    for rank in range(5):
        for shares in (fingerprint.source_ports, fingerprint.destination_ports, fingerprint.sizes):
            shares.add(name=str(443 + rank), share=0.1)
        fingerprint.top_sources.add(name=f"198.51.100.{rank}", share=0.01)
    if with_capture:
        window.capture = _noise.randbytes(_CAPTURE_BYTES)
    report = Report()
    report.packets.add(
        start=end - 1, end=end, packets_per_second=80_000, bits_per_second=4e7, link_bits_per_second=1e9
    ).targets.append(window)
    return report


def health(agent: int, now: float) -> Health:
    state = Health(version="0.1.0", models={"packets": "1", "logs": "1"}, addresses=addresses_of(agent))
    for kind, name in (("interface", "eth0"), ("journal", "system"), ("kernel", "counters")):
        state.sources.add(kind=kind, name=name, last_record=now, records_per_second=100, sampling=1)
    return state


def _window(address: str, packets_per_second: float, score: float) -> TargetWindow:
    return TargetWindow(
        target=address,
        local=True,
        packets_per_second=_about(packets_per_second),
        bits_per_second=_about(500 * packets_per_second),
        usual_packets_per_second=_about(250),
        usual_bits_per_second=_about(125_000),
        forest_a=Verdict(score=_about(score)),
        forest_b=Verdict(score=_about(score)),
    )


def _about(value: float) -> float:
    """Round numbers would compress better than real ones."""
    return value * _noise.uniform(0.9, 1)

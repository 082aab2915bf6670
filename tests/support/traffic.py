"""Traffic as columns, and its way into the history."""

import time
from ipaddress import ip_network

import numpy as np

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.offline import FileOptions, judge_packets
from floodline_agent.packets.columns import Packets, address_parts, concatenate
from floodline_agent.traffic.meter import TrafficMeter
from floodline_agent.vote import VoteSettings
from floodline_collector.incidents.engine import Engine
from floodline_collector.model.service import Service
from floodline_collector.store.reports import Delivery
from floodline_collector.traffic.filing import file_counts
from floodline_collector.traffic.report import find_subject, traffic_report

# A midnight.
START = 1_800_057_600
OUTSIDE, HOST, NETWORK = "198.18.0.1", "203.0.113.10", "203.0.113.0/24"


def stream(source=OUTSIDE, target=HOST, *, rate=10, start=START, seconds=60, size=1000, protocol=6, weight=1, spread=1):
    """`rate` rows a second, evenly. With `spread`, they go to that many addresses in turn."""
    packets = Packets.zeros(count := round(rate * seconds))
    packets.time[:] = start + np.arange(count) / rate
    (packets.src_hi[:], packets.src_lo[:]), (packets.dst_hi[:], packets.dst_lo[:]) = map(
        address_parts, (source, target)
    )
    packets.dst_lo += np.arange(count, dtype=np.uint64) % np.uint64(spread)
    packets.weight[:], packets.length[:], packets.protocol[:] = weight, size, protocol
    return packets


def mixed(*streams):
    packets = concatenate(streams)
    return packets.take(packets.time.argsort(kind="stable"))


def counts(*streams, protect=(NETWORK,), own=(), view="", link=0):
    meter = TrafficMeter(PacketSettings(protect=tuple(map(ip_network, protect))), own, view)
    meter.link_bits_per_second = link
    return meter.feed(mixed(*streams)) + meter.finish()


def deliver(store, agent, reports, offset=0):
    store.reports.add([Delivery(agent, "e", offset, report) for report in reports])
    file_counts(store)


def history(store, target=None, *, link=None, start=START, seconds=3600, **options):
    return traffic_report(store, find_subject(store, target, link), start, start + seconds, **options).document()


def reflection(servers=300, *, start=START, seconds=10):
    """NTP replies, 3,000 a second. The first server sends most."""
    packets = stream(rate=3000, start=start, seconds=seconds, size=468, protocol=17)
    turn = np.arange(len(packets), dtype=np.uint64)
    packets.src_lo += np.where(turn % 2, turn // 2 % servers, 0) * np.uint64(257)
    packets.src_port[:], packets.dst_port[:], packets.payload[:] = 123, 40_000, 440
    return packets


def witnessed(*streams, protect=(NETWORK,)):
    """All reports of an agent that sees these packets."""
    packets, options = mixed(*streams), FileOptions(protect=tuple(map(ip_network, protect)), is_kept=True)
    batches = (packets.take(slice(start, start + 8192)) for start in range(0, len(packets), 8192))
    return list(judge_packets(batches, options))


def attack_in(store, reports, agent="edge"):
    for sequence, report in enumerate(reports, 1):
        report.sequence = sequence
    deliver(store, agent, reports)
    Engine(store, [Service()], VoteSettings(), live=False).catch_up(time.time())
    (incident,) = store.incidents.between(0, 2 * START)
    return incident

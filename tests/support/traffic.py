"""Traffic as columns, and its way into the history."""

from ipaddress import ip_network

import numpy as np

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts, concatenate
from floodline_agent.traffic.meter import TrafficMeter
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

"""The same traffic as other sensors would see it."""

from dataclasses import replace

import numpy as np

from floodline_agent.packets.columns import Packets
from floodline_agent.packets.witness.keys import row_keys
from floodline_agent.packets.witness.lanes import ICMP, ICMPV6, TCP, UDP
from floodline_training.lab.simulated.stage import Traffic


def inbound_only(traffic: Traffic) -> Traffic:
    return traffic.take(traffic.inbound)


def sampled(traffic: Traffic, one_in: int, rng: np.random.Generator) -> Traffic:
    kept = traffic.take(rng.random(len(traffic.packets)) * one_in < 1)
    return replace(kept, packets=replace(kept.packets, weight=kept.packets.weight * np.float32(one_in)))


def as_flows(traffic: Traffic, active_timeout: float = 10, coarse: bool = False) -> Traffic:
    """As a flow exporter and Floodline's flow reader would give it: merged records, spread over their seconds."""
    packets = traffic.packets
    if not len(packets):
        return traffic
    keys = row_keys(packets)
    period = ((packets.time - packets.time[0]) // active_timeout).astype(np.uint64)
    order = np.argsort(keys.conversation + keys.side + 2 * period, kind="stable")
    identity = (keys.conversation + keys.side + 2 * period)[order]
    starts = np.flatnonzero(np.concatenate(([True], identity[1:] != identity[:-1])))
    total = np.add.reduceat(packets.weight[order], starts)
    length = np.add.reduceat((packets.weight * packets.length)[order], starts, dtype=np.float64) / total
    flags = np.bitwise_or.reduceat(packets.tcp_flags[order], starts)
    first, last = (extreme.reduceat(packets.time[order], starts) for extreme in (np.minimum, np.maximum))
    if coarse:
        first, last = np.floor(first), np.floor(last)

    slices = np.maximum(np.ceil(last - first), 1).astype(int)
    record = np.repeat(np.arange(len(starts)), slices)
    times = first[record] + np.arange(len(record)) - np.repeat(np.cumsum(slices) - slices, slices)
    by_time = np.argsort(times, kind="stable")
    record = record[by_time]
    flows = traffic.take(order[starts][record])
    rows = replace(
        flows.packets, time=times[by_time], weight=(total / slices)[record].astype(np.float32), from_flows=True
    )
    rows.length, rows.tcp_flags = length[record].astype(np.uint16), flags[record]
    rows.payload = _guessed_payload(rows)
    rows.lead, rows.fragment = np.zeros_like(rows.lead), np.zeros_like(rows.fragment)
    return replace(flows, packets=rows)


def _guessed_payload(rows: Packets) -> np.typing.NDArray[np.uint16]:
    transport = np.select([rows.protocol == TCP, np.isin(rows.protocol, (UDP, ICMP, ICMPV6))], [20, 8])
    return np.maximum(rows.length.astype(int) - np.where(rows.dst_hi == 0, 20, 40) - transport, 0).astype(np.uint16)

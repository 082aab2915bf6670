"""The same traffic as other sensors would see it."""

from dataclasses import replace

import numpy as np

from floodline_agent.detect.measure.hashing import Keys, row_keys
from floodline_agent.flows.decode.conversion import set_sizes
from floodline_agent.flows.decode.records import FLOW, SHARED_COLUMNS
from floodline_agent.flows.timing.spreading import Spreader
from floodline_agent.packets.columns import LATER_FRAGMENT, Packets, concatenate
from floodline_training.lab.simulated.stage import Traffic


def inbound_only(traffic: Traffic) -> Traffic:
    return traffic.take(traffic.inbound)


def sampled(traffic: Traffic, one_in: int, rng: np.random.Generator) -> Traffic:
    kept = traffic.take(rng.random(len(traffic.packets)) * one_in < 1)
    return replace(kept, packets=replace(kept.packets, weight=kept.packets.weight * np.float32(one_in)))


def as_flows(traffic: Traffic, active_timeout: float = 10, coarse: bool = False) -> Traffic:
    """Merged into records as an exporter would, and spread over their time by the agent's own flow reader.

    `coarse` cuts the records' times to whole seconds, as some exporters do.
    """
    packets = traffic.packets
    if not len(packets):
        return traffic
    conversation = _one_way_keys(packets)
    identity = conversation + 2 * ((packets.time - packets.time[0]) // active_timeout).astype(np.uint64)
    order = np.argsort(identity, kind="stable")
    starts = np.flatnonzero(np.concatenate(([True], np.diff(identity[order]) != 0)))
    flows = np.zeros(len(starts), FLOW)
    for name in SHARED_COLUMNS:
        flows[name] = getattr(packets, name)[order[starts]]
    flows["packets"], flows["sampling"] = np.diff(starts, append=len(order)), packets.weight[order[starts]]
    flows["tcp_flags"] = np.bitwise_or.reduceat(packets.tcp_flags[order], starts)
    flows["fragment"] *= flows["fragment"] == LATER_FRAGMENT
    times = np.floor(packets.time[order]) if coarse else packets.time[order]
    flows["start"], flows["end"] = np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts)
    set_sizes(flows, np.add.reduceat(packets.length[order], starts, dtype=np.float64) / flows["packets"])

    spreader = Spreader()
    spreader.add(flows, Packets.zeros())
    rows = concatenate(list(spreader.release(np.inf)))
    keys = _one_way_keys(rows)
    return Traffic(rows, np.isin(keys, conversation[traffic.attack]), np.isin(keys, conversation[traffic.inbound]))


def _one_way_keys(packets: Packets) -> Keys:
    keys = row_keys(packets)
    return keys.conversation + keys.side

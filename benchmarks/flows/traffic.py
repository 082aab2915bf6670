"""Simulated flows of a provider's /16, with a SYN flood among them, and their exports in each format."""

import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Any

import numpy as np
from numpy.typing import NDArray

from floodline_common.protocols import ACK, FIN, PSH, SYN, TCP, UDP

PROTECTED, STRANGERS = ip_network("198.19.0.0/16"), ip_network("198.18.0.0/16")
VICTIM = "198.19.200.10"
RECORDS_PER_DATAGRAM = {"sFlow": 6, "NetFlow v5": 30, "NetFlow v9": 28, "IPFIX": 28}

# NetFlow v5's record, which the templates describe too: name, type and element.
_FIELDS = (
    *(("src", ">u4", 8), ("dst", ">u4", 12), ("hop", ">u4", 15), ("input", ">u2", 10), ("output", ">u2", 14)),
    *(("packets", ">u4", 2), ("octets", ">u4", 1), ("first", ">u4", 22), ("last", ">u4", 21)),
    *(("sport", ">u2", 7), ("dport", ">u2", 11), ("pad", "u1", 210), ("flags", "u1", 6), ("protocol", "u1", 4)),
    *(("tos", "u1", 5), ("src_as", ">u2", 16), ("dst_as", ">u2", 17), ("sampling", ">u4", 34)),
)
_RECORD = np.dtype([(name, kind) for name, kind, _ in _FIELDS])
# Each kind of conversation: its share, protocol and port, whether the server is ours, and each side's packet size.
_CONVERSATIONS = np.array(
    [
        (0.6, TCP, 443, 0, 52, 1400),
        (0.2, UDP, 443, 0, 90, 1250),
        (0.15, TCP, 443, 1, 180, 1200),
        (0.05, UDP, 53, 0, 70, 140),
    ]
)
_SERVERS, _CUSTOMERS, _RUNNING_FLOWS = 200, 65_000, 200_000
# Packets a second: about 200 Mbit/s.
_FASTEST_FLOW = 20_000
_UPLINK, _INSIDE = 1, 2
_UPTIME = 100_000
_TEMPLATE_EVERY = 1000

Records = NDArray[np.void]


@dataclass(frozen=True)
class Mix:
    sampling: int
    # Seconds. Most flows are short, and a few last until the exporter's active timeout.
    longest: float
    # Scales the number of packets that are counted of a flow. At 1, more than half have one.
    bulk: int = 1
    flood_share: float = 0.1


def honest(rng: np.random.Generator, mix: Mix, ends: NDArray[np.float64]) -> Records:
    """One for each of `ends`, in seconds from the start. Two in a row are the two directions of a conversation."""
    count = (len(ends) + 1) // 2
    kinds = _CONVERSATIONS[rng.choice(len(_CONVERSATIONS), count, p=_CONVERSATIONS[:, 0])]
    _, protocol, port, is_served, request_size, reply_size = kinds.T.astype(np.int64)
    # A few addresses are far busier than the rest, and they lie all over the network.
    rank = np.where(is_served, rng.random(count) ** 2 * _SERVERS, _SERVERS + rng.random(count) ** 1.5 * _CUSTOMERS)
    ours = int(PROTECTED[0]) + rank.astype(np.int64) * 40_503 % (1 << 16)
    theirs = int(STRANGERS[0]) + (rng.random(count) ** np.where(is_served, 1, 4) * (1 << 16)).astype(np.int64)
    packets = np.where(port == 53, 1, np.minimum(rng.pareto(1.3, count) * mix.bulk + 1, 5000 * mix.bulk)).astype(
        np.int64
    )
    at_line_rate = packets * mix.sampling / _FASTEST_FLOW
    lasted = np.minimum(at_line_rate + rng.lognormal(np.log(mix.longest / 10), 1.2, count), mix.longest)

    def both(request: Any, reply: Any) -> NDArray[Any]:
        return np.column_stack((request, reply)).ravel()[: len(ends)]

    client, server = np.where(is_served, theirs, ours), np.where(is_served, ours, theirs)
    found, own_port = np.zeros(len(ends), _RECORD), rng.integers(32_768, 61_000, count)
    found["src"], found["dst"] = both(client, server), both(server, client)
    found["sport"], found["dport"] = both(own_port, port), both(port, own_port)
    found["protocol"], found["packets"] = both(protocol, protocol), both((packets + 1) // 2, packets)
    found["octets"] = found["packets"] * both(request_size, reply_size)
    flags = (protocol == TCP) * (ACK | PSH | (SYN | FIN) * (mix.sampling == 1))
    found["flags"], found["sampling"] = both(flags, flags), mix.sampling
    found["input"] = both(np.where(is_served, _UPLINK, _INSIDE), np.where(is_served, _INSIDE, _UPLINK))
    found["output"] = _UPLINK + _INSIDE - found["input"]
    found["last"] = (_UPTIME + ends) * 1000
    found["first"] = found["last"] - both(lasted, lasted) * (found["packets"] > 1) * 1000
    return found


def add_flood(rng: np.random.Generator, mix: Mix, found: Records, flooded: NDArray[np.bool_]) -> None:
    """Some of the `flooded` records become forged SYNs."""
    forged = np.flatnonzero(flooded & (rng.random(len(found)) < mix.flood_share))
    syn = {
        "src": int(STRANGERS[0]) + rng.integers(1 << 16, size=len(forged)),
        "sport": rng.integers(1024, 1 << 16, len(forged)),
        "first": found["last"][forged],
        **{"dst": int(ip_address(VICTIM)), "dport": 80, "protocol": TCP, "flags": SYN, "packets": 1, "octets": 40},
        **{"input": _UPLINK, "output": _INSIDE},
    }
    for name, value in syn.items():
        found[name][forged] = value


def exports(
    kind: str, mix: Mix, rate: float, epoch: float, span: tuple[float, float], flood: tuple[float, float]
) -> Iterator[tuple[float, bytes]]:
    """Datagrams of `rate` records a second, each with its time. `span` and `flood` are in seconds from `epoch`."""
    count, rng = RECORDS_PER_DATAGRAM[kind], np.random.default_rng(list(kind.encode()))
    total = round((span[1] - span[0]) * rate / count)
    running = honest(rng, mix, np.zeros(_RUNNING_FLOWS if kind == "sFlow" else 2))
    reach = running["packets"].cumsum()
    for first in range(0, total, 512):
        sent = span[0] + np.arange(first, min(first + 512, total)) * count / rate
        if kind == "sFlow":
            ends = np.repeat(sent, count)
            found = running.take(reach.searchsorted(rng.integers(reach[-1], size=len(ends)), side="right"))
        else:
            # A flow is exported within a second of its end.
            ends = np.repeat(sent, count) - np.repeat(rng.random(len(sent) * count // 2), 2)
            found = honest(rng, mix, ends)
        add_flood(rng, mix, found, (ends >= flood[0]) & (ends < flood[1]))
        rows = _sflow_samples(found) if kind == "sFlow" else found.view(np.uint8)
        for number, moment, body in zip(itertools.count(first), sent.tolist(), rows.reshape(len(sent), -1)):
            yield epoch + moment, _datagram(kind, mix, number, epoch, moment, body.tobytes())


def stated_times(found: Records, epoch: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return epoch - _UPTIME + found["first"] / 1000, epoch - _UPTIME + found["last"] / 1000


def _datagram(kind: str, mix: Mix, number: int, epoch: float, moment: float, body: bytes) -> bytes:
    count, now, uptime = RECORDS_PER_DATAGRAM[kind], int(epoch + moment), int((_UPTIME + moment) * 1000)
    if kind == "sFlow":
        return struct.pack(">II8xIII", 5, 1, number, uptime, count) + body
    if kind == "NetFlow v5":
        return struct.pack(">HHIIIIHH", 5, count, uptime, now, 0, number * count, 0, mix.sampling) + body
    sets = _set(256, body)
    if number % _TEMPLATE_EVERY == 0:
        fields = [(element, np.dtype(size).itemsize) for _, size, element in _FIELDS]
        template = struct.pack(f">{2 + 2 * len(fields)}H", 256, len(fields), *itertools.chain(*fields))
        sets = _set(0 if kind == "NetFlow v9" else 2, template) + sets
    if kind == "NetFlow v9":
        return struct.pack(">HHIIII", 9, count, uptime, now, number, 0) + sets
    return struct.pack(">HHIII", 10, 16 + len(sets), now, number * count, 0) + sets


def _set(kind: int, body: bytes) -> bytes:
    return struct.pack(">HH", kind, len(body) + 4) + body


def _sflow_samples(found: Records) -> NDArray[np.uint8]:
    """Each holds a switch's VLAN record, and then the first 128 bytes of a frame."""
    head = struct.pack(">II28xIII16x6I12xHB", 1, 208, 2, 1001, 16, 1, 144, 1, 0, 4, 128, 0x0800, 0x45)
    ip, length = len(head) - 1, found["octets"] // found["packets"]
    words = {12: found["input"], 16: found["sampling"], 28: found["input"], 32: found["output"], ip - 26: length + 18}
    names = {"protocol": 9, "src": 12, "dst": 16, "sport": 20, "dport": 22, "flags": 33}
    values: dict[int, NDArray[Any]] = {at: value.astype(">u4") for at, value in words.items()}
    values |= {ip + at: found[name].copy() for name, at in names.items()} | {ip + 2: length.astype(">u2")}
    samples = np.tile(np.frombuffer(head.ljust(216, b"\0"), np.uint8), (len(found), 1))
    for at, value in values.items():
        samples[:, at : at + value.itemsize] = value[:, None].view(np.uint8)
    # TCP has timestamps, but in a forged SYN. An ACK pushes nothing.
    samples[:, ip + 32] = np.where(found["flags"] == SYN, 0x50, 0x80)
    samples[length == 52, ip + 33] = ACK
    return samples

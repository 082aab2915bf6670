"""The simulated hour's packets, as a router's sampled capture of headers."""

from functools import partial
from ipaddress import ip_address
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from floodline_collector.demo import script
from floodline_common.pcap import RAW_IP, pcap_header
from floodline_common.protocols import ACK, FIN, PSH, SYN, TCP, UDP
from floodline_common.times import HOUR

_OUTSIDE, _OUTSIDE_SIZE = int(ip_address("198.18.0.0")), 2**17
# A pcap record that holds an IPv4 header and the 36 bytes after it.
_RECORD = np.dtype(
    [
        *[(name, "<u4") for name in ("seconds", "microseconds", "kept", "original")],
        *[("version", "u1"), ("class", "u1"), ("length", ">u2"), ("id", ">u4"), ("ttl", "u1"), ("protocol", "u1")],
        *[("checksum", ">u2"), ("source", ">u4"), ("destination", ">u4"), ("source_port", ">u2"), ("port", ">u2")],
        *[("udp_length", ">u2"), ("udp_checksum", ">u2"), ("udp_lead", ">u4"), ("tcp_offset", "u1"), ("flags", "u1")],
        *[("window", ">u2"), ("tcp_rest", ">u4"), ("tcp_lead", ">u4")],
        *[("tcp_options", ">u8"), ("lead_after_options", ">u4")],
    ]
)
_KEPT = _RECORD.itemsize - 16

Records = NDArray[np.void]


def write_capture(path: Path, start: int, random: np.random.Generator) -> None:
    web, mail, backup = (int(ip_address(a)) for a in (script.WEB_SERVER, script.MAIL_SERVER, script.BACKUP_SERVER))
    records = np.concatenate(
        [
            *_visits(random, _arrivals(random, 0, HOUR, 4_500), web, 443, clients=3_000),
            *_visits(random, _arrivals(random, 0, HOUR, 900), mail, 993, clients=300),
            *_visits(random, _arrivals(random, *script.PROMOTION[:2], 22_000, ramp=120), web, 443, clients=40_000),
            *_visits(random, _arrivals(random, *script.HTTP_FLOOD[:2], 3_000), web, 443, clients=400),
            *_download(random, backup),
            _amplification(random, mail),
            _syn_flood(random, web),
        ],
        dtype=_RECORD,
    )
    records = records[np.lexsort((records["microseconds"], records["seconds"]))]
    records["seconds"] += start
    with path.open("wb") as file:
        file.write(pcap_header(_KEPT, RAW_IP))
        for batch in np.array_split(records, 64):
            # A packet that is shorter than the record would otherwise claim bytes that it does not have.
            batch["kept"] = np.minimum(batch["length"], _KEPT)
            present = np.arange(_RECORD.itemsize) < 16 + batch["kept"][:, None]
            file.write(batch.view(np.uint8).reshape(present.shape)[present].tobytes())


def _arrivals(random: np.random.Generator, start: int, end: int, rate: float, ramp: float = 0) -> NDArray[np.float64]:
    """The times of the sampled packets, at a rate that wanders a little."""
    times = random.uniform(start, end, int((end - start) * rate / script.SAMPLING))
    level = (0.88 + 0.12 * np.sin(times / 37) * np.sin(times / 101)) * np.minimum((times - start) / (ramp or 1e-9), 1)
    return times[random.random(len(times)) < level]


def _packets(times: NDArray[np.float64], **fields: ArrayLike) -> Records:
    records = np.zeros(len(times), _RECORD)
    defaults = {"version": 0x45, "ttl": 57, "protocol": TCP, "tcp_offset": 0x50, "window": 64_240}
    for name, values in {"seconds": times // 1, "microseconds": times % 1 * 1e6, **defaults, **fields}.items():
        records[name] = values
    records["original"] = records["length"]
    return records


def _visits(
    random: np.random.Generator, times: NDArray[np.float64], server: int, port: int, clients: int
) -> list[Records]:
    """TLS conversations: handshakes, requests and acknowledgements in, pages out.

    As on a real server, a few connections carry most of the packets, and most clients send TCP timestamps.
    """
    count = len(times)
    flags = random.choice([SYN, ACK, PSH | ACK, FIN | ACK], count, p=[0.03, 0.74, 0.20, 0.03])
    # A connection lives for ten seconds, and opens and closes only once.
    rank = np.where(flags & (SYN | FIN), random.integers(0, 10**6, count), random.zipf(1.25, count) % 10**6)
    connection = (times // 10).astype(np.int64) * 1_000_003 + rank
    client, client_port = _OUTSIDE + connection * 7919 % clients * 3, 32_768 + connection * 104_729 % 28_000
    header = np.where(client % 5 > 0, 32, 20)
    has_data = flags == PSH | ACK
    request = 20 + header + np.where(has_data, random.integers(80, 860, count), 0)
    reply = np.select([flags == ACK, has_data], [1500, random.integers(200, 1500, count)], 20 + header)
    record_start = np.where(has_data, 0x17030301, 0)
    tcp = partial(_packets, tcp_offset=header << 2, tcp_lead=record_start, lead_after_options=record_start)
    later, answer = times + random.uniform(0, 0.05, count), flags | ACK
    return [
        tcp(times, source=client, source_port=client_port, destination=server, port=port, flags=flags, length=request),
        tcp(later, source=server, source_port=port, destination=client, port=client_port, flags=answer, length=reply),
    ]


def _download(random: np.random.Generator, host: int) -> list[Records]:
    times, mirror = _arrivals(random, *script.DOWNLOAD[:2], 75_000, ramp=2), int(ip_address("203.0.113.80"))
    data = random.integers(0, 2**32, len(times))
    return [
        _packets(
            times, source=mirror, source_port=443, destination=host, port=51_234, flags=ACK, length=1500, tcp_lead=data
        ),
        _packets(times[::3], source=host, source_port=51_234, destination=mirror, port=443, flags=ACK, length=40),
    ]


def _amplification(random: np.random.Generator, victim: int) -> Records:
    times = _arrivals(random, *script.ABSORBED[:2], 35_000)
    reflectors = _OUTSIDE + random.integers(0, 900, len(times)) * 101
    return _packets(
        times,
        protocol=UDP,
        source=reflectors,
        source_port=123,
        destination=victim,
        port=41_000,
        length=468,
        udp_length=448,
        udp_lead=0xD700032A,
    )


def _syn_flood(random: np.random.Generator, victim: int) -> Records:
    times = _arrivals(random, *script.FLOOD[:2], 160_000)
    forged, ports = _OUTSIDE + random.integers(0, _OUTSIDE_SIZE, len(times)), random.integers(1024, 65_536, len(times))
    return _packets(times, source=forged, source_port=ports, destination=victim, port=443, flags=SYN, length=40)

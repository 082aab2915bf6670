"""Capture files to time `analyze` on. None of them is ever sent."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from floodline_agent.packets.decode.frames import layout
from floodline_agent.packets.files.reader import usable_records
from floodline_common.inputs import InputTally
from floodline_common.pcap import ETHERNET, pcap_header
from floodline_common.protocols import ACK, FIN, PSH, SYN, TCP, UDP

EPOCH = 1_700_000_000
REAL_CAPTURES = Path(__file__).parents[3] / "shared" / "data" / "packets"

_KEPT = 72
_RECORD = layout(
    16 + _KEPT,
    time=("<u4", 0),
    microseconds=("<u4", 4),
    captured=("<u4", 8),
    wire=("<u4", 12),
    link=("S15", 16),
    length=(">u2", 32),
    protocol=("u1", 39),
    src=(">u4", 42),
    dst=(">u4", 46),
    src_port=(">u2", 50),
    dst_port=(">u2", 52),
    tcp_size=("u1", 62),
    flags=("u1", 63),
    text=("S18", 70),
)
_SERVER, _CLIENTS = 0xCB00710A, 0xC6120000
# Of each packet: seconds into the exchange, whether the client sends it, its flags, its payload's size and first words.
_VISIT = (
    (0.000, True, SYN, 0, b""),
    (0.001, False, SYN | ACK, 0, b""),
    (0.020, True, ACK, 0, b""),
    (0.021, True, PSH | ACK, 150, b"GET / HTTP/1.1\r\n"),
    (0.022, False, ACK, 0, b""),
    (0.040, False, PSH | ACK, 1200, b"HTTP/1.1 200 OK\r\n"),
    (0.060, True, ACK, 0, b""),
    (0.061, True, FIN | ACK, 0, b""),
    (0.062, False, FIN | ACK, 0, b""),
    (0.080, True, ACK, 0, b""),
)
_QUERY = ((0.000, True, 0, 120, b""), (0.001, False, 0, 300, b""))


def write_quiet(path: Path, rate: float, seconds: int, protocol: int) -> int:
    """Simulated clients of one server, at random times: web visits, or UDP that is answered. Returns the packets."""
    rng, exchange = np.random.default_rng(0), _VISIT if protocol == TCP else _QUERY
    after, inbound, flags, payload, text = map(np.array, zip(*exchange, strict=True))
    count = round(rate * seconds / len(exchange))
    times = (rng.uniform(0, seconds, (count, 1)) + after).ravel()
    client, port = _CLIENTS + rng.integers(5000, size=(count, 1)), rng.integers(32768, 61000, (count, 1))
    records, service = np.zeros((count, len(exchange)), _RECORD), 80 if protocol == TCP else 9000
    records["link"], records["protocol"] = bytes.fromhex("020000000002 020000000001 0800 45"), protocol
    records["length"] = length = payload + (28 if protocol == UDP else 40)
    records["captured"], records["wire"] = _KEPT, np.maximum(length + 14, _KEPT)
    records["src"], records["dst"] = np.where(inbound, client, _SERVER), np.where(inbound, _SERVER, client)
    records["src_port"], records["dst_port"] = np.where(inbound, port, service), np.where(inbound, service, port)
    records["tcp_size"], records["flags"], records["text"] = 0x50, flags, text
    ordered = records.ravel().take(order := times.argsort())
    ordered["time"], ordered["microseconds"] = np.divmod((times[order] * 1e6).astype(np.int64) + EPOCH * 10**6, 10**6)
    path.write_bytes(pcap_header(_KEPT, ETHERNET) + ordered.tobytes())
    return len(ordered)


def write_real(path: Path, sources: Sequence[Path], count: int, rate: float) -> None:
    """The sources' Ethernet frames, over and over, as if all were played at once onto one link of `rate` a second."""
    frames: list[tuple[float, bytes]] = []
    for source in sources:
        own = [
            np.array([end - at, wire_end - at], "<u4").tobytes() + records.frames.data[at:end].tobytes()
            for records in usable_records(InputTally(source, "packets"))
            if (records.link_types == ETHERNET).all()
            for at, end, wire_end in zip(
                records.frames.at.tolist(),
                records.frames.captured_end.tolist(),
                records.frames.wire_end.tolist(),
                strict=True,
            )
        ]
        frames += [((place + 0.5) / len(own), frame) for place, frame in enumerate(own)]
    mixed = [frame for _, frame in sorted(frames, key=lambda frame: frame[0])]
    with path.open("wb") as file:
        file.write(pcap_header(262144, ETHERNET))
        for first in range(0, count, len(mixed)):
            microseconds = (np.arange(first, min(first + len(mixed), count)) * 1e6 / rate).astype(np.int64)
            stamps = np.column_stack(np.divmod(microseconds + EPOCH * 10**6, 10**6)).astype("<u4").view("V8").ravel()
            file.writelines(map(bytes.__add__, stamps.tolist(), mixed))

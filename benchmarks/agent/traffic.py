"""Bounded SYN floods between two test hosts, from forged sources that the sending host owns."""

import socket
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np

from benchmarks.agent.sender import send
from floodline_agent.packets.decode.frames import layout
from floodline_common.pcap import ETHERNET, pcap_header
from floodline_training.lab.namespaces import SERVER, Host, Network
from floodline_training.lab.sources import FORGED, crowd_range

FRAMES_IN_A_LOOP = 100_000

# No host has this destination, so the server's capture sees each frame but its TCP does not answer.
_FRAME = bytes.fromhex("020000000002 020000000001 0800 45000028 00000000 40060000") + bytes(20) + b"\x50\x02\x02\x00"
_RECORD = layout(
    76,
    seconds=("<u4", 0),
    microseconds=("<u4", 4),
    captured=("<u4", 8),
    wire=("<u4", 12),
    frame=("S60", 16),
    src=(">u4", 42),
    dst=(">u4", 46),
    src_port=(">u2", 50),
    dst_port=(">u2", 52),
    sequence=(">u4", 54),
)
_TIMESTAMPS, _ALL_PROTOCOLS = 35, 3


def write_syn_flood(
    path: Path,
    count: int = FRAMES_IN_A_LOOP,
    targets: Sequence[str] = (SERVER[4],),
    rate: float = 400_000,
    sources: Sequence[int] = (),
) -> Path:
    """A pcap of 60-byte frames. Give `sources` only for a file that is never sent."""
    rng, owned = np.random.default_rng(0), crowd_range(4, FORGED)
    senders = np.array(sources or range(int(owned[0]), int(owned[-1])))
    with path.open("wb") as file:
        file.write(pcap_header(65535, ETHERNET))
        for first in range(0, count, FRAMES_IN_A_LOOP):
            records = np.zeros(size := min(FRAMES_IN_A_LOOP, count - first), _RECORD)
            microseconds = 1_700_000_000 * 10**6 + (np.arange(first, first + size) * 1e6 / rate).astype(np.int64)
            records["seconds"], records["microseconds"] = np.divmod(microseconds, 10**6)
            records["captured"], records["wire"], records["frame"] = 60, 60, _FRAME
            records["src"] = rng.choice(senders, size)
            records["dst"] = rng.choice([int(IPv4Address(target)) for target in targets], size)
            records["src_port"], records["dst_port"] = rng.integers(1024, 65536, size), 80
            records["sequence"] = rng.integers(2**32, size=size)
            file.write(records.tobytes())
    return path


@contextmanager
def flooding(network: Network, capture: Path, rate: int, seconds: float) -> Iterator[float]:
    """Gives the time at which the first packet arrived. The flood ends with the block, or after `seconds`."""
    with network.client.entered():
        channel = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    stopped = threading.Event()
    sender = threading.Thread(target=send, args=(channel, capture, rate, seconds, stopped))
    with channel, ExitStack() as ending:
        channel.bind(("eth0", 0))
        with network.server.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as tap:
            tap.setsockopt(socket.SOL_SOCKET, _TIMESTAMPS, 1)
            tap.bind(("eth0", _ALL_PROTOCOLS))
            tap.settimeout(30)
            sender.start()
            ending.callback(sender.join)
            ending.callback(stopped.set)
            while (message := tap.recvmsg(6, 64))[0] != _FRAME[:6]:
                pass
            whole, nanoseconds = struct.unpack("ll", message[1][0][2])
        yield whole + nanoseconds / 1e9


def browse(network: Network, seconds: float) -> None:
    """Ten small web requests a second, each on a new connection: about 50 packets a second each way."""
    with network.server.entered(), socket.create_server((SERVER[4], 80)) as listener, network.client.entered():
        began = time.monotonic()
        for number in range(round(10 * seconds)):
            with socket.create_connection((SERVER[4], 80), 10) as client, listener.accept()[0] as server:
                client.sendall(b"GET / HTTP/1.1\r\nHost: shop.example\r\n\r\n")
                server.recv(1000)
                server.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n" + bytes(500))
                client.recv(1000)
            time.sleep(max(0, began + (number + 1) / 10 - time.monotonic()))


def received(host: Host, interface: str) -> tuple[int, int]:
    """Bytes and packets, as the kernel counts them."""
    line = next(line for line in host.read_proc("dev").splitlines() if line.strip().startswith(f"{interface}:"))
    size, packets = line.partition(":")[2].split()[:2]
    return int(size), int(packets)

"""Flow records for each second of CPU, received over UDP, beside nfcapd. Needs root, for a test host.

python -m benchmarks.flows [--rate 200000] [--seconds 10] [--slow 1]

The records are simulated: a sampled edge router's mix, to the 4,096 addresses of one network.
Floodline receives, decodes, spreads and judges them. nfcapd receives, decodes and writes them to a file.
"""

import itertools
import multiprocessing
import re
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click
import numpy as np

from benchmarks.agent.processes import cpu_seconds
from floodline_agent.flows import FlowListener, FlowSettings
from floodline_agent.packets.witness import PacketWitness
from floodline_agent.packets.witness.settings import PacketSettings
from floodline_agent.runtime.watch_flows import POLL_PERIOD
from floodline_training.lab.namespaces import Host, require_programs

PORT = 2055
SAMPLING = 1000
UPTIME = 1_000_000
LONGEST_FLOW = 30
# NetFlow v5's record, which the templates describe too: name, type and element.
FIELDS = (
    *(("src", ">u4", 8), ("dst", ">u4", 12), ("hop", ">u4", 15), ("input", ">u2", 10), ("output", ">u2", 14)),
    *(("packets", ">u4", 2), ("octets", ">u4", 1), ("first", ">u4", 22), ("last", ">u4", 21)),
    *(("sport", ">u2", 7), ("dport", ">u2", 11), ("pad", "u1", 210), ("flags", "u1", 6), ("protocol", "u1", 4)),
    *(("tos", "u1", 5), ("src_as", ">u2", 16), ("dst_as", ">u2", 17), ("sampling", ">u4", 34)),
)
RECORDS_PER_DATAGRAM = {"NetFlow v5": 28, "NetFlow v9": 28, "IPFIX": 28, "IPFIX, variable length": 24, "sFlow": 7}


def _records(count: int) -> np.ndarray:
    """Four in five are of one sampled packet; the others last up to LONGEST_FLOW."""
    rng = np.random.default_rng(1)
    records = np.zeros(count, [(name, kind) for name, kind, _ in FIELDS])
    records["src"], records["dst"] = (
        0xC612_0000 + rng.integers(1 << 16, size=count),
        0xC613_0000 + rng.zipf(1.2, count) % 4096,
    )
    records["packets"] = packets = np.where(rng.random(count) < 0.8, 1, 1 + rng.geometric(0.2, count))
    records["octets"] = packets * rng.choice((52, 120, 600, 1400, 1500), count)
    records["last"] = UPTIME - rng.integers(1000, size=count)
    records["first"] = records["last"] - (packets > 1) * rng.integers(LONGEST_FLOW * 1000, size=count)
    records["sport"], records["dport"] = 443, rng.integers(1024, 65536, count)
    records["protocol"], records["flags"], records["sampling"] = rng.choice((6, 6, 6, 17), count), 0x18, SAMPLING
    return records


def _set(kind: int, body: bytes) -> bytes:
    return struct.pack(">HH", kind, len(body) + 4) + body


def _sflow_sample(record: np.void) -> bytes:
    length = int(record["octets"] // record["packets"])
    ip = struct.pack(">HBxH5xB2xII", 0x0800, 0x45, length, record["protocol"], record["src"], record["dst"])
    frame = (bytes(12) + ip + struct.pack(">HH8xBB", record["sport"], record["dport"], 0x50, 0x18)).ljust(128, b"\0")
    body = struct.pack(">8xI16xI6I", SAMPLING, 1, 1, 144, 1, length + 18, 4, 128) + frame
    return struct.pack(">II", 1, len(body)) + body


def _datagrams(kind: str) -> Iterator[bytes]:
    """The first holds the template."""
    count, now, variable = RECORDS_PER_DATAGRAM[kind], int(time.time()), "variable" in kind
    fields = [(element, np.dtype(size).itemsize) for _, size, element in FIELDS] + [(82, 0xFFFF)] * variable
    template = struct.pack(f">{2 + 2 * len(fields)}H", 256, len(fields), *itertools.chain(*fields))
    for number, records in enumerate(_records(count * 2000).reshape(-1, count)):
        data = b"".join(record.tobytes() + b"\x04eth0" for record in records) if variable else records.tobytes()
        sets = _set(0 if kind == "NetFlow v9" else 2, template) * (number == 0) + _set(256, data)
        if kind == "NetFlow v5":
            yield struct.pack(">HHIIIIHH", 5, count, UPTIME, now, 0, number * count, 0, SAMPLING) + data
        elif kind == "NetFlow v9":
            yield struct.pack(">HHIIII", 9, count, UPTIME, now, number, 0) + sets
        elif kind == "sFlow":
            yield struct.pack(">II8xIII", 5, 1, number, UPTIME, count) + b"".join(map(_sflow_sample, records))
        else:
            yield struct.pack(">HHIII", 10, 16 + len(sets), now, number * count, 0) + sets


def _send(datagrams: list[bytes], count: int, seconds: float) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as channel:
        began = time.monotonic()
        for number, datagram in zip(range(count), itertools.cycle(datagrams)):
            channel.sendto(datagram, ("127.0.0.1", PORT))
            if number % 16 == 0:
                time.sleep(max(began + seconds * number / count - time.monotonic(), 0))


@contextmanager
def _sending(datagrams: list[bytes], count: int, seconds: float) -> Iterator[multiprocessing.Process]:
    sender = multiprocessing.Process(target=_send, args=(datagrams, count, seconds))
    sender.start()
    yield sender
    sender.join()


def _floodline(
    scratch: Path, slow: float, datagrams: list[bytes], count: int, seconds: float
) -> tuple[float, float, float]:
    """The share of the traffic that was judged, and CPU seconds without and with judging."""
    witness = PacketWitness(PacketSettings.model_validate({"protect": ["198.19.0.0/20"]}))
    settings = FlowSettings.model_validate({"listen": f"127.0.0.1:{PORT}", "exporters": "127.0.0.1"})
    judging, epoch = 0.0, time.time()

    def clock() -> float:
        return epoch + (time.time() - epoch) / slow

    def step(now: float) -> None:
        nonlocal judging
        batches = listener.poll(now)
        before = time.thread_time()
        for batch in batches:
            witness.feed(batch)
        witness.advance(listener.watermark(now))
        judging += time.thread_time() - before

    with closing(FlowListener(settings, scratch, clock)) as listener, _sending(datagrams, count, seconds) as sender:
        began = time.process_time()
        while sender.is_alive():
            step(now := clock())
            time.sleep(max(now + POLL_PERIOD - clock(), 0) * slow)
        # The long flows that are still held are part of the cost.
        for ahead in range(LONGEST_FLOW + 5):
            step(clock() + ahead)
        spent = time.process_time() - began
        return listener.counts("127.0.0.1").datagrams / count, spent - judging, spent


def _nfcapd(host: Host, scratch: Path, datagrams: list[bytes], count: int, seconds: float) -> float:
    """Records for each second of CPU."""
    command = "nfcapd", "-b", "127.0.0.1", "-p", PORT, "-w", scratch, "-B", 1 << 22
    collector = host.start(*command, seconds=seconds + 120, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    host.wait_for_port(PORT, "udp")
    with _sending(datagrams, count, seconds):
        pass
    time.sleep(0.5)
    spent = cpu_seconds(collector.pid)
    host.stop(collector)
    return sum(map(int, re.findall(r"Flows: (\d+)", collector.communicate()[0]))) / spent


@click.command(help=__doc__)
@click.option("--rate", default=200_000, show_default=True, help="Records sent each second.")
@click.option("--seconds", default=10.0, show_default=True)
@click.option("--slow", default=1.0, help="Slow the sender and the agent's clock this many times, on a busy machine.")
def main(rate: int, seconds: float, slow: float) -> None:
    require_programs("nfcapd")
    print("| format | received | decoded and spread | and judged | nfcapd | judged / nfcapd |\n|" + " --- |" * 6)
    for kind, per_datagram in RECORDS_PER_DATAGRAM.items():
        load = list(_datagrams(kind)), round(rate * seconds / per_datagram), seconds * slow
        with Host() as host, host.entered(), tempfile.TemporaryDirectory() as scratch:
            share, decoding, whole = _floodline(Path(scratch), slow, *load)
            peer = None if kind == "sFlow" else _nfcapd(host, Path(scratch), *load)
        records = share * rate * seconds
        cells = [f"{round(speed, -3):,.0f}" if speed else "–" for speed in (records / decoding, records / whole, peer)]
        cells.append(f"{records / whole / peer:.2f}" if peer else "–")
        print(f"| {kind} | {share:.1%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

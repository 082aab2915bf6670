"""Flow records for each second of CPU, received over UDP, beside nfcapd. Needs root, for a test host.

python -m benchmarks.flows [--rate 200000] [--seconds 10] [--exporters 1] [--slow 1]

The records are simulated: sampled flows from random sources to the 4,096 addresses of one network. The witness takes
them for floods on several targets, which is its costliest case.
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
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

import click
import numpy as np

from benchmarks.processes import cpu_seconds
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.listener import FlowListener
from floodline_agent.flows.timing.views import MOST_VIEWS
from floodline_agent.runtime.tuning import tune_process
from floodline_agent.runtime.watch_flows import POLL_PERIOD
from floodline_common.heap import keep_freed_memory
from floodline_training.lab.namespaces import Host, require_programs

PORT = 2055
SAMPLING = 1000
UPTIME = 1_000_000
LONGEST_FLOW = 30
DATAGRAMS_AT_ONCE = 128
# NetFlow v5's record, which the templates describe too: name, type and element.
FIELDS = (
    *(("src", ">u4", 8), ("dst", ">u4", 12), ("hop", ">u4", 15), ("input", ">u2", 10), ("output", ">u2", 14)),
    *(("packets", ">u4", 2), ("octets", ">u4", 1), ("first", ">u4", 22), ("last", ">u4", 21)),
    *(("sport", ">u2", 7), ("dport", ">u2", 11), ("pad", "u1", 210), ("flags", "u1", 6), ("protocol", "u1", 4)),
    *(("tos", "u1", 5), ("src_as", ">u2", 16), ("dst_as", ">u2", 17), ("sampling", ">u4", 34)),
)
RECORDS_PER_DATAGRAM = {"NetFlow v5": 28, "NetFlow v9": 28, "IPFIX": 28, "IPFIX, variable length": 24, "sFlow": 6}


def _records(rng: np.random.Generator, count: int, uptime: int) -> np.ndarray:
    """Four in five are of one sampled packet; the others last up to LONGEST_FLOW."""
    records = np.zeros(count, [(name, kind) for name, kind, _ in FIELDS])
    records["src"] = 0xC612_0000 + rng.integers(1 << 16, size=count)
    records["dst"] = 0xC613_0000 + rng.zipf(1.2, count) % 4096
    records["packets"] = packets = np.where(rng.random(count) < 0.8, 1, 1 + rng.geometric(0.2, count))
    records["octets"] = packets * rng.choice((52, 120, 600, 1400, 1500), count)
    records["last"] = uptime - rng.integers(1000, size=count)
    records["first"] = records["last"] - (packets > 1) * rng.integers(LONGEST_FLOW * 1000, size=count)
    records["sport"], records["dport"] = 443, rng.integers(1024, 65536, count)
    records["protocol"], records["flags"], records["sampling"] = rng.choice((6, 6, 6, 17), count), 0x18, SAMPLING
    return records


def _set(kind: int, body: bytes) -> bytes:
    return struct.pack(">HH", kind, len(body) + 4) + body


def _sflow_samples(records: np.ndarray) -> np.ndarray:
    """Each holds a switch's VLAN record, and then the first 128 bytes of a frame."""
    head = struct.pack(">II8xI16xIII16x6I12xHB", 1, 208, SAMPLING, 2, 1001, 16, 1, 144, 1, 1518, 4, 128, 0x0800, 0x45)
    ip = len(head) - 1
    places = {"protocol": ip + 9, "src": ip + 12, "dst": ip + 16, "sport": ip + 20, "dport": ip + 22, "flags": ip + 33}
    samples = np.tile(np.frombuffer(head.ljust(216, b"\0"), np.uint8), (len(records), 1))
    for name, at in places.items():
        samples[:, at : at + records.dtype[name].itemsize] = records[name].copy()[:, None].view(np.uint8)
    samples[:, ip + 2 : ip + 4] = (records["octets"] // records["packets"]).astype(">u2")[:, None].view(np.uint8)
    samples[:, ip + 32] = 0x50
    return samples


def _datagrams(kind: str, rate: int, exporters: int, epoch: float) -> Iterator[bytes]:
    """For each exporter in turn: new records, timed as if `rate` were sent each second from `epoch`."""
    count, variable, rng = RECORDS_PER_DATAGRAM[kind], "variable" in kind, np.random.default_rng(1)
    fields = [(element, np.dtype(size).itemsize) for _, size, element in FIELDS] + [(82, 0xFFFF)] * variable
    template = struct.pack(f">{2 + 2 * len(fields)}H", 256, len(fields), *itertools.chain(*fields))
    for first in itertools.count(step=DATAGRAMS_AT_ONCE):
        elapsed = first * count / rate
        now, uptime = int(epoch + elapsed), UPTIME + int(elapsed * 1000)
        records = _records(rng, count * DATAGRAMS_AT_ONCE, uptime)
        rows = _sflow_samples(records) if kind == "sFlow" else records[:, None].view(np.uint8)
        if variable:
            rows = np.hstack((rows, np.tile(np.frombuffer(b"\x04eth0", np.uint8), (len(rows), 1))))
        for turn, data in enumerate(map(bytes, rows.reshape(DATAGRAMS_AT_ONCE, -1)), first):
            number = turn // exporters
            sets = _set(0 if kind == "NetFlow v9" else 2, template) * (number == 0) + _set(256, data)
            if kind == "NetFlow v5":
                yield struct.pack(">HHIIIIHH", 5, count, uptime, now, 0, number * count, 0, SAMPLING) + data
            elif kind == "NetFlow v9":
                yield struct.pack(">HHIIII", 9, count, uptime, now, number, 0) + sets
            elif kind == "sFlow":
                yield struct.pack(">II8xIII", 5, 1, number, uptime, count) + data
            else:
                yield struct.pack(">HHIII", 10, 16 + len(sets), now, number * count, 0) + sets


@dataclass(frozen=True)
class Load:
    kind: str
    rate: int
    seconds: float
    exporters: int
    slow: float

    @property
    def addresses(self) -> list[str]:
        return [f"127.0.0.{1 + number}" for number in range(self.exporters)]

    @property
    def datagrams(self) -> int:
        return round(self.rate * self.seconds / RECORDS_PER_DATAGRAM[self.kind])


def _send(load: Load) -> None:
    with ExitStack() as stack:
        channels = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in load.addresses]
        for channel, address in zip(channels, load.addresses, strict=True):
            channel.bind((address, 0))
        datagrams = _datagrams(load.kind, load.rate, load.exporters, time.time())
        began, gap = time.monotonic(), load.seconds * load.slow / load.datagrams
        for number, channel, datagram in zip(range(load.datagrams), itertools.cycle(channels), datagrams):
            channel.sendto(datagram, ("127.0.0.1", PORT))
            if number % 16 == 0:
                time.sleep(max(began + gap * number - time.monotonic(), 0))


@contextmanager
def _sending(load: Load) -> Iterator[multiprocessing.Process]:
    sender = multiprocessing.Process(target=_send, args=(load,))
    sender.start()
    yield sender
    sender.join()


def _floodline(scratch: Path, load: Load) -> tuple[float, float, float]:
    """The share of the records that was taken in, and CPU seconds without and with judging."""
    witnesses = [PacketWitness(PacketSettings(protect=(ip_network("198.19.0.0/20"),))) for _ in range(MOST_VIEWS)]
    settings = FlowSettings(listen=(f"127.0.0.1:{PORT}",), exporters=(ip_network("127.0.0.0/24"),))
    judging, epoch = 0.0, time.time()

    def clock() -> float:
        return epoch + (time.time() - epoch) / load.slow

    def step(now: float) -> None:
        nonlocal judging
        views = listener.poll(now)
        before = time.thread_time()
        for played in views:
            for batch in played.batches:
                witnesses[played.view].feed(batch)
            witnesses[played.view].advance(played.watermark)
        judging += time.thread_time() - before

    with closing(FlowListener(settings, scratch, clock=clock)) as listener, _sending(load) as sender:
        began = time.process_time()
        while sender.is_alive():
            step(now := clock())
            time.sleep(max(now + POLL_PERIOD - clock(), 0) * load.slow)
        # The long flows that are still held are part of the cost.
        for ahead in range(LONGEST_FLOW + 5):
            step(clock() + ahead)
        spent = time.process_time() - began
        counts = [listener.counts(address) for address in load.addresses]
        sent = load.datagrams * RECORDS_PER_DATAGRAM[load.kind]
        return sum(each.records - each.skipped.total() for each in counts) / sent, spent - judging, spent


def _nfcapd(host: Host, scratch: Path, load: Load) -> float:
    """Records for each second of CPU."""
    command = "nfcapd", "-b", "127.0.0.1", "-p", PORT, "-w", scratch, "-B", 1 << 22
    collector = host.start(
        *command, seconds=load.seconds * load.slow + 120, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    host.wait_for_port(PORT, "udp")
    with _sending(load):
        pass
    time.sleep(0.5)
    spent = cpu_seconds(collector.pid)
    host.stop(collector)
    return sum(map(int, re.findall(r"Flows: (\d+)", collector.communicate()[0]))) / spent


@click.command(help=__doc__)
@click.option("--rate", default=200_000, show_default=True, help="Records sent each second.")
@click.option("--seconds", default=10.0, show_default=True)
@click.option("--exporters", default=1, type=click.IntRange(1, 250), help="Share the records among this many.")
@click.option("--slow", default=1.0, help="Slow the sender and the agent's clock this many times, on a busy machine.")
def main(rate: int, seconds: float, exporters: int, slow: float) -> None:
    require_programs("nfcapd")
    # As in a running agent.
    tune_process()
    keep_freed_memory()
    print("| format | received | decoded and spread | and judged | nfcapd | judged / nfcapd |\n|" + " --- |" * 6)
    for kind in RECORDS_PER_DATAGRAM:
        load = Load(kind, rate, seconds, exporters, slow)
        with Host() as host, host.entered(), tempfile.TemporaryDirectory() as scratch:
            share, decoding, whole = _floodline(Path(scratch), load)
            peer = None if kind == "sFlow" else _nfcapd(host, Path(scratch), load)
        records = share * rate * seconds
        cells = [f"{round(speed, -3):,.0f}" if speed else "–" for speed in (records / decoding, records / whole, peer)]
        cells.append(f"{records / whole / peer:.2f}" if peer else "–")
        print(f"| {kind} | {share:.2%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

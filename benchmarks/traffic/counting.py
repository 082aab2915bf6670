"""What counting traffic and senders adds to the packet witness, on simulated packets, and what it sends."""

import time
import tracemalloc
from contextlib import closing
from ipaddress import ip_network
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts, concatenate
from floodline_agent.traffic.meter import TrafficMeter
from floodline_collector.store import open_store
from floodline_collector.store.reports import Delivery
from floodline_collector.traffic.filing import file_counts
from floodline_common.times import DAY, MINUTE

SETTINGS = PacketSettings(protect=(ip_network("10.0.0.0/16"),))
START, SECONDS, BATCH = 1_800_000_000, 60, 8192
# Packets a second, sources, targets, and whether it is a SYN flood.
SCENES = {
    "a quiet host": (10, 20, 1, False),
    "a busy host": (20_000, 500, 1, False),
    "4,000 addresses": (20_000, 500, 4000, False),
    "65,536 addresses": (20_000, 500, 65_536, False),
    "forged SYN flood": (20_000, 2**24, 1, True),
    "SYNs of 300 bots": (20_000, 300, 1, True),
}


def _batches(rate: int, sources: int, targets: int, is_flood: bool) -> list[Packets]:
    rng, packets = np.random.default_rng(0), Packets.zeros(count := rate * SECONDS)
    packets.time[:] = START + np.arange(count) / rate
    outside = np.uint64(address_parts("100.0.0.0")[1]) + rng.integers(sources, size=count, dtype=np.uint64)
    inside = np.uint64(address_parts("10.0.0.0")[1]) + rng.integers(targets, size=count, dtype=np.uint64)
    inbound = rng.random(count) < (1 if is_flood else 0.5)
    packets.src_lo[:], packets.dst_lo[:] = np.where(inbound, outside, inside), np.where(inbound, inside, outside)
    port = rng.integers(1024, 65536, count) if is_flood else 40_000
    packets.src_port[:], packets.dst_port[:] = np.where(inbound, port, 22), np.where(inbound, 22, port)
    packets.weight[:], packets.protocol[:], packets.tcp_flags[:] = 1, 6, 2 if is_flood else 16
    packets.length[:] = 40 if is_flood else rng.integers(52, 1500, count)
    return [packets.take(slice(first, first + min(rate, BATCH))) for first in range(0, count, min(rate, BATCH))]


def _play(batches: list[Packets], counting: bool) -> tuple[float, int]:
    """CPU seconds, and the bytes of the counts."""
    witness, meter, reports = PacketWitness(SETTINGS), TrafficMeter(SETTINGS), []
    witness.follower, began = meter.senders if counting else None, time.process_time()
    for packets in batches:
        witness.feed(packets)
        reports += meter.feed(packets) if counting else []
    reports += meter.finish()
    return time.process_time() - began, sum(report.ByteSize() for report in reports)


def _peak_memory(batches: list[Packets], counting: bool) -> int:
    tracemalloc.start()
    _play(batches, counting)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _day_on_disk() -> int:
    own, packets = [f"10.0.0.{number}" for number in range(3)], concatenate(_batches(10, 20, 3, False))
    meter, rng = TrafficMeter(PacketSettings(), own), np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        open_store(path := f"{folder}/db").close()
        empty = Path(path).stat().st_size
        with closing(open_store(path)) as store:
            for minute in range(1, DAY // MINUTE + 1):
                some = packets.take(rng.random(len(packets)) < 0.5)
                some.time += minute * MINUTE
                store.reports.add([Delivery("web1", "e", 0, report) for report in meter.feed(some)])
                if minute % 30 == 0:
                    file_counts(store)
        return Path(path).stat().st_size - empty


def main() -> None:
    print(f"{'a minute of':<18} witness ms  counting ms  ns a packet  more MB  bytes sent")
    for name, scene in SCENES.items():
        batches = _batches(*scene)
        (alone, _), (both, sent) = (min(_play(batches, counting) for _ in range(3)) for counting in (False, True))
        memory = (_peak_memory(batches, True) - _peak_memory(batches, False)) / 1e6
        each = 1e9 * (both - alone) / sum(map(len, batches))
        print(f"{name:<18} {1000 * alone:10.0f} {1000 * (both - alone):12.0f} {each:12.0f} {memory:8.1f} {sent:11,}")
    print(f"a day of a quiet host with three addresses, in SQLite: {_day_on_disk() / 1e6:.2f} MB")


if __name__ == "__main__":
    main()

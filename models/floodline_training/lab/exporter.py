"""Traffic as a real flow exporter reports it: softflowd samples it, merges it into flows and encodes them as IPFIX.

From a file, softflowd never expires a flow by time. So it is run on one period of traffic after another, as a
router that empties its flow cache at each active timeout. Nothing goes on a wire but the export, to loopback.
"""

import math
import socket
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.records import Datagram
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.spreading import Spreader
from floodline_agent.packets.columns import Packets, concatenate
from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import require_programs
from floodline_training.lab.simulated.pcap import write_pcap

EXPORTER = "192.0.2.1"
_PATIENCE = 120


def _run_softflowd(capture: Path, sampling: int) -> Iterator[bytes]:
    # TCP, because a burst over UDP would overflow the socket.
    with socket.create_server(("127.0.0.1", 0)) as collector:
        collector.settimeout(_PATIENCE)
        options = f"-d -a -6 -v 10 -A milli -P tcp -m 4000000 -c none -s {sampling}".split()
        command = ["softflowd", *options, "-r", capture.name, "-n", f"127.0.0.1:{collector.getsockname()[1]}"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, cwd=capture.parent, stdout=quiet, stderr=quiet) as exporter:
            try:
                with collector.accept()[0] as connection, connection.makefile("rb") as stream:
                    connection.settimeout(_PATIENCE)
                    while head := stream.read(4):
                        yield head + stream.read(int.from_bytes(head[2:]) - 4)
            except TimeoutError:
                exporter.kill()
    if exporter.returncode:
        raise FloodlineError(f"softflowd ended with status {exporter.returncode}")


def export(packets: Packets, sampling: int, active_timeout: int = 10) -> list[Datagram]:
    """softflowd's messages, each stamped with the end of its period."""
    require_programs("softflowd")
    packets = packets.take(np.repeat(np.arange(len(packets)), np.rint(packets.weight).astype(int)))
    packets = packets.take(np.argsort(packets.time, kind="stable"))
    datagrams: list[Datagram] = []
    start = 0
    with tempfile.TemporaryDirectory() as scratch:
        capture = Path(scratch, "period.pcap")
        while start < len(packets):
            flush = (math.floor(packets.time[start] / active_timeout) + 1) * active_timeout
            stop = int(np.searchsorted(packets.time, flush))
            # Each run samples its first packet, so it starts where the count of the last one left off.
            if (first := start + -start % sampling) < stop:
                write_pcap(capture, packets.take(slice(first, stop)))
                messages = _run_softflowd(capture, sampling)
                datagrams += [(flush, EXPORTER, each[:4] + flush.to_bytes(4) + each[8:]) for each in messages]
            start = stop
    return datagrams


def flow_rows(datagrams: Iterable[Datagram]) -> Packets:
    """What `floodline analyze --flows` makes of them."""
    spreader = Spreader()
    for each in FlowDecoder(FlowSettings()).decode(datagrams):
        spreader.add(each.flows, each.samples)
    return concatenate(list(spreader.release(math.inf)))

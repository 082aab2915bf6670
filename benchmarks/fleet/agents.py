"""Many simulated agents in one process, each with its own key, certificate, connection and stream."""

import secrets
import time
from collections.abc import Sequence

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from benchmarks.fleet.reports import name_of
from floodline_agent.uplink.channel import CHANNEL_OPTIONS
from floodline_collector.fleet.authority import Authority, Holder, key_pem, new_key
from floodline_collector.store import Store
from floodline_common.times import DAY
from floodline_proto.v1.report_pb2 import Health, Report
from floodline_proto.v1.uplink_pb2 import Notice, Upload

_STREAM = "/floodline.v1.Uplink/Stream"


class Agent:
    def __init__(self, number: int, tls: grpc.ChannelCredentials) -> None:
        self.number, self.count_spread = number, 0.0
        self._tls, self._epoch, self._sequence = tls, secrets.token_hex(5), 0

    async def connect(self, address: str) -> None:
        self.channel = grpc.aio.secure_channel(f"ipv4:{address}", self._tls, CHANNEL_OPTIONS)
        self._stream: grpc.aio.StreamStreamCall[bytes, Notice] = self.channel.stream_stream(
            _STREAM, None, Notice.FromString
        )()
        await self.send([])

    async def send(self, reports: Sequence[Report], health: Health | None = None) -> None:
        """Returns when the collector has acknowledged them all."""
        await self.deliver(self.pack(reports, health), len(reports))

    def pack(self, reports: Sequence[Report], health: Health | None = None) -> bytes:
        upload = Upload(epoch=self._epoch, clock_offset=0, health=health)
        for report in reports:
            self._sequence += 1
            report.sequence = self._sequence
            upload.reports.add(report=report)
        return upload.SerializeToString()

    async def deliver(self, upload: bytes, reports: int) -> None:
        await self._stream.write(upload)
        while isinstance(notice := await self._stream.read(), Notice):
            if notice.HasField("receipt"):
                stored = sum(span.last - span.first + 1 for span in notice.receipt.stored)
                if stored == reports and not notice.receipt.fault:
                    self.count_spread = notice.receipt.count_spread
                    return
                break
        raise RuntimeError(f"the collector did not take the reports of {name_of(self.number)}: {notice}")


def enrol_agents(store: Store, authority: Authority, count: int) -> list[Agent]:
    agents, now = [], time.time()
    root = authority.certificate.public_bytes(Encoding.PEM)
    with store.database.transaction():
        for number in range(count):
            key = new_key()
            holder = Holder("agent", name_of(number), secrets.token_hex(8), key.public_key(), now + 365 * DAY)
            store.agents.enrol(holder.name, holder.id, holder.expires, now)
            certificate = authority.certify(holder).public_bytes(Encoding.PEM)
            agents.append(Agent(number, grpc.ssl_channel_credentials(root, key_pem(key), certificate)))
    return agents

"""One stream to one collector, from greeting to failure."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue

import grpc

from floodline_agent.uplink.channel import explain, open_channel
from floodline_agent.uplink.identity import Identity
from floodline_common.boot import steady_time
from floodline_common.errors import FloodlineError
from floodline_proto.v1.uplink_pb2 import Notice, Upload
from floodline_proto.v1.uplink_pb2_grpc import UplinkStub


class Stream:
    """Neither sending nor receiving blocks, so that its owner can give up on a link that has stalled."""

    def __init__(self, address: str, identity: Identity, wake: Callable[[], None]) -> None:
        self.identity, self._wake = identity, wake
        self._uploads: SimpleQueue[Upload | None] = SimpleQueue()
        self._notices: SimpleQueue[tuple[Notice, float] | str] = SimpleQueue()
        self._channel = open_channel(address, identity)
        call = UplinkStub(self._channel).Stream(iter(self._uploads.get, None))
        self._reader = threading.Thread(target=self._read, args=(call,), name="uplink-reader", daemon=True)
        self._reader.start()

    def send(self, upload: Upload) -> None:
        self._uploads.put(upload)

    def received(self) -> Iterator[tuple[Notice, float]]:
        """The notices so far, each with the steady time at which it came. Raises if the stream has ended."""
        while not self._notices.empty():
            item = self._notices.get()
            if isinstance(item, str):
                raise FloodlineError(item)
            yield item

    def close(self) -> None:
        self._uploads.put(None)
        self._channel.close()
        self._reader.join()

    def _read(self, call: Iterator[Notice]) -> None:
        cause = "it ended the stream"
        try:
            for notice in call:
                self._notices.put((notice, steady_time()))
                self._wake()
        except grpc.RpcError as error:
            cause = explain(error, self.identity)
        self._notices.put(cause)
        self._wake()

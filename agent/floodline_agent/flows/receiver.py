"""Empties the UDP sockets in a thread of its own: a kernel buffer of the usual size holds only 90 datagrams."""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache

from floodline_agent.flows.batch_reader import BatchReader, sender_address
from floodline_agent.flows.records import Datagram
from floodline_agent.flows.settings import FlowSettings, split_endpoint
from floodline_common.errors import FloodlineError

MOST_WAITING_BYTES = 16 << 20
_DATAGRAM_OVERHEAD = 200
# Waking for each datagram would cost more than decoding it.
_SMALL_BATCH, _GATHERING_TIME = 16, 0.0005


def _bind(endpoint: str) -> socket.socket:
    host, port = split_endpoint(endpoint)
    ipv6 = ":" in host or (not host and socket.has_dualstack_ipv6())
    with ExitStack() as on_failure:
        try:
            channel = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, socket.SOCK_DGRAM)
            on_failure.enter_context(channel)
            if ipv6:
                channel.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, MOST_WAITING_BYTES)
            channel.bind((host, port))
        except OSError as error:
            raise FloodlineError(f"flows.listen: cannot listen on {endpoint}: {error.strerror}") from None
        on_failure.pop_all()
    return channel


class Receiver:
    def __init__(self, settings: FlowSettings, clock: Callable[[], float]) -> None:
        self._allowed, self._clock = settings.exporters, clock
        self._sender_of = lru_cache(4096)(self._check_sender)
        self._reader = BatchReader()
        self._waiting: deque[Datagram] = deque()
        # Each count has one writer, so the two threads need no lock.
        self._bytes_in = self._bytes_out = 0
        self.refused = self.overflowed = 0
        self.last_refused = ""
        with ExitStack() as stack:
            channels = [stack.enter_context(_bind(endpoint)) for endpoint in settings.listen]
            self._stop_signal, self._stopper = map(stack.enter_context, socket.socketpair())
            self._selector = stack.enter_context(selectors.DefaultSelector())
            for channel in (*channels, self._stop_signal):
                self._selector.register(channel, selectors.EVENT_READ, channel)
            self._open = stack.pop_all()
        self.ports: list[int] = [channel.getsockname()[1] for channel in channels]
        self._thread = threading.Thread(target=self._receive, name="flow receiver", daemon=True)
        self._thread.start()

    @property
    def oldest_waiting(self) -> float | None:
        return self._waiting[0][0] if self._waiting else None

    def take(self, most_bytes: int) -> list[Datagram]:
        batch, limit = [], self._bytes_out + most_bytes
        while self._waiting and self._bytes_out < limit:
            batch.append(self._waiting.popleft())
            self._bytes_out += len(batch[-1][2]) + _DATAGRAM_OVERHEAD
        return batch

    def close(self) -> None:
        self._stopper.close()
        self._thread.join()
        self._open.close()

    def _check_sender(self, name: bytes) -> tuple[str, bool]:
        address = sender_address(name)
        return str(address), any(address in network for network in self._allowed)

    def _receive(self) -> None:
        while True:
            ready = [key.data for key, _ in self._selector.select()]
            if self._stop_signal in ready:
                return
            batches = [self._reader.read(channel) for channel in ready]
            for batch in batches:
                self._admit(batch, self._clock())
            if sum(map(len, batches)) < _SMALL_BATCH:
                time.sleep(_GATHERING_TIME)

    def _admit(self, batch: list[tuple[bytes, bytes]], now: float) -> None:
        for name, payload in batch:
            sender, allowed = self._sender_of(name)
            if not allowed:
                self.refused += 1
                self.last_refused = sender
            elif self._bytes_in - self._bytes_out > MOST_WAITING_BYTES:
                self.overflowed += 1
            else:
                self._bytes_in += len(payload) + _DATAGRAM_OVERHEAD
                self._waiting.append((now, sender, payload))

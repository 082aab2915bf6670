"""Empties the UDP sockets in a thread of its own: a kernel buffer of the usual size holds only 90 datagrams."""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from itertools import compress, repeat

from floodline_agent.flows.decode.records import Datagram
from floodline_agent.flows.settings import FlowSettings, split_endpoint
from floodline_agent.flows.sources.recvmmsg import SLOTS, BatchReader, sender_address
from floodline_common.errors import FloodlineError

MOST_WAITING_BYTES = 32 << 20
_SOCKET_BUFFER = 16 << 20
_DATAGRAM_OVERHEAD = 200
# Waking for each datagram would cost more than decoding it. So the thread sleeps, but for less time than a burst
# would take to fill the socket's buffer, in the kernel's bytes a second.
_LONGEST_SLEEP, _FASTEST_BURST = 0.01, 800e6


def _bind(endpoint: str) -> socket.socket:
    host, port = split_endpoint(endpoint)
    ipv6 = ":" in host or (not host and socket.has_dualstack_ipv6())
    with ExitStack() as on_failure:
        try:
            channel = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, socket.SOCK_DGRAM)
            on_failure.enter_context(channel)
            if ipv6:
                channel.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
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
        # Batches, each with its size.
        self._waiting: deque[tuple[int, list[Datagram]]] = deque()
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
        buffers = [channel.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) for channel in channels]
        self._sleep = min(min(buffers, default=0) / _FASTEST_BURST, _LONGEST_SLEEP)
        self._thread = threading.Thread(target=self._receive, name="flow receiver", daemon=True)
        self._thread.start()

    @property
    def oldest_waiting(self) -> float | None:
        return self._waiting[0][1][0][0] if self._waiting else None

    def take(self, enough_bytes: int) -> list[Datagram]:
        taken, limit = [], self._bytes_out + enough_bytes
        while self._waiting and self._bytes_out < limit:
            size, batch = self._waiting.popleft()
            taken += batch
            self._bytes_out += size
        return taken

    def close(self) -> None:
        self._stopper.close()
        self._thread.join()
        self._open.close()

    def _check_sender(self, name: bytes) -> str:
        """Empty for one that may not send."""
        address = sender_address(name)
        return str(address) if any(address in network for network in self._allowed) else ""

    def _receive(self) -> None:
        while True:
            ready = [key.data for key, _ in self._selector.select()]
            if self._stop_signal in ready:
                return
            batches = [self._reader.read(channel) for channel in ready]
            for names, payloads in batches:
                self._admit(names, payloads, self._clock())
            if all(len(names) < SLOTS for names, _ in batches):
                time.sleep(self._sleep)

    def _admit(self, names: list[bytes], payloads: list[bytes], now: float) -> None:
        senders = list(map(self._sender_of, names))
        if refused := senders.count(""):
            self.refused += refused
            self.last_refused = str(sender_address(names[senders.index("")]))
            senders, payloads = list(compress(senders, senders)), list(compress(payloads, senders))
        if self._bytes_in - self._bytes_out > MOST_WAITING_BYTES:
            self.overflowed += len(payloads)
        elif payloads:
            size = sum(map(len, payloads)) + len(payloads) * _DATAGRAM_OVERHEAD
            self._bytes_in += size
            self._waiting.append((size, list(zip(repeat(now), senders, payloads))))

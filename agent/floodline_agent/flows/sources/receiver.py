"""Empties the UDP sockets in a thread of its own: a kernel buffer of the usual size holds only 90 datagrams."""

import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from floodline_agent.flows.decode.payloads import Payloads, alike
from floodline_agent.flows.settings import FlowSettings, split_endpoint
from floodline_agent.flows.sources.recvmmsg import (
    CELL,
    SLOTS,
    BatchReader,
    Cells,
    Numbers,
    cells_for,
    packed,
    sender_address,
)
from floodline_agent.packets.decode.frames import PADDING
from floodline_common.errors import FloodlineError

MOST_WAITING_BYTES = 32 << 20
# The kernel gives at most net.core.rmem_max, which the Debian package raises. Forcing it would take CAP_NET_ADMIN.
_SOCKET_BUFFER = 16 << 20
_DATAGRAM_OVERHEAD = 100
# A burst in the kernel's bytes a second: at its start, and once it is too long to be faster than a gigabit port.
_SHORT_BURST, _AT_FIRST, _AT_LENGTH = 4 << 20, 800e6, 200e6
_LONGEST_SLEEP = 0.04


def _time_to_fill(buffer: int) -> float:
    return min(buffer, _SHORT_BURST) / _AT_FIRST + max(buffer - _SHORT_BURST, 0) / _AT_LENGTH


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


class _Read(NamedTuple):
    """The datagrams that the reader gave up together."""

    senders: list[str]
    times: NDArray[np.float64]
    cells: Cells
    sizes: Numbers

    @property
    def size(self) -> int:
        return self.cells.nbytes + len(self.sizes) * _DATAGRAM_OVERHEAD


def _payloads(parts: list[Cells], sizes: Numbers, times: NDArray[np.float64]) -> Payloads:
    room = cells_for(sizes) * CELL.itemsize
    starts = room.cumsum() - room
    return Payloads(b"".join([*(part.data for part in parts), bytes(PADDING)]), starts, starts + sizes, times)


def _by_sender(reads: list[_Read]) -> dict[str, Payloads]:
    """Each gets a buffer of its own, since sampled headers keep theirs for as long as they wait."""
    senders, parts = list(chain.from_iterable(read.senders for read in reads)), [read.cells for read in reads]
    sizes = np.concatenate([read.sizes for read in reads])
    times = np.concatenate([read.times for read in reads])
    if len(numbers := {sender: number for number, sender in enumerate(dict.fromkeys(senders))}) == 1:
        return {senders[0]: _payloads(parts, sizes, times)}
    cells, firsts = np.concatenate(parts), cells_for(sizes).cumsum() - cells_for(sizes)
    return {
        senders[own[0]]: _payloads([packed(cells, firsts[own], sizes[own])], sizes[own], times[own])
        for own in alike(np.fromiter(map(numbers.__getitem__, senders), np.intp, len(senders)))
    }


class Receiver:
    def __init__(self, settings: FlowSettings, clock: Callable[[], float]) -> None:
        self._allowed, self._clock = settings.exporters, clock
        self._sender_of = lru_cache(4096)(self._check_sender)
        self._reader = BatchReader()
        self._waiting: deque[_Read] = deque()
        self._waiting_bytes = 0
        # Guards the reader, what is waiting, and the counts.
        self._lock = threading.Lock()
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
        # Waking costs as much as decoding fifty datagrams, so the thread sleeps for as long as it safely can.
        self._sleep = min(_time_to_fill(min(buffers, default=0)), _LONGEST_SLEEP)
        self._thread = threading.Thread(target=self._receive, name="flow receiver", daemon=True)
        self._thread.start()

    @property
    def oldest_waiting(self) -> float | None:
        with self._lock:
            if self._waiting:
                return float(self._waiting[0].times[0])
            return self._reader.calls[0][0] if self._reader.held else None

    def take(self, enough_bytes: int) -> dict[str, Payloads]:
        """The oldest datagrams, by sender."""
        reads = []
        with self._lock:
            self._admit()
            rest = self._waiting_bytes - enough_bytes
            while self._waiting and self._waiting_bytes > rest:
                reads.append(self._waiting.popleft())
                self._waiting_bytes -= reads[-1].size
        return _by_sender(reads) if reads else {}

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
            has_more = [self._read(channel) for channel in ready]
            if not any(has_more):
                time.sleep(self._sleep)

    def _read(self, channel: socket.socket) -> bool:
        """Whether it may have more. After a sleep the caches are cold, so all else waits until the reader is full."""
        with self._lock:
            self._reader.read(channel, self._clock())
            if is_full := self._reader.held == SLOTS:
                self._admit()
        return is_full

    def _admit(self) -> None:
        names = self._reader.names()
        senders, wanted = list(map(self._sender_of, names)), None
        if refused := senders.count(""):
            self.refused += refused
            self.last_refused = str(sender_address(names[senders.index("")]))
            senders, wanted = list(filter(None, senders)), np.flatnonzero(list(map(bool, senders)))
        if self._waiting_bytes > MOST_WAITING_BYTES:
            self.overflowed += len(senders)
        elif senders:
            self._waiting.append(
                _Read(senders, *self._reader.payloads(slice(len(names)) if wanted is None else wanted))
            )
            self._waiting_bytes += self._waiting[-1].size
        self._reader.clear()

"""Listens for syslog on UDP and TCP, from allowed senders. A line's time is when it arrives: routers' clocks drift."""

import re
import selectors
import socket
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self

from floodline_agent.logs.parse.blocks import OrdinaryShapes
from floodline_agent.logs.parse.formats import MAX_LINE, parse_line
from floodline_agent.logs.settings import LogSettings, SyslogSettings
from floodline_agent.logs.sources import Entry, Source

MAX_SENDERS = 1024
MAX_CONNECTIONS = 128

_OCTET_COUNT = re.compile(rb"\n?([1-9]\d{0,8}) (?=<)")
_END = re.compile(rb"[\n\0]")


class Framer:
    """Cuts a TCP stream into messages, which are either counted or end in a newline (RFC 6587)."""

    def __init__(self) -> None:
        self._buffer = b""
        # What remains of a message that was too long: a number of bytes, or everything up to a newline.
        self._bytes_to_skip = 0
        self._skips_line = False

    def feed(self, data: bytes) -> list[bytes]:
        skipped = min(self._bytes_to_skip, len(data))
        self._bytes_to_skip -= skipped
        buffer, start, messages = self._buffer + data[skipped:], 0, []
        while start < len(buffer):
            if not self._skips_line and (count := _OCTET_COUNT.match(buffer, start)):
                end = count.end() + int(count[1])
                if len(buffer) < min(end, count.end() + MAX_LINE):
                    break
                messages.append(buffer[count.end() : end][:MAX_LINE])
                self._bytes_to_skip, start = max(0, end - len(buffer)), end
                continue
            newline = _END.search(buffer, start)
            if not newline and len(buffer) - start < MAX_LINE:
                break
            if not self._skips_line:
                messages.append(buffer[start : newline.start() if newline else None][:MAX_LINE])
            self._skips_line, start = not newline, newline.end() if newline else len(buffer)
        self._buffer = buffer[start:]
        return messages


@dataclass
class _Connection:
    sender: str
    framer: Framer
    last_heard: float


class SyslogSource(Source):
    kind = "syslog"
    vouches = False

    def __init__(self, settings: SyslogSettings) -> None:
        super().__init__(f"port {settings.port}")
        self._settings = settings
        self._selector: selectors.BaseSelector | None = None
        self._connections: dict[socket.socket, _Connection] = {}
        self._senders: dict[str, str] = {}
        self._waiting: deque[tuple[str, bytes]] = deque()

    @classmethod
    def configured(cls, settings: LogSettings, ordinary: OrdinaryShapes) -> list[Self]:
        return [cls(settings.syslog)] if settings.syslog else []

    def read(self, now: float) -> Iterator[Entry]:
        selector = self._selector or self._listen()
        # Refused datagrams give no entry at which the caller could stop, so the rounds are bounded here.
        for _ in range(200):
            while self._waiting:
                sender, message = self._waiting.popleft()
                if message.strip():
                    yield Entry(parse_line(message.decode(errors="replace").partition("\n")[0]), now, sender)
            if not (ready := selector.select(0)):
                return
            for key, _events in ready:
                key.data(key.fileobj, now)

    def _listen(self) -> selectors.BaseSelector:
        address, port = self._settings.address, self._settings.port
        is_dual = address is None and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or (address and address.version == 6) else socket.AF_INET
        self._selector = selectors.DefaultSelector()
        for kind, handler in ((socket.SOCK_DGRAM, self._receive_datagrams), (socket.SOCK_STREAM, self._accept)):
            listener = socket.socket(family, kind | socket.SOCK_NONBLOCK)
            self._selector.register(listener, selectors.EVENT_READ, handler)
            if is_dual:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            if kind == socket.SOCK_DGRAM:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
            else:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((str(address or ""), port))
            if kind == socket.SOCK_STREAM:
                listener.listen()
        self.problem = ""
        return self._selector

    def _allowed(self, peer: str) -> str | None:
        """The sender's plain address, if it may send."""
        if peer not in self._senders:
            address = ip_address(peer.removeprefix("::ffff:").partition("%")[0])
            if not any(address in network for network in self._settings.senders):
                self.skipped["sender not allowed"] += 1
            elif len(self._senders) >= MAX_SENDERS:
                self.skipped["too many senders"] += 1
            else:
                self._senders[peer] = str(address)
        return self._senders.get(peer)

    def _receive_datagrams(self, listener: socket.socket, now: float) -> None:
        for _ in range(32):
            try:
                message, peer = listener.recvfrom(MAX_LINE)
            except BlockingIOError:
                return
            if sender := self._allowed(peer[0]):
                self._waiting.append((sender, message))

    def _accept(self, listener: socket.socket, now: float) -> None:
        assert self._selector
        try:
            connection, peer = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if not (sender := self._allowed(peer[0])):
            connection.close()
            return
        if len(self._connections) >= MAX_CONNECTIONS:
            self._hang_up(min(self._connections, key=lambda known: self._connections[known].last_heard))
        connection.setblocking(False)
        self._connections[connection] = _Connection(sender, Framer(), now)
        self._selector.register(connection, selectors.EVENT_READ, self._receive_stream)

    def _receive_stream(self, connection: socket.socket, now: float) -> None:
        if not (state := self._connections.get(connection)):
            return
        try:
            data = connection.recv(MAX_LINE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        state.last_heard = now
        self._waiting.extend((state.sender, message) for message in state.framer.feed(data or b"\n"))
        if not data:
            self._hang_up(connection)

    def _hang_up(self, connection: socket.socket) -> None:
        assert self._selector
        self._selector.unregister(connection)
        del self._connections[connection]
        connection.close()

    def close(self) -> None:
        if self._selector:
            for key in list(self._selector.get_map().values()):
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()
            self._selector.close()
        self._selector, self._connections = None, {}

"""One exchange with a server, bounded in time and size. No redirect is followed, and no proxy is used."""

import asyncio
import errno
import re
import secrets
import socket
import ssl
import struct
import time
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from typing import NamedTuple

from floodline_agent.probes.settings import Endpoint, ProbeSettings
from floodline_common import VERSION
from floodline_proto.service import REFUSED, SERVER_ERRORS, TURNS_AWAY, UNANSWERED

MAX_BYTES = 64 * 1024
UNTRUSTED, UNREACHABLE = "has a certificate that is not valid", "cannot be reached"
NO_TLS, NO_HTTP = "fails the TLS handshake", "does not speak HTTP"

_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([1-5]\d\d)\b")
# Any other status shows a server that works, be it one that says no.
_FAILING_STATUSES = {429: TURNS_AWAY} | dict.fromkeys((408, *range(500, 600)), SERVER_ERRORS)
_NO_ERROR, _NO_SUCH_NAME = 0, 3
_OWN_FAULTS = {
    *(errno.ENETUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.EPERM, errno.EACCES),
    *(errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM),
}


class Untried(Exception):
    """The prober could not ask, which says nothing of the service."""


class Answer(NamedTuple):
    # Why it failed; empty if it was served.
    cause: str = ""
    latency: float = 0
    # The server took the connection or replied.
    reached: bool = True

    @property
    def is_silence(self) -> bool:
        """Anything else, a refusal too, shows that the way there works."""
        return not self.reached and self.cause in (UNANSWERED, UNREACHABLE)


async def ask(probe: ProbeSettings, address: str) -> Answer:
    endpoint, began, connected = probe.endpoint, time.monotonic(), False
    kind = socket.SOCK_DGRAM if endpoint.scheme == "dns" else socket.SOCK_STREAM
    try:
        with socket.socket(_family(address), kind) as channel:
            channel.setblocking(False)
            async with asyncio.timeout(probe.patience) as deadline:
                await asyncio.get_running_loop().sock_connect(channel, (address, endpoint.port))
                if endpoint.scheme == "dns":
                    return await _look_up(channel, endpoint.asks_for, began)
                connected = True
                if endpoint.scheme == "tcp":
                    return _served(began)
                return await _get(channel, probe, began, deadline)
    except ssl.SSLCertVerificationError:
        return Answer(UNTRUSTED)
    except ssl.SSLError:
        return Answer(NO_TLS)
    except TimeoutError:
        return Answer(UNANSWERED, reached=connected)
    except ConnectionRefusedError:
        return Answer("refuses queries" if endpoint.scheme == "dns" else REFUSED, reached=False)
    except OSError as error:
        if error.errno in _OWN_FAULTS:
            raise Untried(f"cannot send to {address}: {errno.errorcode[error.errno]}") from None
        return Answer("drops connections" if connected else UNREACHABLE, reached=connected)


def is_own(address: str) -> bool:
    """Whether packets to it stay in this machine. Connecting a UDP socket only looks up the route."""
    with suppress(OSError), socket.socket(_family(address), socket.SOCK_DGRAM) as channel:
        channel.connect((address, 9))
        return bool(ip_address(address).is_loopback or channel.getsockname()[0] == channel.getpeername()[0])
    return False


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _served(began: float) -> Answer:
    return Answer(latency=time.monotonic() - began)


async def _get(channel: socket.socket, probe: ProbeSettings, began: float, deadline: asyncio.Timeout) -> Answer:
    endpoint = probe.endpoint
    tls, name = (tls_context(probe.verify), endpoint.host) if endpoint.scheme == "https" else (None, None)
    reader, writer = await asyncio.open_connection(sock=channel, ssl=tls, server_hostname=name, limit=MAX_BYTES)
    try:
        writer.write(_request(endpoint))
        try:
            status = _STATUS_LINE.match(await reader.readexactly(len("HTTP/1.1 200 ")))
        except asyncio.IncompleteReadError:
            return Answer("drops connections")
        if not status:
            return Answer(NO_HTTP)
        answer = Answer(cause) if (cause := _FAILING_STATUSES.get(int(status[1]))) else _served(began)
        deadline.reschedule(None)
        # Hanging up on an ordinary page would show in the server's logs as a client that gave up.
        with suppress(OSError, asyncio.IncompleteReadError):
            await asyncio.wait_for(reader.readexactly(MAX_BYTES), 0.5)
        return answer
    finally:
        writer.transport.abort()


def _request(endpoint: Endpoint) -> bytes:
    host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
    port = "" if (endpoint.scheme, endpoint.port) in (("http", 80), ("https", 443)) else f":{endpoint.port}"
    headers = f"Host: {host}{port}\r\nUser-Agent: floodline-probe/{VERSION}\r\nAccept: */*\r\nConnection: close\r\n"
    return f"GET {endpoint.asks_for} HTTP/1.1\r\n{headers}\r\n".encode()


@cache
def tls_context(verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _look_up(channel: socket.socket, name: str, began: float) -> Answer:
    loop, number = asyncio.get_running_loop(), secrets.token_bytes(2)
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    # Recursion is desired, and the one question is of type A and class IN.
    query = number + struct.pack("!5H", 0x0100, 1, 0, 0, 0) + labels + struct.pack("!B2H", 0, 1, 1)
    await loop.sock_sendall(channel, query)
    while True:
        reply = await loop.sock_recv(channel, 512)
        if len(reply) >= 12 and reply.startswith(number) and reply[2] & 0x80:
            return _served(began) if reply[3] & 0x0F in (_NO_ERROR, _NO_SUCH_NAME) else Answer(SERVER_ERRORS)
        # A stream of other datagrams must not keep the timeout from its turn.
        await asyncio.sleep(0.001)

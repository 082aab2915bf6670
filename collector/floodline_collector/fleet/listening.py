"""The port that agents connect to."""

import errno
import resource
import socket
from contextlib import suppress

import grpc
from cryptography.hazmat.primitives.serialization import Encoding

from floodline_collector.fleet.authority import Authority
from floodline_collector.fleet.settings import FleetSettings
from floodline_common.errors import FloodlineError
from floodline_proto.addresses import split_address
from floodline_proto.link import MAX_UPLOAD_BYTES

_EVERYWHERE = ("::", "0.0.0.0")
_OPTIONS = (
    # gRPC would let a second collector share the port in silence.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_UPLOAD_BYTES),
    ("grpc.max_concurrent_streams", 4),
    ("grpc.server_handshake_timeout_ms", 20_000),
    ("grpc.max_connection_idle_ms", 60_000),
    # Without it the window stays small, which bounds what a throttled agent can have waiting in memory.
    ("grpc.http2.bdp_probe", 0),
    # A fleet that reconnects at once must queue, not be turned away.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 50_000),
)


def bind(listen: str, authority: Authority) -> tuple[grpc.aio.Server, int]:
    """A server that takes only callers with one of the authority's certificates, and its port."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = grpc.aio.server(options=_OPTIONS)
    tls = grpc.ssl_server_credentials(
        [authority.collector_credentials()], authority.certificate.public_bytes(Encoding.PEM), require_client_auth=True
    )
    # gRPC gives no cause, and is content if it gets only one of a name's addresses.
    cause = _obstacle(listen)
    if not cause:
        with suppress(RuntimeError):
            return server, server.add_secure_port(listen, tls)
    raise FloodlineError(f"cannot listen for agents on {listen} (fleet.listen): {cause or 'the port is not free'}")


def advertised(settings: FleetSettings, port: int) -> tuple[str, ...]:
    """Where agents can reach a collector that listens on this port."""
    if settings.advertise:
        return settings.advertise
    host, _ = split_address(settings.listen)
    host = _main_address() if host in _EVERYWHERE else host
    return (f"[{host}]:{port}" if ":" in host else f"{host}:{port}",)


def _obstacle(listen: str) -> str | None:
    host, port = split_address(listen)
    try:
        family = socket.AF_INET6 if ":" in host and host not in _EVERYWHERE else socket.AF_INET
        socket.create_server(("" if host in _EVERYWHERE else host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return "the port is in use; is another collector running?"
        return str(error.strerror).partition(" (")[0]
    return None


def _main_address() -> str:
    """The address on the default route. Connecting a UDP socket looks up the route and sends nothing."""
    for family, far_away in ((socket.AF_INET, "192.0.2.1"), (socket.AF_INET6, "2001:db8::1")):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as lookup:
            lookup.connect((far_away, 9))
            return str(lookup.getsockname()[0])
    return "127.0.0.1"

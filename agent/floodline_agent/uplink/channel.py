"""A mutual-TLS channel to a collector, and plain words for why one failed."""

import time

import grpc

from floodline_agent.uplink.identity import HOW_TO_ENROL, Credentials, Identity
from floodline_common.text import printable
from floodline_common.times import format_time
from floodline_proto.link import COLLECTOR_NAME

CHANNEL_OPTIONS = (
    ("grpc.ssl_target_name_override", COLLECTOR_NAME),
    ("grpc.enable_http_proxy", 0),
    # The agent decides when to try again; a shared pool would add gRPC's own back-off of up to two minutes.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    # Probing for bandwidth would double what a quiet agent sends.
    ("grpc.http2.bdp_probe", 0),
)

_OTHER_AUTHORITY = (
    "its certificate is from another certificate authority than the one that this agent trusts."
    f" If the collector was set up anew, {HOW_TO_ENROL}"
)
_UNREACHABLE = {
    "connection refused": "nothing listens there: is `floodline serve` running?",
    "network is unreachable": "there is no route to it",
    "no route to host": "there is no route to it",
    "resolving": "its name does not resolve",
    "lookup": "its name does not resolve",
    "wrong_version_number": "what listens there is not a collector: is that the web page's port?",
    "certificate_verify_failed": _OTHER_AUTHORITY,
    "certificate signature failure": _OTHER_AUTHORITY,
    "failed to create security handshaker": f"this agent's key or certificate is damaged: {HOW_TO_ENROL}",
}
_NO_ANSWER = "it does not answer: check the route and firewalls to that port"


def open_channel(address: str, credentials: Credentials) -> grpc.Channel:
    tls = grpc.ssl_channel_credentials(
        credentials.authority.encode(), credentials.key.encode(), credentials.certificate.encode()
    )
    return grpc.secure_channel(f"dns:///{address}", tls, CHANNEL_OPTIONS)


def explain(error: grpc.RpcError, credentials: Credentials) -> str:
    details = printable(error.details() or "")[:400]
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return _NO_ANSWER
    if error.code() == grpc.StatusCode.PERMISSION_DENIED:
        return f"{details}: {HOW_TO_ENROL}"
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        return details
    if cause := next((cause for sign, cause in _UNREACHABLE.items() if sign in details.lower()), None):
        return cause
    if "failed to connect" not in details:
        return f"the connection was lost ({details})"
    if "timeout" in details.lower() or "timed out" in details:
        return _NO_ANSWER
    # TLS 1.3 checks the client last, and gRPC servers hang up without an alert that says why.
    if not isinstance(credentials, Identity):
        return "it hung up during TLS: it is stopping, or the token expired more than a day ago"
    if credentials.expires < time.time():
        return f"this agent's certificate expired at {format_time(credentials.expires)}: {HOW_TO_ENROL}"
    return "it hung up during TLS: it is stopping, or this agent's certificate is from another certificate authority"

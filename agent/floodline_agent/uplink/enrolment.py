"""Trading a token for a certificate."""

import random
import socket
import ssl
from collections.abc import Sequence
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from floodline_agent.uplink.channel import explain, open_channel
from floodline_agent.uplink.identity import Credentials, Identity
from floodline_common.durable import write_secret
from floodline_common.errors import FloodlineError
from floodline_proto.link import decode_token
from floodline_proto.v1.uplink_pb2 import EnrollRequest
from floodline_proto.v1.uplink_pb2_grpc import UplinkStub

_TIMEOUT = 15


def enrol(token_text: str, state_dir: Path, *, collectors: Sequence[str] = (), host: str | None = None) -> Identity:
    """Make a key, have a collector certify it, and save both. `collectors` stands in for the token's addresses."""
    token = decode_token(token_text)
    _require_writable(state_dir)
    invitation = Credentials(
        authority=ssl.DER_cert_to_PEM_cert(token.authority),
        certificate=ssl.DER_cert_to_PEM_cert(token.certificate),
        key=_pem(ec.derive_private_key(int.from_bytes(token.key), ec.SECP256R1())),
    )
    key = ec.generate_private_key(ec.SECP256R1())
    signing_request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).sign(key, hashes.SHA256())
    request = EnrollRequest(
        signing_request=signing_request.public_bytes(serialization.Encoding.PEM).decode(),
        host=host or socket.gethostname().partition(".")[0],
    )
    # Each agent gets its own order, which spreads a fleet over its collectors.
    addresses = list(collectors) or random.sample(list(token.collectors), len(token.collectors))
    failures = []
    for address in addresses:
        try:
            with open_channel(address, invitation) as channel:
                certificate = UplinkStub(channel).Enroll(request, timeout=_TIMEOUT)
        except grpc.RpcError as error:
            failures.append(f"collector {address}: {explain(error, invitation)}")
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                raise FloodlineError(failures[-1]) from None
        else:
            identity = Identity(
                invitation.authority, certificate.pem, _pem(key), certificate.name, certificate.expires, addresses
            )
            identity.save(state_dir)
            return identity
    raise FloodlineError("; ".join(failures))


def _require_writable(state_dir: Path) -> None:
    """Find out before the token is spent."""
    trial = state_dir / "enrolling"
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_secret(trial, bytes(4096), replace=True)
        trial.unlink()
    except OSError as error:
        advice = ": run this with sudo" if isinstance(error, PermissionError) else ""
        raise FloodlineError(f"{state_dir}: {error.strerror}{advice}") from None


def _pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()

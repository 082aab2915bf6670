"""Inviting agents, and certifying those that take up an invitation."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from floodline_collector.fleet.authority import Authority, Holder, new_key
from floodline_collector.store import Store
from floodline_collector.store.agents import COLLECTOR_TIMEOUT, ENROLMENT_LOCK, Collector, Invitation
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, HOUR, format_time
from floodline_proto.link import encode_token
from floodline_proto.v1.uplink_pb2 import Certificate, EnrollRequest, Token

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class Refusal(FloodlineError):
    """The caller's certificate is genuine, but no longer good."""


def invite(
    store: Store,
    state_dir: Path,
    name: str,
    addresses: Sequence[str],
    now: float,
    *,
    valid_for: float = HOUR,
    uses: int = 1,
) -> str:
    """A token. It holds a client certificate that is good for enrolling alone, so even that call is mutual TLS."""
    if not _NAME.fullmatch(name):
        raise FloodlineError(f"{name!r} is not an agent's name: use up to 64 letters, digits, dots and hyphens")
    authority = Authority.open(state_dir)
    require_shared_authority(store, authority, now)
    invitation = Invitation(secrets.token_hex(8), name, now + valid_for, uses)
    key = new_key()
    # It outlasts the invitation, so that a late caller is told what is wrong; a failed handshake could not say.
    certificate = authority.certify(Holder("invitation", name, invitation.id, key.public_key(), now + valid_for + DAY))
    store.agents.invite(invitation)
    return encode_token(
        Token(
            collectors=addresses,
            authority=authority.certificate.public_bytes(Encoding.DER),
            certificate=certificate.public_bytes(Encoding.DER),
            key=key.private_numbers().private_value.to_bytes(32),
        )
    )


def running_collectors(store: Store, now: float) -> list[Collector]:
    return [collector for collector in store.agents.collectors() if collector.last_heard > now - COLLECTOR_TIMEOUT]


def require_shared_authority(store: Store, authority: Authority, now: float) -> None:
    for collector in running_collectors(store, now):
        if collector.authority != authority.fingerprint:
            raise FloodlineError(
                f"{authority.path} is not the certificate authority of the collector that runs on this store at"
                f" {collector.addresses[0]}: use that collector's state_dir, or copy its {authority.path.name} here"
            )


def accept(
    store: Store, authority: Authority, invited: Holder, request: EnrollRequest, now: float, lifetime: float
) -> Certificate:
    key = _requested_key(request)
    with store.database.transaction(lock=ENROLMENT_LOCK):
        invitation = store.agents.use_invitation(invited.id) if invited.role == "invitation" else None
        if invitation is None:
            raise Refusal("the token is unknown here, or was withdrawn")
        if invitation.used > invitation.uses:
            raise Refusal("the token has already been used")
        if invitation.expires < now:
            raise Refusal(f"the token expired at {format_time(invitation.expires)}")
        name = invitation.name if invitation.uses == 1 else _free_name(store, invitation.name, request.host)
        holder = Holder("agent", name, secrets.token_hex(8), key, now + lifetime)
        store.agents.enrol(name, holder.id, holder.expires, now)
    return _certificate(authority, holder)


def renew(store: Store, authority: Authority, holder: Holder, expires: float) -> Certificate:
    store.agents.renew(holder.name, expires)
    return _certificate(authority, replace(holder, expires=expires))


def admit(store: Store, holder: Holder) -> None:
    """Raises unless the certificate is that of an agent in good standing."""
    agent = store.agents.get(holder.name) if holder.role == "agent" else None
    if agent is None:
        raise Refusal(f"no agent named {holder.name} is enrolled here")
    if agent.enrolment != holder.id:
        raise Refusal(f"this certificate was revoked when {holder.name} was enrolled again")
    if agent.revoked:
        raise Refusal(f"the certificate of {holder.name} was revoked")


def _certificate(authority: Authority, holder: Holder) -> Certificate:
    pem = authority.certify(holder).public_bytes(Encoding.PEM).decode()
    return Certificate(name=holder.name, pem=pem, expires=int(holder.expires))


def _requested_key(request: EnrollRequest) -> ec.EllipticCurvePublicKey:
    try:
        signing_request = x509.load_pem_x509_csr(request.signing_request.encode())
        key = signing_request.public_key() if signing_request.is_signature_valid else None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise Refusal("the signing request is not one for a P-256 key")
    return key


def _free_name(store: Store, prefix: str, host: str) -> str:
    """A token for many hosts never displaces an agent, and never gives a name outside its prefix."""
    stem = f"{prefix}-{re.sub(r'[^A-Za-z0-9.-]+', '-', host[:64])}"[:57].rstrip("-")
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(name for name in names if (agent := store.agents.get(name)) is None or agent.revoked)

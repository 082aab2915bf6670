"""The fleet's own certificate authority."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from floodline_common.durable import write_secret
from floodline_common.errors import FloodlineError
from floodline_proto.link import COLLECTOR_NAME

AUTHORITY_FILE = "authority.pem"

# An agent whose clock is far off must still connect, or its offset could not be measured.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)
# RFC 5280's date for a certificate that does not expire.
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_AUTHORITY_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Floodline")])


@dataclass(frozen=True)
class Holder:
    """Whom a client certificate names."""

    role: Literal["agent", "invitation"]
    name: str
    # The id of the enrolment, or of the invitation.
    id: str
    key: ec.EllipticCurvePublicKey
    expires: float

    @classmethod
    def of(cls, pem: bytes) -> "Holder":
        certificate = x509.load_pem_x509_certificate(pem)
        role, name, serial = (str(attribute.value) for attribute in certificate.subject)
        key = certificate.public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        expires = certificate.not_valid_after_utc.timestamp()
        return cls("agent" if role == "agent" else "invitation", name, serial, key, expires)


class Authority:
    def __init__(self, path: Path) -> None:
        pem = path.read_bytes()
        try:
            key = load_pem_private_key(pem, password=None)
            self.certificate = x509.load_pem_x509_certificate(pem)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != self.certificate.public_key():
            raise FloodlineError(f"{path} does not hold a key and its certificate: restore it from a backup")
        self._key = key
        self.path = path
        self.fingerprint = self.certificate.fingerprint(hashes.SHA256()).hex()

    @classmethod
    def open(cls, state_dir: Path) -> "Authority":
        """The authority in a state folder, made on first use."""
        path = state_dir / AUTHORITY_FILE
        if not path.exists():
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            key = new_key()
            certificate = (
                _draft(_AUTHORITY_NAME, key.public_key(), _NEVER)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .sign(key, hashes.SHA256())
            )
            # Where two start at once, the first file stands.
            with suppress(FileExistsError):
                write_secret(path, key_pem(key) + certificate.public_bytes(Encoding.PEM), replace=False)
        return cls(path)

    def certify(self, holder: Holder) -> x509.Certificate:
        subject = x509.Name(
            [
                x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, holder.role),
                x509.NameAttribute(NameOID.COMMON_NAME, holder.name),
                x509.NameAttribute(NameOID.SERIAL_NUMBER, holder.id),
            ]
        )
        # For clients only, so that no agent can pose as a collector.
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        draft = _draft(subject, holder.key, datetime.fromtimestamp(holder.expires, UTC))
        return draft.add_extension(usage, critical=True).sign(self._key, hashes.SHA256())

    def collector_credentials(self) -> tuple[bytes, bytes]:
        """A new key and its certificate, in PEM. They are never written down."""
        key = new_key()
        certificate = (
            _draft(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, COLLECTOR_NAME)]), key.public_key(), _NEVER)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(COLLECTOR_NAME)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        return key_pem(key), certificate.public_bytes(Encoding.PEM)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _draft(subject: x509.Name, key: ec.EllipticCurvePublicKey, expires: datetime) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .issuer_name(_AUTHORITY_NAME)
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(_ALWAYS)
        .not_valid_after(expires)
    )

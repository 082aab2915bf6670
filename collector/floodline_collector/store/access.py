"""Who may use the page and the API. Only the hashes of their secrets are stored."""

import hashlib
import secrets
from typing import Literal, NamedTuple

from floodline_collector.store.backends.database import Area, Table

TABLES = (Table("access", {"digest": str, "kind": str, "name": str, "made": float, "expires": float}, ("digest",)),)

Kind = Literal["link", "session", "token", "read-only token"]


class Grant(NamedTuple):
    kind: Kind
    name: str
    made: float
    expires: float


class Access(Area):
    def grant(self, kind: Kind, name: str, now: float, lifetime: float) -> str:
        """A new secret, which cannot be read again."""
        secret = f"fl_{secrets.token_urlsafe(24)}"
        self._insert("access", digest=_digest(secret), kind=kind, name=name, made=now, expires=now + lifetime)
        return secret

    def find(self, secret: str, now: float) -> Grant | None:
        rows = self._database.query(
            "SELECT kind, name, made, expires FROM access WHERE digest = ? AND expires > ?", (_digest(secret), now)
        )
        return Grant(*rows[0]) if rows else None

    def withdraw(self, secret: str) -> bool:
        """Returns whether it was still there, which is how a link is spent only once."""
        return self._database.execute("DELETE FROM access WHERE digest = ?", (_digest(secret),)) > 0

    def revoke(self, name: str) -> int:
        return self._database.execute("DELETE FROM access WHERE name = ?", (name,))

    def all(self, now: float) -> list[Grant]:
        rows = self._database.query(
            "SELECT kind, name, made, expires FROM access WHERE expires > ? ORDER BY made", (now,)
        )
        return [Grant(*row) for row in rows]

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM access WHERE expires < ?", (now,))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()

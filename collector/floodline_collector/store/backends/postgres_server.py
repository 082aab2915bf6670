"""Reaching a PostgreSQL server, without its password showing in any message."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from floodline_collector.store.backends.database import Row, StoreUnavailable
from floodline_common.errors import FloodlineError

Connection = psycopg.Connection[Row]

_OLDEST_VERSION = 14
# A server that has vanished is given up within seconds. The URL may say otherwise.
_DEFAULTS = {
    "application_name": "floodline",
    "connect_timeout": "5",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
}
# A collector that freezes in a transaction must not hold up the others for good.
_SESSION = "SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '30s'; SET jit = off"


class Server:
    def __init__(self, url: str) -> None:
        # It warns of errors that it also raises, such as the one that asks for each day's partition.
        logging.getLogger("psycopg").setLevel(logging.ERROR)
        given = _parse(url)
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        with self.plain_errors(), self.connect() as connection:
            if connection.info.server_version < _OLDEST_VERSION * 10_000:
                raise FloodlineError(f"{self.name}: Floodline needs PostgreSQL {_OLDEST_VERSION} or newer")
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise FloodlineError(f"{self.name}: the database's encoding must be UTF8")
            [(self._schema,)] = connection.execute("SELECT current_schema()").fetchall()

    def connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        connection.adapters.register_loader("numeric", _NumberLoader)
        connection.execute(_SESSION)
        return connection

    def lock_key(self, name: str) -> int:
        """Advisory locks span a database, whose schemas may each hold a store."""
        return int.from_bytes(hashlib.sha256(f"floodline/{self._schema}/{name}".encode()).digest()[:8], signed=True)

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Class 25 has a standby's refusal to write, and a transaction that was ended for idling.
            may_pass = isinstance(error, psycopg.OperationalError) or (error.sqlstate or "").startswith("25")
            cause = str(error).partition("\n")[0]
            raise (StoreUnavailable if may_pass else FloodlineError)(f"{self.name}: {cause}") from None


class _NumberLoader(Loader):
    """Sums and averages come back as they do from SQLite, not as Decimal."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def _parse(url: str) -> dict[str, str]:
    # libpq's own complaint quotes the URL. And where a password has a bare @ or /, it takes part of it for a name.
    mistake = FloodlineError(
        "the database URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with any @, / or % in the password written as %40, %2F or %25"
    )
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise mistake from None
    if "@" in given.get("host", "") + given.get("dbname", "") or not re.fullmatch(r"[\d,]*", given.get("port", "")):
        raise mistake
    return given

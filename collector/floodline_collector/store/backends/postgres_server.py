"""Reaching a PostgreSQL server, without its password showing in any message."""

import hashlib
import logging
import re
import select
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from floodline_collector.store.backends.database import Row, StoreDamaged, StoreUnavailable
from floodline_common.errors import FloodlineError

Connection = psycopg.Connection[Row]

_OLDEST_VERSION = 14
_MAX_CONNECTIONS = 10
_POOL_PATIENCE = 0.5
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
        # It warns of errors that reach the caller too, and its pool of each connection that it replaces.
        logging.getLogger("psycopg").setLevel(logging.ERROR)
        given = _parse(url)
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8", "autocommit": True}
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
        self.damage = ""
        with self.plain_errors(), self.connect() as connection:
            if connection.info.server_version < _OLDEST_VERSION * 10_000:
                raise FloodlineError(f"{self.name}: Floodline needs PostgreSQL {_OLDEST_VERSION} or newer")
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise FloodlineError(f"{self.name}: the database's encoding must be UTF8")
            [(self._schema,)] = connection.execute("SELECT current_schema()").fetchall()
        # It is not to go on trying by itself, with ever longer pauses: the next caller does.
        self._pool: ConnectionPool[Connection] = ConnectionPool(
            kwargs=self._parameters,
            configure=_set_up,
            min_size=1,
            max_size=_MAX_CONNECTIONS,
            reconnect_timeout=0,
            open=True,
        )

    def connect(self) -> Connection:
        """A connection outside the pool."""
        _set_up(connection := psycopg.connect(**self._parameters))
        return connection

    async def connect_async(self) -> psycopg.AsyncConnection[Row]:
        return await psycopg.AsyncConnection.connect(**self._parameters)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """A connection from the pool, which rolls back what is left uncommitted. Waits while all are in use."""
        while True:
            try:
                connection = self._pool.getconn(_POOL_PATIENCE)
            except PoolTimeout:
                if self._pool.get_stats()["pool_size"] < _MAX_CONNECTIONS:
                    # The pool connects in the background, and keeps to itself why that fails. This raises the cause.
                    self.connect().close()
                continue
            try:
                if not _has_hung_up(connection):
                    yield connection
                    return
                connection.close()
            finally:
                self._pool.putconn(connection)

    def close(self) -> None:
        self._pool.close()

    def lock_key(self, name: str) -> int:
        """Advisory locks span a database, whose schemas may each hold a store."""
        return int.from_bytes(hashlib.sha256(f"floodline/{self._schema}/{name}".encode()).digest()[:8], signed=True)

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # Class 25 has a standby's refusal to write, and a transaction that was ended for idling.
            # 23514 is a row whose partition another collector is adding at this very moment.
            may_pass = isinstance(error, psycopg.OperationalError) or (error.sqlstate or "").startswith(("25", "23514"))
            cause = str(error).partition("\n")[0]
            if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
                self.damage = f"{self.name} is damaged: {cause}"
                raise StoreDamaged(self.damage) from None
            raise (StoreUnavailable if may_pass else FloodlineError)(f"{self.name}: {cause}") from None


def _set_up(connection: Connection) -> None:
    connection.adapters.register_loader("numeric", _NumberLoader)
    connection.execute(_SESSION)


def _has_hung_up(idle: Connection) -> bool:
    """All that a server sends to an idle connection is its goodbye. The pool's own check would cost a round trip."""
    poller = select.poll()
    poller.register(idle, select.POLLIN)
    return bool(poller.poll(0))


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

"""What a back end offers. Everything above it is SQL that both SQLite and PostgreSQL take, with `?` for values."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from floodline_common.errors import FloodlineError


class StoreUnavailable(FloodlineError):
    """The database is away, locked or full. Nothing was stored, and the same call may work later."""


@dataclass(frozen=True)
class Table:
    name: str
    # int, float, str or bytes. Booleans are stored as 0 and 1.
    columns: Mapping[str, type]
    key: tuple[str, ...]
    indexes: tuple[tuple[str, ...], ...] = ()
    # The key is one integer column that the database counts up, and never uses twice.
    serial: bool = False
    # For evidence that expires: the column of the key that holds its time.
    partition_by: str | None = None


class Database(Protocol):
    """Safe to call from any thread. A statement outside a transaction commits by itself."""

    # The name of the function that gives the larger of two values that are not NULL.
    greatest: str
    # Ends a SELECT that claims rows for the rest of its transaction.
    skip_locked: str

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, and on disk when it ends. A nested one joins the outer."""

    def close(self) -> None: ...

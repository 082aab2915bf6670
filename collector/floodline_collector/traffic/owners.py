"""The AS and country of an address, from the MMDB files that the admin names."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from floodline_common.errors import FloodlineError
from floodline_common.text import printable

# As MaxMind and DB-IP name them, and then as IPinfo does.
_ASN = ("autonomous_system_number", "asn")
_AS_NAME = ("autonomous_system_organization", "as_name", "name")


class Owner(NamedTuple):
    asn: int | None = None
    as_name: str | None = None
    country: str | None = None


class Owners:
    def __init__(self, readers: Sequence[tuple[Path, Any]] = ()) -> None:
        self._readers = readers

    def __bool__(self) -> bool:
        return bool(self._readers)

    def of(self, address: str) -> Owner:
        record: dict[str, Any] = {}
        for path, reader in reversed(self._readers):
            try:
                found = reader.get(address) if ":" not in address or reader.metadata().ip_version == 6 else None
            except (RuntimeError, ValueError, TypeError) as error:
                raise FloodlineError(f"{path} (traffic.mmdb): it is damaged: {error}") from None
            record |= found if isinstance(found, dict) else {}
        asn, name = (next((str(record[key]) for key in keys if record.get(key)), "") for keys in (_ASN, _AS_NAME))
        country = record.get("country_code") or record.get("country") or record.get("registered_country")
        country = country.get("iso_code") if isinstance(country, dict) else country
        number = asn.upper().removeprefix("AS")
        return Owner(
            int(number) if number.isdecimal() else None,
            printable(name) or None,
            printable(str(country)) if country else None,
        )


@contextmanager
def owners_in(paths: Sequence[Path]) -> Iterator[Owners]:
    """The files are opened for each use, so one that is updated needs no reload."""
    with ExitStack() as stack:
        readers = []
        for path in paths:
            import maxminddb

            try:
                readers.append((path, stack.enter_context(maxminddb.open_database(path))))
            except OSError as error:
                raise FloodlineError(f"{path} (traffic.mmdb): {error.strerror or error}") from None
            except (maxminddb.InvalidDatabaseError, ValueError):
                raise FloodlineError(
                    f"{path} (traffic.mmdb): not an MMDB file; unpack it if it is an archive"
                ) from None
        yield Owners(readers)

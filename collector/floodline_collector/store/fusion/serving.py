"""Which agents have seen each address's clients served. It spares fusion the reports of a whole fleet."""

from collections.abc import Iterable

from floodline_collector.store.backends.database import Area, Table, in_batches
from floodline_common.times import DAY

TABLES = (Table("serving", {"address": str, "agent": str, "last_day": int}, key=("address", "agent")),)

_ANY_PREFIX = ""


class Serving(Area):
    def note(self, seen: Iterable[tuple[str, str, int]]) -> None:
        """Each is an address or a prefix, an agent, and a day since the epoch."""
        rows = {(_address(network), agent, day) for network, agent, day in seen}
        self._database.execute_many(
            "INSERT INTO serving (address, agent, last_day) VALUES (?, ?, ?) ON CONFLICT (address, agent)"
            " DO UPDATE SET last_day = excluded.last_day WHERE excluded.last_day > serving.last_day",
            # So that two collectors take row locks in the same order.
            sorted(rows),
        )

    def agents_of(self, networks: Iterable[str]) -> list[str] | None:
        """And perhaps a few more. None if there is a prefix among them, which any agent may have seen a part of."""
        if _ANY_PREFIX in (addresses := set(map(_address, networks))):
            return None
        sql = "SELECT agent FROM serving WHERE address IN ({})"
        batches = in_batches([_ANY_PREFIX, *addresses])
        return sorted({row[0] for places, some in batches for row in self._database.query(sql.format(places), some)})

    def expire(self, before: float) -> None:
        self._database.execute("DELETE FROM serving WHERE last_day < ?", (int(before // DAY),))


def _address(network: str) -> str:
    address, _, length = network.partition("/")
    return address if length in ("", "128" if ":" in address else "32") else _ANY_PREFIX

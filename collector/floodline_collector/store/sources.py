"""Who sent each attack: the latest list that each agent made of it."""

from collections.abc import Iterable
from typing import NamedTuple

from floodline_collector.model.service import as_network
from floodline_collector.store.backends.database import Area, Table
from floodline_proto.v1.traffic_pb2 import AttackSources

_LIST = ("target", "agent", "view", "raw_start")
TABLES = (
    Table(
        "attack_sources",
        {
            "target": str,
            "agent": str,
            "view": str,
            # On the agent's clock. They tell one list from another, and its older state from its newer.
            "raw_start": float,
            "raw_end": float,
            "part": int,
            "clock_offset": float,
            "true_end": float,
            "body": bytes,
        },
        key=(*_LIST, "part"),
        indexes=(("true_end",),),
    ),
)
_SAME_LIST = " AND ".join(f"{column} = ?" for column in _LIST)
# A list is sent at least this often while its attack lasts, and its incident may be told of later.
_SLACK = 600
_MOST_TARGETS = 256


class SourceList(NamedTuple):
    agent: str
    clock_offset: float
    sources: AttackSources


class Sources(Area):
    def receive(self, lists: Iterable[SourceList]) -> None:
        """The order does not matter: a part never replaces a newer one."""
        for agent, offset, sources in lists:
            key = sources.target, agent, sources.view, sources.first_packet
            sql = f"SELECT 1 FROM attack_sources WHERE {_SAME_LIST} AND raw_end > ? LIMIT 1"
            if not self._database.query(sql, (*key, sources.end)):
                sql = f"DELETE FROM attack_sources WHERE {_SAME_LIST} AND raw_end < ?"
                self._database.execute(sql, (*key, sources.end))
                self._upsert(
                    "attack_sources",
                    {**dict(zip(_LIST, key, strict=True)), "part": sources.part},
                    raw_end=sources.end,
                    clock_offset=offset,
                    true_end=sources.end + offset,
                    body=sources.SerializeToString(),
                )

    def of_attack(self, target: str, start: float, end: float) -> list[SourceList]:
        """The lists of that time, on the target or on anything inside it."""
        then = "true_end >= ? AND true_end <= ? AND raw_start + clock_offset <= ?"
        values, network, targets = (start, end + _SLACK, end), as_network(target), [target]
        if network.num_addresses > 1:
            named = self._database.query(f"SELECT DISTINCT target FROM attack_sources WHERE {then}", values)
            targets = sorted(name for (name,) in named if network.overlaps(as_network(name)))[:_MOST_TARGETS]
        sql = f"SELECT agent, clock_offset, body FROM attack_sources WHERE target = ? AND {then}"
        return [
            SourceList(agent, offset, AttackSources.FromString(body))
            for name in targets
            for agent, offset, body in self._database.query(sql, (name, *values))
        ]

    def expire(self, before: float) -> None:
        self._database.execute("DELETE FROM attack_sources WHERE true_end < ?", (before,))

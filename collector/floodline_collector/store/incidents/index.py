"""The columns by which an incident is found without reading thousands of findings."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_network
from typing import Literal, NamedTuple

from floodline_collector.model.finding import LEVEL_FLOORS, Finding
from floodline_collector.model.search import Search

# Attacks are on a prefix or an address. One on an address can explain something only if it came with signs of harm.
Family = Literal["address", "address with harm", "prefix", "overload", "outage"]

SEARCH_INDEX = (
    *("severity", "start_time", "end_time", "is_open", "service", "family", "first_key", "last_key", "vectors"),
    *("joined_to", "explained_by", "was_listed", "is_inbound_attack", "ruling", "id"),
)
"""It holds all that a search asks about. A row has a capture in it, and is fifty times as large."""

_ATTACKS = "family NOT IN ('overload', 'outage')"


def address_key(ip_version: int, address: int) -> str:
    return f"{ip_version}{address:032x}"


@lru_cache(maxsize=20_000)
def _keys_of(target: str) -> tuple[str, str]:
    network = ip_network(target, strict=False)
    return address_key(network.version, int(network[0])), address_key(network.version, int(network[-1]))


def _keys_if_any(target: str) -> tuple[str, str]:
    with suppress(ValueError):
        return _keys_of(target)
    return "", ""


class Filing(NamedTuple):
    family: Family
    # An attack's first and last address, in a form that sorts. Of any other incident, its target, and
    # that form of it if it is an address.
    first_key: str
    last_key: str
    severity: int
    # With a space on both sides of each.
    vectors: str

    @classmethod
    def of(cls, finding: Finding) -> "Filing":
        facts = finding.severity, f" {' '.join(finding.vectors)} "
        if finding.kind != "attack":
            return cls(finding.kind, finding.target, _keys_if_any(finding.target)[1], *facts)
        first, last = _keys_of(finding.target)
        if "/" in finding.target:
            return cls("prefix", first, last, *facts)
        has_harm = finding.public or finding.symptoms or finding.harmed or any(votes.logs for votes in finding.votes)
        return cls("address with harm" if has_harm else "address", first, last, *facts)


def as_condition(search: Search) -> tuple[str, list[object]]:
    """SQL and its values. Sums and `|| ''` keep the database from taking another index, and then reading each row."""
    terms: list[tuple[str, *tuple[object, ...]]] = [
        ("joined_to IS NULL AND (explained_by + 0 IS NULL OR was_listed = 1)",),
        ("(end_time + 0 >= ? OR is_open + 0 = 1) AND start_time <= ?", search.start, search.end),
    ]
    if search.service:
        terms.append(("service = ?", search.service))
    if search.target:
        terms.append(_on_target(search.target))
    if search.vector:
        terms.append(("replace(vectors, ?, '') <> vectors", f" {search.vector} "))
    if search.level:
        terms.append(("severity >= ?", LEVEL_FLOORS[search.level]))
    if search.kind:
        terms.append((_ATTACKS,) if search.kind == "attack" else ("family || '' = ?", search.kind))
    if search.only_open:
        terms.append(("is_open + 0 = 1 AND explained_by + 0 IS NULL",))
    return " AND ".join(term[0] for term in terms), [value for term in terms for value in term[1:]]


def _on_target(target: str) -> tuple[str, *tuple[object, ...]]:
    first, last = _keys_if_any(target)
    if not first:
        return "lower(first_key) = lower(?)", target
    return f"last_key >= ? AND CASE WHEN {_ATTACKS} THEN first_key ELSE last_key END <= ?", first, last

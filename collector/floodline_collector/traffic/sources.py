"""Who sent an attack: the agents' lists as one, whether to believe it, and the abuse report."""

from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_network
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from floodline_collector.model.finding import Finding
from floodline_collector.store import Store
from floodline_collector.store.sources import SourceList
from floodline_collector.traffic.owners import Owners
from floodline_collector.traffic.rows import address_name, groups, inside, key_of
from floodline_common.protocols import ESP, GRE, ICMP, ICMPV6, TCP, UDP
from floodline_common.tables import csv_text
from floodline_common.times import format_time
from floodline_proto.traffic import MOST_SOURCES, SOURCE, Rows, seldom_repeat, unpack_part

Trust = Literal["forged", "reflectors", "connected", "unproven"]

TRUST_WORDS: dict[Trust, str] = {
    "forged": "These sources are probably forged: {reason}. Their owners did not send this, so report none of them.",
    "reflectors": "These are real servers that were tricked into answering. Their owners can close them.",
    "connected": "These sources completed connections, so they are real.",
    "unproven": "Nothing shows that these sources are forged, but packets of this kind can be.",
}
NO_LIST = "No list of sources is kept for this incident."
COLUMNS = (
    *("address", "packets", "bytes", "first_seen", "last_seen", "protocol", "source_port", "destination_port"),
    *("asn", "as_name", "country", "target", "vectors", "probably_forged"),
)

_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMPV6: "icmpv6", GRE: "gre", ESP: "esp"}
_NEVER_SEND = [ip_network(text) for text in ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "ff00::/8")]
_CONNECTED_VECTORS = {"http-flood", "slowloris", "connection-flood"}
_MANY = 1000


@dataclass(frozen=True)
class AttackSources:
    finding: Finding
    # The heaviest first. Their times count from the finding's start.
    rows: Rows
    # Of the senders that are not listed.
    other_packets: float
    trust: Trust
    verdict: str

    def listed(self, owners: Owners, limit: int = MOST_SOURCES) -> Iterator[dict[str, Any]]:
        start = self.finding.start
        for hi, lo, packets, size, first, last, source_port, port, protocol in self.rows[:limit].tolist():
            address, has_ports = address_name(hi, lo), protocol in (TCP, UDP)
            yield {
                "address": address,
                "packets": round(packets),
                "bytes": round(size),
                "first_seen": format_time(start + first),
                "last_seen": format_time(start + last),
                "protocol": _PROTOCOLS.get(protocol, str(protocol)),
                "source_port": source_port if has_ports else None,
                "destination_port": port if has_ports else None,
                **owners.of(address)._asdict(),
            }

    def document(self, owners: Owners, limit: int = MOST_SOURCES) -> dict[str, Any]:
        return {
            "count": len(self.rows),
            "packets": round(float(self.rows["packets"].sum(dtype=np.float64))),
            "other_packets": round(self.other_packets),
            "trust": self.trust,
            "probably_forged": self.trust == "forged",
            "verdict": self.verdict,
            "sources": list(self.listed(owners, limit)),
        }

    def as_csv(self, owners: Owners) -> str:
        """Each row says all that an abuse desk needs, so the file can be cut up by AS."""
        forged = "yes" if self.trust == "forged" else "no"
        attack = {"target": self.finding.target, "vectors": " ".join(self.finding.vectors), "probably_forged": forged}
        return csv_text([COLUMNS, *(itemgetter(*COLUMNS)(source | attack) for source in self.listed(owners))])


def attack_sources(store: Store, finding: Finding) -> AttackSources | None:
    if finding.kind != "attack" or finding.outbound:
        return None
    if not (lists := store.sources.of_attack(finding.target, finding.start, finding.end)):
        return None
    parts = [_rows_of(one, finding.start) for one in lists]
    vantages = [(one.agent, one.sources.view) for one in lists]
    numbers = {vantage: number for number, vantage in enumerate(dict.fromkeys(vantages))}
    vantage = np.repeat([numbers[one] for one in vantages], [len(part) for part in parts])
    rows = np.frombuffer(b"".join(part.tobytes() for part in parts), SOURCE)
    # One agent's lists follow each other. Two agents that list one sender saw the same packets, on their way.
    rows = _merged(_merged(rows, key_of(rows["hi"], rows["lo"], vantage), np.add), None, np.maximum)
    rows = rows.take(np.lexsort((rows["lo"], rows["hi"], -rows["packets"])))
    others = np.bincount([numbers[one] for one in vantages], [one.sources.other_packets for one in lists]).max()
    others += rows["packets"][MOST_SOURCES:].sum()
    trust, reason = _trust(finding, rows := rows[:MOST_SOURCES], lists)
    return AttackSources(finding, rows, float(others), trust, TRUST_WORDS[trust].format(reason=reason))


def _rows_of(one: SourceList, start: float) -> Rows:
    rows = unpack_part(one.sources.rows, SOURCE)
    for name in ("first", "last"):
        # No sender is dated outside its list.
        rows[name] = rows[name].clip(max=one.sources.end - one.sources.first_packet)
        rows[name] += one.sources.first_packet + one.clock_offset - start
    return rows


def _merged(rows: Rows, keys: NDArray[np.uint64] | None, join_amounts: np.ufunc) -> Rows:
    examples, group = groups(key_of(rows["hi"], rows["lo"]) if keys is None else keys)
    merged = rows.take(examples)
    merged["packets"] = merged["bytes"] = 0
    for name, join in (("packets", join_amounts), ("bytes", join_amounts), ("first", np.minimum), ("last", np.maximum)):
        join.at(merged[name], group, rows[name])
    return merged


def _trust(finding: Finding, rows: Rows, lists: list[SourceList]) -> tuple[Trust, str]:
    vectors = set(finding.vectors)
    if vectors and vectors <= _CONNECTED_VECTORS:
        return "connected", ""
    reflected = {name for name in vectors if name.endswith(("-amplification", "-reflection"))}
    if reflected and all("fragment" in name for name in vectors - reflected):
        return "reflectors", ""
    impossible = sum(int(np.count_nonzero(inside(rows, network))) for network in _NEVER_SEND)
    if impossible > len(rows) / 50:
        return "forged", f"{impossible / len(rows):.0%} of them are addresses that no machine can have"
    repeats, strangers = (sum(getattr(one.sources, name) for one in lists) for name in ("repeats", "strangers"))
    if strangers >= _MANY / 5 and seldom_repeat(repeats, strangers):
        return "forged", f"{strangers / (repeats + strangers):.0%} of the packets came from an address not seen before"
    if len(rows) >= _MANY and np.ptp(rows["hi"]) == 0 and int(np.ptp(rows["lo"])) < 10 * len(rows):
        return "forged", "they fill one range of addresses"
    return "unproven", ""

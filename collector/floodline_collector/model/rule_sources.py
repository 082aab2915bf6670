"""The sources that an attack's filter rules list over all of its time, which its busiest window alone cannot tell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from floodline_proto.matches import rules_by_vector
from floodline_proto.v1.packets_pb2 import Fingerprint

MOST_SOURCES = 64


class RuleSources(NamedTuple):
    vector: str
    # Empty where no list covers the vector.
    sources: tuple[str, ...]
    normal_share: float


def rule_sources_in(fingerprint: Fingerprint) -> Iterator[RuleSources]:
    for vector, rule in rules_by_vector(fingerprint).items():
        yield RuleSources(vector, tuple(rule.sources), rule.normal_share)


def join_rule_sources(lists: Iterable[RuleSources]) -> tuple[RuleSources, ...]:
    by_vector = defaultdict(list)
    for listed in set(lists):
        by_vector[listed.vector].append(listed)
    joined = []
    for vector, parts in sorted(by_vector.items()):
        sources = {source for part in parts for source in part.sources}
        if len(sources) <= MOST_SOURCES and all(part.sources for part in parts):
            joined.append(RuleSources(vector, tuple(sorted(sources)), max(part.normal_share for part in parts)))
        else:
            joined.append(RuleSources(vector, (), 0))
    return tuple(joined)


def widen_rules(fingerprint: Fingerprint, lists: Iterable[RuleSources]) -> None:
    """Make one window's rules hold for the whole attack. A rule that cannot is left empty."""
    rules = rules_by_vector(fingerprint)
    for vector, sources, normal_share in lists:
        if (rule := rules.get(vector)) is None or not rule.sources:
            continue
        if sources:
            rule.sources.extend([source for source in sources if source not in rule.sources])
            if normal_share > rule.normal_share:
                rule.normal_share = normal_share
        elif rule.HasField("normal_share"):
            # Only with its sources was it tried on the normal traffic.
            rule.Clear()
        else:
            rule.ClearField("sources")

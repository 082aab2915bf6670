"""Findings into incidents: which are one, and which explain others."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network

from floodline_collector.model.finding import Finding, Kind
from floodline_collector.model.joining import join
from floodline_collector.model.service import as_network
from floodline_collector.model.signal import PUBLIC_LAG
from floodline_common.times import HOUR, MINUTE

LULLS: dict[Kind, float] = {"attack": 5 * MINUTE, "overload": 5 * MINUTE, "outage": 2.5 * HOUR}
"""The longest pause within one incident. An incident stays open for this long after its last evidence."""

COMPLAINTS_LINGER = 2 * HOUR
# A carpet's first and last seconds may show on a few of its addresses alone.
CARPET_FRINGE = 10

Subject = tuple[str, Kind, str, bool]


def subject_of(finding: Finding) -> Subject:
    return finding.service, finding.kind, finding.target, finding.outbound


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each subject and unbroken stretch of time, in order of their start."""
    runs: list[list[Finding]] = []
    reach = 0.0
    for finding in sorted(findings, key=lambda finding: (subject_of(finding), finding.start)):
        if not runs or subject_of(runs[-1][0]) != subject_of(finding) or finding.start > reach + LULLS[finding.kind]:
            runs.append([])
            reach = finding.end
        runs[-1].append(finding)
        reach = max(reach, finding.end)
    return sorted(map(join, runs), key=lambda finding: (finding.start, subject_of(finding)))


def explains(cause: Finding, effect: Finding) -> bool:
    """Whether `effect` is only another side of `cause`, and so no incident of its own. Nothing hides a severer one."""
    if cause.severity < effect.severity or _sought(effect).isdisjoint(_offered(cause)):
        return False
    if effect.kind == "outage":
        return cause.start <= effect.detected <= cause.end + PUBLIC_LAG and effect.end <= cause.end + COMPLAINTS_LINGER
    if effect.kind == "overload":
        return _covers(cause, effect, LULLS["overload"])
    return _is_carpet_over(cause, effect)


def _covers(cause: Finding, effect: Finding, slack: float) -> bool:
    return cause.start - slack <= effect.start and effect.end <= cause.end + slack


def _is_carpet_over(wide: Finding, narrow: Finding) -> bool:
    """Whether the attack on a prefix holds the other's time, target, vectors and peak."""
    if not wide.traffic or not narrow.traffic or narrow.http:
        return False
    prefix, target = as_network(wide.target), as_network(narrow.target)
    return (
        wide.start <= narrow.end
        and narrow.start <= wide.end
        and _covers(wide, narrow, CARPET_FRINGE)
        and wide.outbound == narrow.outbound
        and prefix.overlaps(target)
        and prefix.num_addresses > target.num_addresses
        and set(narrow.vectors) <= set(wide.vectors)
        and narrow.traffic.packets_per_second <= wide.traffic.packets_per_second
        and narrow.traffic.bits_per_second <= wide.traffic.bits_per_second
    )


def causes(findings: Sequence[Finding]) -> dict[int, int]:
    """For the place of each finding that another explains, the place of the severest such."""
    order = sorted(
        range(len(findings)), key=lambda n: (-findings[n].severity, findings[n].start, subject_of(findings[n]))
    )
    offers: dict[tuple[Kind, str], list[int]] = defaultdict(list)
    # Thousands of prefixes may be under attack, and a target lies in few of them.
    ranks_by_prefix: dict[IPv4Network | IPv6Network, list[int]] = defaultdict(list)
    for rank, place in enumerate(order):
        for offer in _offered(findings[place]):
            offers[offer].append(place)
            if offer[0] == "attack":
                ranks_by_prefix[as_network(findings[place].target)].append(rank)
    lengths = {prefix.prefixlen for prefix in ranks_by_prefix}
    found = {}
    for place, effect in enumerate(findings):
        candidates = (other for sought in sorted(_sought(effect)) for other in offers.get(sought, ()))
        if effect.kind == "attack" and lengths:
            target = as_network(effect.target)
            wider = (target.supernet(new_prefix=length) for length in lengths if length < target.prefixlen)
            candidates = (order[rank] for rank in sorted(r for one in wider for r in ranks_by_prefix.get(one, ())))
        if (cause := next((other for other in candidates if explains(findings[other], effect)), None)) is not None:
            found[place] = cause
    return found


def _offered(cause: Finding) -> set[tuple[Kind, str]]:
    """What a finding might explain: its service's outage, its hosts' overloads, and attacks inside its prefix."""
    offers: set[tuple[Kind, str]] = {("outage", cause.service)} if cause.public and cause.kind != "outage" else set()
    if cause.kind == "attack":
        offers.update(("overload", host) for host in cause.suffering)
        if "/" in cause.target:
            offers.add(("attack", cause.service))
    return offers


def _sought(effect: Finding) -> set[tuple[Kind, str]]:
    return {(effect.kind, name) for name in (effect.suffering if effect.kind == "overload" else [effect.service])}

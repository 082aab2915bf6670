"""Findings into incidents.

Every field of a finding joins by a minimum, a maximum or a union. So the order in which evidence comes, how it is cut
up and how often it is repeated change nothing, and more of it never lowers severity.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from floodline_collector.fusion.evidence import alarm_rank
from floodline_collector.model.finding import AgentVotes, Finding, Kind, Rate, SymptomLine, Traffic, witnesses_among
from floodline_collector.model.service import as_network
from floodline_collector.model.signal import PUBLIC_LAG
from floodline_common.times import HOUR, MINUTE

LULLS: dict[Kind, float] = {"attack": 5 * MINUTE, "overload": 5 * MINUTE, "outage": 2.5 * HOUR}
"""The longest pause within one incident. An incident stays open for this long after its last evidence."""

COMPLAINTS_LINGER = 2 * HOUR
MAX_SYMPTOMS = 12
LATEST_SECONDS = 5
# A carpet's first and last seconds may show on a few of its addresses alone.
CARPET_FRINGE = 10

Subject = tuple[str, Kind, str, bool]
T = TypeVar("T", float, bool)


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


def join(findings: Sequence[Finding]) -> Finding:
    """Findings on one target as one, in the service of the first."""
    if len(findings) == 1:
        return findings[0]
    peak = max(findings, key=lambda f: (f.severity, f.parts.flood, f.parts.link, f.parts.host))
    traffic = [finding.traffic for finding in findings if finding.traffic]
    return peak.model_copy(
        update={
            "service": findings[0].service,
            "start": min(finding.start for finding in findings),
            "detected": min(finding.detected for finding in findings),
            "end": max(finding.end for finding in findings),
            "vectors": tuple(sorted({vector for finding in findings for vector in finding.vectors})),
            "traffic": _join_traffic(traffic) if traffic else None,
            "capture": fullest_capture(finding.capture for finding in findings),
            "votes": join_votes(votes for finding in findings for votes in finding.votes),
            "symptoms": join_symptoms(line for finding in findings for line in finding.symptoms),
            "public": max((f.public for f in findings if f.public), key=alarm_rank, default=None),
            "watched": any(finding.watched for finding in findings),
            "heard": witnesses_among(**{witness: True for finding in findings for witness in finding.heard}),
        }
    )


def fullest_capture(captures: Iterable[bytes]) -> bytes:
    return max(captures, key=lambda capture: (len(capture), capture))


def join_latest(rates: Iterable[Rate]) -> tuple[Rate, ...]:
    """The seconds that became known last. A late exporter's stand beside a prompt one's."""
    peaks: dict[int, Rate] = {}
    for rate in rates:
        known = peaks.get(rate.second)
        peaks[rate.second] = Rate(rate.second, *map(max, known[1:], rate[1:])) if known else rate
    newest = max((rate.second + rate.delay for rate in peaks.values()), default=0)
    return tuple(sorted(rate for rate in peaks.values() if rate.second + rate.delay > newest - LATEST_SECONDS))


def join_votes(all_votes: Iterable[AgentVotes]) -> tuple[AgentVotes, ...]:
    joined: dict[str, AgentVotes] = {}
    for votes in all_votes:
        if (other := joined.setdefault(votes.agent, votes)) != votes:
            joined[votes.agent] = AgentVotes(
                agent=votes.agent,
                forest_a_score=_surest(votes.forest_a_score, other.forest_a_score),
                forest_a=_surest(votes.forest_a, other.forest_a),
                forest_b_score=_surest(votes.forest_b_score, other.forest_b_score),
                forest_b=_surest(votes.forest_b, other.forest_b),
                logs=_surest(votes.logs, other.logs),
            )
    return tuple(joined[agent] for agent in sorted(joined))


def join_symptoms(lines: Iterable[SymptomLine]) -> tuple[SymptomLine, ...]:
    """The most frequent templates, each with one example."""
    best: dict[tuple[str, str, str], SymptomLine] = {}
    for line in sorted(lines, key=lambda line: (-line.count, line.host, line.program, line.template, line.example)):
        best.setdefault((line.host, line.program, line.template), line)
    return tuple(best.values())[:MAX_SYMPTOMS]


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
    assert wide.traffic and narrow.traffic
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
    for place in order:
        for offer in _offered(findings[place]):
            offers[offer].append(place)
    found = {}
    for place, effect in enumerate(findings):
        candidates = (other for sought in sorted(_sought(effect)) for other in offers.get(sought, ()))
        if (cause := next((other for other in candidates if explains(findings[other], effect)), None)) is not None:
            found[place] = cause
    return found


def _offered(cause: Finding) -> set[tuple[Kind, str]]:
    """What a finding might explain: its service's outage, its hosts' overloads, and attacks inside its prefix."""
    offers: set[tuple[Kind, str]] = {("outage", cause.service)} if cause.public and cause.kind != "outage" else set()
    if cause.kind == "attack":
        offers.update(("overload", host) for host in _suffering(cause))
        if "/" in cause.target:
            offers.add(("attack", cause.service))
    return offers


def _sought(effect: Finding) -> set[tuple[Kind, str]]:
    return {(effect.kind, name) for name in (_suffering(effect) if effect.kind == "overload" else [effect.service])}


def _suffering(finding: Finding) -> set[str]:
    return {votes.agent for votes in finding.votes if votes.logs}


def _surest(one: T | None, other: T | None) -> T | None:
    return other if one is None else one if other is None else max(one, other)


def _join_traffic(all_traffic: Sequence[Traffic]) -> Traffic:
    described = [traffic for traffic in all_traffic if traffic.fingerprint.sizes] or all_traffic
    busiest = max(described, key=lambda t: (t.window_packets_per_second, t.serialized_fingerprint, t.features))
    peaks = (
        "packets_per_second",
        "bits_per_second",
        "total_packets_per_second",
        "total_bits_per_second",
        "usual_packets_per_second",
        "usual_bits_per_second",
        "link_share",
        "over_ceiling",
        "delay",
    )
    update = {name: max(getattr(t, name) for t in all_traffic) for name in peaks}
    return busiest.model_copy(update={**update, "latest": join_latest(rate for t in all_traffic for rate in t.latest)})

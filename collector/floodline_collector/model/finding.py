"""What fusion concludes: findings. Each field says how it joins when two findings are one incident."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple, get_args

from floodline_collector.model.clients import Clients, Reading
from floodline_collector.model.http_flood import HTTP_FLOOD, NO_ADDRESS, HttpFlood
from floodline_collector.model.joining import FIRST, LEAST, MOST, Join, Record, join, union
from floodline_collector.model.rule_sources import RuleSources, join_rule_sources, widen_rules
from floodline_collector.model.signal import PublicSignal
from floodline_proto.conditions import LOGS, REQUESTS
from floodline_proto.v1.packets_pb2 import Fingerprint

Kind = Literal["attack", "overload", "outage"]
Level = Literal["none", "low", "medium", "high", "critical"]
# From the least to the worst.
Harm = Literal[
    "unknown", "absorbed", "link filling", "host suffering", "link full", "users affected", "degraded", "down"
]
Witness = str

LEVEL_FLOORS: dict[Level, int] = {"none": 0, "low": 1, "medium": 25, "high": 50, "critical": 75}
FULL_LINK = 0.9
"""A flood that takes this share of its link fills it."""
MAX_SYMPTOMS = 12
LATEST_SECONDS = 5
# Bits a second: less fills no link that a server is on.
_MAY_CHOKE = 5e6
_WITNESS_ORDER = {"packets": 0, LOGS: 1, "posts": 3}

AT_PEAK = Join(rank=lambda one: (one.severity, one.parts.rank()))
# In a wide attack most windows name only their vectors.
OF_BUSIEST = Join(
    rank=lambda t: (
        bool(t.fingerprint.sizes),
        t.window_packets_per_second,
        t.serialized_fingerprint,
        t.features,
        t.reasons,
    )
)


def level_of(severity: float) -> Level:
    return max((level for level, floor in LEVEL_FLOORS.items() if severity >= floor), key=LEVEL_FLOORS.__getitem__)


def witnesses_among(names: Iterable[Witness] = (), **evidence: object) -> tuple[Witness, ...]:
    """Those that are named, and those that have evidence, in the order in which they are shown."""
    found = {*names, *(name for name in evidence if evidence[name])}
    return tuple(sorted(found, key=lambda name: (_WITNESS_ORDER.get(name, 2), name)))


def alarm_rank(signal: PublicSignal) -> tuple[float, int, float, float]:
    return signal.strength, signal.reporters, -signal.time, -signal.until


def fullest_capture(captures: Iterable[bytes]) -> bytes:
    return max(captures, key=lambda capture: (len(capture), capture))


class Parts(Record):
    """The points that each witness adds. Severity is their sum, up to the kind's cap."""

    flood: int = 0
    link: int = 0
    host: int = 0
    clients: int = 0
    public: int = 0
    # For the novelty of what the public talks about.
    topics: int = 0

    @property
    def total(self) -> int:
        return self.flood + self.link + self.host + self.clients + self.public + self.topics

    def rank(self) -> tuple[int, ...]:
        """The highest is an incident's peak."""
        return self.total, self.flood, self.link, self.host, self.clients, self.public


class AgentVotes(Record):
    """How one agent voted, at its surest. None is a voter that had nothing to vote on."""

    agent: Annotated[str, FIRST]
    forest_a_score: Annotated[float | None, MOST] = None
    forest_a: Annotated[bool | None, MOST] = None
    forest_b_score: Annotated[float | None, MOST] = None
    forest_b: Annotated[bool | None, MOST] = None
    logs: Annotated[bool | None, MOST] = None


def join_votes(all_votes: Iterable[AgentVotes]) -> tuple[AgentVotes, ...]:
    by_agent = defaultdict(list)
    for votes in all_votes:
        by_agent[votes.agent].append(votes)
    return tuple(join(by_agent[agent]) for agent in sorted(by_agent))


class SymptomLine(Record):
    host: str
    program: str
    template: str
    example: str
    # The most such lines in one report.
    count: int
    witness: Witness = LOGS
    harm: Harm = "host suffering"


def join_symptoms(lines: Iterable[SymptomLine]) -> tuple[SymptomLine, ...]:
    """Each witness's most frequent templates, each with one example. No witness crowds out another."""
    best: dict[tuple[Witness, Harm], dict[tuple[str, str, str], SymptomLine]] = defaultdict(dict)
    for line in sorted(lines, key=lambda s: (-s.count, s.host, s.program, s.template, s.example)):
        best[line.witness, line.harm].setdefault((line.host, line.program, line.template), line)
    return tuple(line for sort in sorted(best) for line in list(best[sort].values())[:MAX_SYMPTOMS])


class Rate(NamedTuple):
    """An attack's own traffic in one second, and how far behind the traffic its slowest witness ran."""

    second: int
    packets_per_second: float
    bits_per_second: float
    delay: float = 0


def join_latest(rates: Iterable[Rate]) -> tuple[Rate, ...]:
    """The seconds that became known last. A late exporter's stand beside a prompt one's."""
    peaks: dict[int, Rate] = {}
    for rate in rates:
        known = peaks.get(rate.second)
        peaks[rate.second] = Rate(rate.second, *map(max, known[1:], rate[1:])) if known else rate
    newest = max((rate.second + rate.delay for rate in peaks.values()), default=0)
    return tuple(sorted(rate for rate in peaks.values() if rate.second + rate.delay > newest - LATEST_SECONDS))


class Traffic(Record):
    """An attack's traffic: the peak of each rate, and the busiest window that one agent saw."""

    # The attack's own.
    packets_per_second: Annotated[float, MOST]
    bits_per_second: Annotated[float, MOST]
    # All traffic to the target during the attack.
    total_packets_per_second: Annotated[float, MOST] = 0
    total_bits_per_second: Annotated[float, MOST] = 0
    # The seconds that became known last, oldest first. Bans go by these, since a peak may be long past.
    latest: Annotated[tuple[Rate, ...], union(join_latest)] = ()
    usual_packets_per_second: Annotated[float, MOST] = 0
    usual_bits_per_second: Annotated[float, MOST] = 0
    # The highest share of a link's capacity; 0 where that is not known.
    link_share: Annotated[float, MOST] = 0
    over_ceiling: Annotated[bool, MOST] = False
    # How far behind the traffic its slowest witness runs, in seconds.
    delay: Annotated[float, MOST] = 0
    window_packets_per_second: Annotated[float, OF_BUSIEST] = 0
    features: Annotated[tuple[float, ...], OF_BUSIEST] = ()
    serialized_fingerprint: Annotated[bytes, OF_BUSIEST] = b""
    # The facts that decided it, in the agent's words.
    reasons: Annotated[tuple[str, ...], OF_BUSIEST] = ()
    rule_sources: Annotated[tuple[RuleSources, ...], union(join_rule_sources)] = ()

    @property
    def fingerprint(self) -> Fingerprint:
        fingerprint = Fingerprint.FromString(self.serialized_fingerprint)
        widen_rules(fingerprint, self.rule_sources)
        return fingerprint


class Finding(Record):
    """An incident as the evidence shows it, with no id and nothing that an admin did."""

    service: Annotated[str, FIRST]
    kind: Annotated[Kind, AT_PEAK]
    # An attack's address or prefix (its inside source, if outbound), or an overloaded host.
    # Empty for an outage, and for an overload in log files that no capture places.
    target: Annotated[str, AT_PEAK]
    outbound: Annotated[bool, AT_PEAK] = False
    start: Annotated[float, LEAST]
    detected: Annotated[float, LEAST]
    # The latest evidence so far.
    end: Annotated[float, MOST]
    # The peak, and its parts.
    severity: Annotated[int, AT_PEAK]
    parts: Annotated[Parts, AT_PEAK]
    vectors: Annotated[tuple[str, ...], union(lambda names: tuple(sorted(set(names))))] = ()
    traffic: Annotated[Traffic | None, Join(join)] = None
    # A flood of requests, where access logs show one.
    http: Annotated[HttpFlood | None, Join(join)] = None
    # A pcap file of headers.
    capture: Annotated[bytes, Join(fullest_capture)] = b""
    votes: Annotated[tuple[AgentVotes, ...], union(join_votes)] = ()
    symptoms: Annotated[tuple[SymptomLine, ...], union(join_symptoms)] = ()
    # None where no client or probe was measured.
    clients: Annotated[Clients | None, Join(join)] = None
    # The strongest public signal that counted, without the posts that it quotes.
    public: Annotated[PublicSignal | None, Join(lambda alarms: max(alarms, key=alarm_rank))] = None
    # A witness besides the packets was being heard at the time.
    watched: Annotated[bool, MOST] = False
    # The witnesses that had data at the time. Of any other, nothing can be said.
    heard: Annotated[tuple[Witness, ...], union(witnesses_among)] = ()

    @property
    def level(self) -> Level:
        return level_of(self.severity)

    @property
    def witnesses(self) -> list[str]:
        names = [*(line.witness for line in self.symptoms), *(reading.witness for reading in self.harmed)]
        return list(witnesses_among(names, packets=self.traffic, posts=self.public, **{REQUESTS: self.http}))

    @property
    def known_target(self) -> str:
        return "" if self.target == NO_ADDRESS else self.target

    @property
    def harmed(self) -> list[Reading]:
        """Where clients or probes failed or waited, the worst first."""
        return self.clients.harmed if self.clients else []

    @property
    def suffering(self) -> set[str]:
        """The hosts that it shows in trouble."""
        voters = {votes.agent for votes in self.votes if votes.logs}
        return voters | {line.host for line in self.symptoms} | {reading.host for reading in self.harmed}

    @property
    def seconds_degraded_and_down(self) -> tuple[float, float]:
        return self.clients.seconds_degraded_and_down(self.start, self.end) if self.clients else (0, 0)

    @property
    def is_upgraded(self) -> bool:
        """The first release stored only that logs or posts were heard, and not which."""
        return self.watched and self.heard == ("packets",)

    @property
    def harm(self) -> Harm:
        if self.harmed:
            return "down" if self.harmed[0].outcome == "down" else "degraded"
        if self.public:
            return "users affected"
        if self.traffic and self.traffic.link_share >= FULL_LINK:
            return "link full"
        # A flood of requests slows down with the link, so it cannot choke one.
        is_heavy = bool(self.traffic and self.traffic.bits_per_second >= _MAY_CHOKE and HTTP_FLOOD not in self.vectors)
        were_served = self.clients and self.clients.were_served(self.start, self.end, may_be_choked=is_heavy)
        if self.kind == "attack" and were_served and self.severity < LEVEL_FLOORS["high"]:
            return "absorbed"
        if self.symptoms:
            return max((line.harm for line in self.symptoms), key=get_args(Harm).index)
        if self.parts.link:
            return "link filling"
        # An old incident keeps the verdict that it was given.
        return "absorbed" if self.is_upgraded else "unknown"

"""What fusion concludes: findings, and points on the timeline."""

from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict

from floodline_collector.model.signal import PublicSignal
from floodline_proto.v1.packets_pb2 import Fingerprint

Kind = Literal["attack", "overload", "outage"]
Level = Literal["none", "low", "medium", "high", "critical"]
Harm = Literal["unknown", "absorbed", "link filling", "host suffering", "link full", "users affected"]
Witness = Literal["packets", "logs", "posts"]

LEVEL_FLOORS: dict[Level, int] = {"none": 0, "low": 1, "medium": 25, "high": 50, "critical": 75}
FULL_LINK = 0.9
"""A flood that takes this share of its link fills it."""


def level_of(severity: float) -> Level:
    return max((level for level, floor in LEVEL_FLOORS.items() if severity >= floor), key=LEVEL_FLOORS.__getitem__)


def witnesses_among(**evidence: object) -> tuple[Witness, ...]:
    return tuple(witness for witness in get_args(Witness) if evidence.get(witness))


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Parts(Record):
    """The points that each witness adds. Severity is their sum, up to the kind's cap."""

    flood: int = 0
    link: int = 0
    host: int = 0
    public: int = 0


class AgentVotes(Record):
    """How one agent voted, at its surest. None is a voter that had nothing to vote on."""

    agent: str
    forest_a_score: float | None = None
    forest_a: bool | None = None
    forest_b_score: float | None = None
    forest_b: bool | None = None
    logs: bool | None = None


class SymptomLine(Record):
    host: str
    program: str
    template: str
    example: str
    # The most such lines in one report.
    count: int


class Rate(NamedTuple):
    """An attack's own traffic in one second, and how far behind the traffic its slowest witness ran."""

    second: int
    packets_per_second: float
    bits_per_second: float
    delay: float = 0


class Traffic(Record):
    """An attack's traffic: the peak of each rate, and the busiest window that one agent saw."""

    # The attack's own.
    packets_per_second: float
    bits_per_second: float
    # All traffic to the target during the attack.
    total_packets_per_second: float = 0
    total_bits_per_second: float = 0
    # The seconds that became known last, oldest first. Bans go by these, since a peak may be long past.
    latest: tuple[Rate, ...] = ()
    usual_packets_per_second: float = 0
    usual_bits_per_second: float = 0
    # The highest share of a link's capacity; 0 where that is not known.
    link_share: float = 0
    over_ceiling: bool = False
    # How far behind the traffic its slowest witness runs, in seconds.
    delay: float = 0
    window_packets_per_second: float = 0
    features: tuple[float, ...] = ()
    serialized_fingerprint: bytes = b""

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.FromString(self.serialized_fingerprint)


class Finding(Record):
    """An incident as the evidence shows it, with no id and nothing that an admin did."""

    service: str
    kind: Kind
    # An attack's address or prefix (its inside source, if outbound), or an overloaded host.
    # Empty for an outage, and for an overload in logs that speak for every address.
    target: str
    outbound: bool = False
    start: float
    detected: float
    # The latest evidence so far.
    end: float
    # The peak, and its parts.
    severity: int
    parts: Parts
    vectors: tuple[str, ...] = ()
    traffic: Traffic | None = None
    # A pcap file of headers.
    capture: bytes = b""
    votes: tuple[AgentVotes, ...] = ()
    symptoms: tuple[SymptomLine, ...] = ()
    # The strongest public signal that counted, without the posts that it quotes.
    public: PublicSignal | None = None
    # Logs or posts were being heard at the time, so their calm means something.
    watched: bool = False
    # The witnesses that had data at the time. Of any other, nothing can be said.
    heard: tuple[Witness, ...] = ()

    @property
    def level(self) -> Level:
        return level_of(self.severity)

    @property
    def witnesses(self) -> list[str]:
        return list(witnesses_among(packets=self.traffic, logs=self.symptoms, posts=self.public))

    @property
    def harm(self) -> Harm:
        if self.public:
            return "users affected"
        if self.traffic and self.traffic.link_share >= FULL_LINK:
            return "link full"
        if self.symptoms:
            return "host suffering"
        if self.parts.link:
            return "link filling"
        return "absorbed" if self.watched else "unknown"

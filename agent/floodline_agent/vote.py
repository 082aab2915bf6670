"""The hard vote. The agent runs it on what it sees, and the collector again on what all agents saw."""

from enum import IntEnum
from typing import Annotated, Literal

from floodline_common.settings import Duration, Section, at_most
from floodline_proto.conditions import LOGS, REQUESTS, state_of, witness_of
from floodline_proto.v1.conditions_pb2 import STATE_SUFFERING, Condition

Rule = Literal["default", "literal"]


class VoteSettings(Section):
    # With "literal", ordinary log lines vote against an attack. Keep it the same on agents and collectors.
    rule: Rule = "default"
    # How far from the traffic, either way, a log line still counts. 0 is the same second.
    window: Annotated[Duration, at_most(600)] = 60


class Logs(IntEnum):
    """What the logs of the target's host held near the traffic's time. The highest counts."""

    NOTHING = 0
    ORDINARY = 1
    STRAY_SYMPTOM = 2
    LASTING_SYMPTOMS = 3


def logs_heard(evidence: Condition) -> Logs:
    """Any witness that finds the host suffering casts the third vote. Only the logs can cast it against an attack."""
    if state_of(evidence) == STATE_SUFFERING:
        return Logs.LASTING_SYMPTOMS
    if witness_of(evidence) not in (LOGS, REQUESTS) or evidence.requests.floods:
        return Logs.NOTHING
    if evidence.symptoms:
        return Logs.STRAY_SYMPTOM
    return Logs.ORDINARY if evidence.lines else Logs.NOTHING


def log_verdict(logs: Logs, rule: Rule) -> bool | None:
    """The log classifier's verdict; None where it abstains."""
    if rule == "default":
        return True if logs is Logs.LASTING_SYMPTOMS else None
    return None if logs is Logs.NOTHING else logs is not Logs.ORDINARY


def vote(forest_a: bool, forest_b: bool, logs: Logs, rule: Rule = "default") -> bool:
    """Forest A decides alone where the logs abstain; otherwise the majority of the three does."""
    verdict = log_verdict(logs, rule)
    return forest_a if verdict is None else forest_a + forest_b + verdict >= 2

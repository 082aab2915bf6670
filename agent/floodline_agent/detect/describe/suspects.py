"""The targets that were suspect of late. Thousands of them cannot all be described each second, so they take turns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from floodline_agent.detect.decide.judge import Judgement
from floodline_agent.detect.decide.thresholds import totals
from floodline_agent.detect.describe.attack_state import FORGET_AFTER, AttackState
from floodline_agent.detect.describe.reasons import MOST_REASONS, Facts
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.describe.vectors import vector_shares
from floodline_agent.detect.measure.usual.baseline import Baseline
from floodline_agent.detect.measure.windows import Chunk
from floodline_proto.reports import MOST_DESCRIBED, MOST_SUSPECTS
from floodline_proto.v1.packets_pb2 import TargetWindow

# Beyond these, sources are counted in the sample alone.
_COUNTED_IN_FULL = 4
# Up to this share of a chunk, copying a target's packets is cheaper than hashing the sources of all.
_WORTH_PICKING = 0.1


@dataclass(slots=True)
class _Suspect:
    first_packet: float
    last_seen: float
    needs_symptoms: bool
    vectors: set[str]
    described: float = -math.inf
    attack: AttackState | None = None


class Suspects:
    def __init__(self, baseline: Baseline, columns: Sequence[int]) -> None:
        """`columns` are the features that forest A reads."""
        self._baseline, self._columns = baseline, columns
        self._suspects: dict[Target, _Suspect] = {}

    @property
    def targets(self) -> list[Target]:
        """The longest standing first."""
        return list(self._suspects)

    def forget(self, now: float) -> None:
        self._suspects = {
            target: suspect
            for target, suspect in self._suspects.items()
            if abs(now - suspect.last_seen) <= FORGET_AFTER
        }
        if (excess := len(self._suspects) - MOST_SUSPECTS) > 0:
            for target in sorted(self._suspects, key=lambda target: self._suspects[target].last_seen)[:excess]:
                del self._suspects[target]

    def count_sources(self, chunk: Chunk) -> None:
        packets = chunk.packets
        for target, suspect in islice(self._suspects.items(), _COUNTED_IN_FULL):
            if suspect.attack:
                end = (packets.src_hi, packets.src_lo) if target.outbound else (packets.dst_hi, packets.dst_lo)
                count = np.count_nonzero(mine := target.addresses.contains(*end))
                if count > _WORTH_PICKING * len(packets):
                    suspect.attack.count_sources(chunk)
                elif count:
                    suspect.attack.count_sources(Chunk(packets.take(mine), chunk.classes[mine]))

    def describe(
        self,
        windows: Mapping[Target, TargetWindow],
        judgements: Mapping[Target, Judgement],
        recent: Iterable[Chunk],
        now: float,
    ) -> None:
        """The windows come heaviest first. All get times and vectors, and those whose turn it is a fingerprint."""
        suspects = [self._suspect(target, judgements[target], now) for target in windows]
        turns = _turns(suspects)
        for place, ((target, window), suspect) in enumerate(zip(windows.items(), suspects, strict=True)):
            judgement, suspect.last_seen = judgements[target], now
            if place in turns:
                suspect.attack = suspect.attack or AttackState(target, suspect.first_packet, self._baseline)
                suspect.attack.describe(window, judgement.vectors, recent, now)
                suspect.described = now
                if len(judgement.features):
                    window.features.extend(judgement.features[self._columns].tolist())
                window.reasons.extend(_reasons(judgement))
            else:
                _outline(window, judgement, now)
                window.first_packet = suspect.first_packet

    def _suspect(self, target: Target, judgement: Judgement, now: float) -> _Suspect:
        """A convicted flood shares no start or fingerprint with other traffic that only forest B suspects."""
        known, needs_symptoms = self._suspects.get(target), not (judgement.verdicts[0] or judgement.over_ceiling)
        if known is None or (known.needs_symptoms != needs_symptoms and known.vectors.isdisjoint(judgement.vectors)):
            known = self._suspects[target] = _Suspect(judgement.first_packet, now, needs_symptoms, set())
        known.needs_symptoms, known.vectors = needs_symptoms, set(judgement.vectors)
        return known


def _reasons(judgement: Judgement) -> list[str]:
    ceiling = ["the traffic is over a ceiling in the agent's settings"] * judgement.over_ceiling
    return [*ceiling, *(Facts(judgement.features).for_attack() if len(judgement.features) else ())][:MOST_REASONS]


def _turns(suspects: Sequence[_Suspect]) -> set[int]:
    """Half go to the heaviest, and half to those that have waited longest."""
    heaviest = MOST_DESCRIBED // 2
    waiting = sorted(range(heaviest, len(suspects)), key=lambda place: suspects[place].described)
    return {*range(heaviest), *waiting[: MOST_DESCRIBED - heaviest]}


def _outline(window: TargetWindow, judgement: Judgement, now: float) -> None:
    for share, name in vector_shares(judgement.vectors, totals(judgement.vectors.values())[0]):
        window.fingerprint.vectors.add(name=name, share=share)
    is_slow = "slowloris" in judgement.vectors
    window.last_packet = now if is_slow else max(float(rows["time"].max()) for rows in judgement.vectors.values())

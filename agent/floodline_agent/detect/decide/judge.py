"""Judges one window: scores its candidates, accumulates the scores, and gathers the convicted ones by target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.accumulator import HOLD, LONG_PATIENCE, Accumulator, onset
from floodline_agent.detect.decide.exceptions import Exceptions, Vectors, without
from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.decide.steady import are_usual
from floodline_agent.detect.describe.own_rate import OwnTraffic
from floodline_agent.detect.describe.reflectors import name_reflectors
from floodline_agent.detect.describe.targets import Target, are_refusals, fold, targets_of
from floodline_agent.detect.describe.vectors import name_vectors
from floodline_agent.detect.measure.candidates import ADDRESS, Candidates, block_key
from floodline_agent.detect.measure.features.change import Past, change_features
from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass
from floodline_agent.detect.measure.usual.baseline import Baseline
from floodline_agent.detect.measure.windows import Window
from floodline_proto.v1.report_pb2 import TrafficException

# Traffic below its floor can get forest A's verdict if it is this many times the usual.
UNUSUAL = 10


@dataclass(slots=True)
class Judgement:
    """On one suspect target. Pairs are for forests A and B."""

    # The attack's own traffic, with weights per second.
    vectors: Vectors
    first_packet: float
    scores: tuple[float, float] = (0, 0)
    verdicts: tuple[bool, bool] = (False, False)
    over_ceiling: bool = False
    # All FEATURES of its heaviest candidate.
    features: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    # Its candidates that hold next to nothing but the attack.
    unmixed: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Scored:
    """A window's candidates, with a row of `features` for each and a row of `scores` for each forest."""

    candidates: Candidates
    features: NDArray[np.float32]
    past: Past
    scores: NDArray[np.float32]
    is_usual: NDArray[np.bool_]
    # The scores as they count towards a verdict: 0 for what is usual.
    suspicion: NDArray[np.float32]


class Judge:
    def __init__(self, forests: Sequence[Forest], scope: Scope, baseline: Baseline) -> None:
        self._forests, self._scope, self._baseline = forests, scope, baseline
        self._accumulators = [Accumulator(forest.manifest.threshold) for forest in forests]
        self._exceptions = Exceptions()
        # The targets whose floods an exception covered in the last window.
        self.excepted: dict[Target, set[str]] = {}
        # The last window's suspect targets, and the classes that were on their way to an attack verdict.
        self.suspected = 0
        self.convicted: set[int] = set()

    def set_exceptions(self, exceptions: Iterable[TrafficException]) -> None:
        self._exceptions = Exceptions(exceptions)

    def score(self, window: Window, link_bits_per_second: NDArray[np.float64] | float) -> Scored | None:
        if (candidates := window.candidates) is None:
            return None
        past, bits = self._baseline.past(candidates), 2 ** window.features[:, COLUMN["bit_rate"]]
        features = np.hstack((window.features, change_features(candidates.rate, bits, past, link_bits_per_second)))
        scores = np.array([forest.score(features) for forest in self._forests])
        is_usual = are_usual(candidates, past)
        return Scored(candidates, features, past, scores, is_usual, scores * ~is_usual)

    def held_back(self, scored: Scored, index: int) -> str | None:
        """What keeps a candidate from a verdict of attack, where that is not the forests' scores."""
        candidates = scored.candidates
        if scored.is_usual[index]:
            return "this is the usual traffic, from the usual sources"
        if scored.suspicion[0, index] < self._accumulators[0].threshold:
            return None
        if index in self.convicted:
            return "it is covered by an exception or `allow_targets`, or is a part of another attack or its echo"
        if candidates.rate[index] < candidates.floor[index]:
            return f"it looks like a flood, but is under the floor of {candidates.floor[index]:,.0f} a second"
        return "it looks like a flood, but has not lasted long enough to be sure"

    def judgements(self, window: Window, scored: Scored | None, victims: list[Target]) -> dict[Target, Judgement]:
        were_excepted, self.excepted = self.excepted, {}
        self.suspected, self.convicted = 0, set()
        if scored is None:
            return {}
        candidates, features, past, scores = scored.candidates, scored.features, scored.past, scored.suspicion
        by_forest = zip(scores, self._accumulators, strict=True)
        if all(accumulator.is_idle and row.max() < accumulator.threshold * HOLD for row, accumulator in by_forest):
            return {}
        unusual = past.is_trusted & (candidates.rate > UNUSUAL * past.packets_per_second)
        connected = _are_connected(candidates, features)
        # Forest B's verdict only ever counts beside symptoms, so it has no need of the floor.
        a = self._accumulators[0].convict(candidates, scores[0], unusual, connected, window.end)
        b = self._accumulators[1].convict(candidates, scores[1], np.ones(len(candidates), bool), connected, window.end)
        is_pending = scores[0] >= self._accumulators[0].threshold
        is_pending[list(a)] = False
        # B lets A go first, or a flood's first moment would be named together with what only B suspects.
        b = {index: began for index, began in b.items() if not is_pending[index] or window.end - began > LONG_PATIENCE}
        self.convicted = set(a)
        for index in are_refusals(candidates, a.keys() | b.keys(), window.rows):
            a.pop(index, None)
            b.pop(index, None)
        # A's targets are folded among themselves: a prefix that only B suspects must not swallow them.
        is_answered = _are_answered(features)
        targets = {index: targets_of(candidates, index, self._scope, is_answered[index]) for index in a | b}
        by_a = _gather(candidates, {index: targets[index] for index in a}, victims)
        by_b = by_a if a.keys() == b.keys() else _gather(candidates, {index: targets[index] for index in b}, victims)
        suspects = {
            target: indices
            for target, indices in (by_b | by_a).items()
            if not self._scope.is_allowed_target(target.network)
        }
        self.suspected = len(by_a | by_b) + int(np.count_nonzero(is_pending & (candidates.level == ADDRESS)))
        if not suspects:
            return {}
        own = OwnTraffic(window, candidates, connected, self._baseline)
        completed = connected | _open_connections(candidates, features)
        floods = {
            target: name_reflectors(target, _vectors(candidates, own, completed, target, indices), window.rows)
            for target, indices in suspects.items()
        }
        self.excepted = self._exceptions.covered(floods, window.end)
        pairs = scored.scores.T.tolist()
        judgements = {}
        for target, vectors in floods.items():
            indices = suspects[target]
            if excepted := self.excepted.get(target):
                vectors = without(vectors, excepted)
                classes = {traffic_class for rows in vectors.values() for traffic_class in rows["class"].tolist()}
                indices = [index for index in indices if candidates.traffic_class[index] in classes]
            if not vectors:
                continue
            first_packet = min((a if target in by_a else b)[index] for index in indices)
            if were_excepted.get(target, set()) & vectors.keys():
                # The attack began when it outgrew its exception, however long the excepted traffic had run.
                first_packet = onset(join(list(vectors.values())))
            leading = max(indices, key=lambda index: candidates.rate[index])
            judgements[target] = Judgement(
                vectors,
                first_packet,
                scores=(max(pairs[index][0] for index in indices), max(pairs[index][1] for index in indices)),
                verdicts=(target in by_a, target in by_b),
                features=features[leading],
                unmixed=[index for index in indices if own.is_unmixed[index]],
            )
        return judgements


def _are_answered(features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mostly answered or, where samples miss each single answer, sent to a port that is seen to answer."""
    is_open = (features[:, COLUMN["served_share"]] > 0.5) & (features[:, COLUMN["unwanted_share"]] < 0.5)
    return np.asarray(is_open | (features[:, COLUMN["answered_share"]] > 0.5))


def _are_connected(candidates: Candidates, features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether the segments belong to real connections. Those come in bursts whenever pages load."""
    goes_on = features[:, COLUMN["conversation_packets"]] > 2
    asks_again = (candidates.traffic_class == TrafficClass.WEB_REQUEST.value) & goes_on
    asks_again &= features[:, COLUMN["unwanted_share"]] < 0.5
    return np.asarray(SEGMENTS[candidates.traffic_class] & (features[:, COLUMN["handshake_share"]] > 0.5) | asks_again)


def _open_connections(candidates: Candidates, features: NDArray[np.float32]) -> NDArray[np.bool_]:
    """SYNs whose handshakes nearly all complete. In samples that share is only an estimate."""
    is_seen = (features[:, COLUMN["packets_per_record"]] < 1) & (features[:, COLUMN["flow_records"]] == 0)
    completes = is_seen & (features[:, COLUMN["handshake_share"]] > 0.8)
    return np.asarray(completes & (candidates.traffic_class == TrafficClass.SYN.value))


def _gather(candidates: Candidates, found: dict[int, list[Target]], victims: list[Target]) -> dict[Target, list[int]]:
    by_target: dict[Target, list[int]] = {}
    for index, targets in found.items():
        for target in targets:
            indices = by_target.setdefault(target, [])
            if candidates.level[index] != ADDRESS:
                # The candidates come narrowest first, and a wider one holds the same packets again.
                indices[:] = [other for other in indices if not _lies_in(candidates, other, index)]
            indices.append(index)
    return fold(by_target, candidates, victims)


def _lies_in(candidates: Candidates, inner: int, outer: int) -> bool:
    level = int(candidates.level[outer])
    if candidates.traffic_class[inner] != candidates.traffic_class[outer] or candidates.level[inner] >= level:
        return False
    return bool(block_key(candidates.rows_of(inner)[:1], level) == block_key(candidates.rows_of(outer)[:1], level))


def _vectors(
    candidates: Candidates, own: OwnTraffic, connected: NDArray[np.bool_], target: Target, indices: list[int]
) -> Vectors:
    parts: dict[TrafficClass, list[Rows]] = {}
    over_connections = set()
    for index in indices:
        rows = own.rows_of(index)
        traffic_class = TrafficClass(int(rows["class"][0]))
        if target.outbound or not target.is_address:
            rows = select(rows, target.holds(rows))
        if len(rows):
            parts.setdefault(traffic_class, []).append(rows)
        if connected[index]:
            over_connections.add(traffic_class)
    return name_vectors({traffic_class: join(rows) for traffic_class, rows in parts.items()}, over_connections)

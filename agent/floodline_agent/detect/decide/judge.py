"""Judges one window: scores its candidates, debounces the scores, and gathers the convicted ones by target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.exceptions import Exceptions, Vectors, without
from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.decide.overrides import are_connected, overridden
from floodline_agent.detect.decide.verdicts import HOLD, Debouncer, onset
from floodline_agent.detect.describe.own_rate import OwnTraffic
from floodline_agent.detect.describe.targets import Target, fold, targets_of
from floodline_agent.detect.describe.vectors import name_vectors
from floodline_agent.detect.measure.baseline import Baseline, subject_keys
from floodline_agent.detect.measure.candidates import ADDRESS, Candidates, block_key
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.traffic_class import TrafficClass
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
    features: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    # Its candidates that hold next to nothing but the attack.
    unmixed: list[int] = field(default_factory=list)


class Judge:
    def __init__(self, forests: Sequence[Forest], scope: Scope, baseline: Baseline) -> None:
        self._forests, self._scope, self._baseline = forests, scope, baseline
        self._debouncers = [Debouncer(forest.manifest.threshold) for forest in forests]
        self._exceptions = Exceptions()
        # The targets whose floods an exception covered in the last window.
        self.excepted: dict[Target, set[str]] = {}
        # The last window's suspect targets, and the classes that were on their way to an attack verdict.
        self.suspected = 0

    def set_exceptions(self, exceptions: Iterable[TrafficException]) -> None:
        self._exceptions = Exceptions(exceptions)

    def score(self, window: Window) -> NDArray[np.float32]:
        """A row for each forest, a column for each candidate."""
        if window.candidates is None:
            return np.zeros((2, 0), np.float32)
        scores = np.array([forest.score(window.features) for forest in self._forests])
        if scores.any():
            scores[overridden(window.features)] = 0
        return scores

    def judgements(self, window: Window, scores: NDArray[np.float32], victims: list[Target]) -> dict[Target, Judgement]:
        were_excepted, self.excepted = self.excepted, {}
        self.suspected = 0
        if (candidates := window.candidates) is None:
            return {}
        by_forest = zip(scores, self._debouncers, strict=True)
        if all(debouncer.is_idle and row.max() < debouncer.threshold * HOLD for row, debouncer in by_forest):
            return {}
        usual = self._baseline.class_rates(subject_keys(candidates.first_rows), candidates.traffic_class)
        unusual = (candidates.level == ADDRESS) & (candidates.rate > UNUSUAL * usual)
        connected = are_connected(window.features)
        # Forest B's verdict only ever counts beside symptoms, so it has no need of the floor.
        a = self._debouncers[0].convict(candidates, scores[0], unusual, connected, window.end)
        b = self._debouncers[1].convict(candidates, scores[1], np.ones(len(candidates), bool), connected, window.end)
        # A's targets are folded among themselves: a prefix that only B suspects must not swallow them.
        targets = {index: targets_of(candidates, index, self._scope) for index in a | b}
        by_a = _gather(candidates, {index: targets[index] for index in a}, victims)
        by_b = by_a if a.keys() == b.keys() else _gather(candidates, {index: targets[index] for index in b}, victims)
        suspects = {
            target: indices
            for target, indices in (by_b | by_a).items()
            if not self._scope.is_allowed_target(target.network)
        }
        is_pending = (scores[0] >= self._debouncers[0].threshold) & (candidates.level == ADDRESS)
        is_pending[list(a)] = False
        self.suspected = len(by_a | by_b) + int(np.count_nonzero(is_pending))
        if not suspects:
            return {}
        own = OwnTraffic(window, candidates, connected, self._baseline)
        floods = {target: _vectors(candidates, own, connected, target, indices) for target, indices in suspects.items()}
        self.excepted = self._exceptions.covered(floods, window.end)
        features, pairs = window.features[:, self._forests[0].columns], scores.T.tolist()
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
    over_connections = True
    for index in indices:
        rows = own.rows_of(index)
        traffic_class = TrafficClass(int(rows["class"][0]))
        if target.outbound or not target.is_address:
            rows = select(rows, target.holds(rows))
        if len(rows):
            parts.setdefault(traffic_class, []).append(rows)
        if traffic_class == TrafficClass.WEB_REQUEST:
            over_connections = bool(connected[index])
    return name_vectors({traffic_class: join(rows) for traffic_class, rows in parts.items()}, over_connections)

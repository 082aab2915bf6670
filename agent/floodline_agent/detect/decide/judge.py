"""Judges one window: scores its groups, casts the ballots, and gathers the convicted ones by target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.exceptions import Exceptions, Vectors, without
from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.decide.overrides import are_connected, excused
from floodline_agent.detect.decide.verdicts import HOLD, Ballots, onset
from floodline_agent.detect.describe.own_rate import OwnTraffic
from floodline_agent.detect.describe.targets import Target, fold, targets_of
from floodline_agent.detect.describe.vectors import name_vectors
from floodline_agent.detect.measure.baseline import Baseline, subject_keys
from floodline_agent.detect.measure.candidates import ADDRESS, Groups, block_key
from floodline_agent.detect.measure.sample import Rows, join, select
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.traffic_class import Lane
from floodline_agent.detect.measure.windows import Window
from floodline_proto.v1.report_pb2 import TrafficException

# Traffic below its floor can get forest A's ballot if it is this many times the usual.
UNUSUAL = 10


@dataclass(slots=True)
class Verdict:
    """On one suspect target. Pairs are for forests A and B."""

    # The attack's own traffic, with weights per second.
    vectors: Vectors
    first_packet: float
    scores: tuple[float, float] = (0, 0)
    ballots: tuple[bool, bool] = (False, False)
    over_ceiling: bool = False
    features: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    # Its groups that hold next to nothing but the attack.
    unmixed: list[int] = field(default_factory=list)


class Judge:
    def __init__(self, forests: Sequence[Forest], scope: Scope, baseline: Baseline) -> None:
        self._forests, self._scope, self._baseline = forests, scope, baseline
        self._ballots = [Ballots(forest.manifest.threshold) for forest in forests]
        self._exceptions = Exceptions()
        # The targets whose floods an exception covered in the last window.
        self.excepted: dict[Target, set[str]] = {}
        # The last window's suspect targets, and the lanes that were on their way to a ballot.
        self.suspected = 0

    def set_exceptions(self, exceptions: Iterable[TrafficException]) -> None:
        self._exceptions = Exceptions(exceptions)

    def score(self, window: Window) -> NDArray[np.float32]:
        """A row for each forest, a column for each group."""
        if window.groups is None:
            return np.zeros((2, 0), np.float32)
        scores = np.array([forest.score(window.features) for forest in self._forests])
        if scores.any():
            scores[excused(window.features)] = 0
        return scores

    def verdicts(self, window: Window, scores: NDArray[np.float32], victims: list[Target]) -> dict[Target, Verdict]:
        were_excepted, self.excepted = self.excepted, {}
        self.suspected = 0
        if (groups := window.groups) is None:
            return {}
        if all(
            row.max() < ballots.threshold * HOLD and ballots.is_idle
            for row, ballots in zip(scores, self._ballots, strict=True)
        ):
            return {}
        subjects = subject_keys(groups.rows.take(groups.starts[:-1]))
        unusual = (groups.level == ADDRESS) & (groups.rate > UNUSUAL * self._baseline.lane_rates(subjects, groups.lane))
        connected = are_connected(window.features)
        # Forest B's ballot only ever counts beside symptoms, so it has no need of the floor.
        a = self._ballots[0].cast(groups, scores[0], unusual, connected, window.end)
        b = self._ballots[1].cast(groups, scores[1], np.ones(len(groups), bool), connected, window.end)
        # A's targets are folded among themselves: a prefix that only B suspects must not swallow them.
        targets = {index: targets_of(groups, index, self._scope) for index in a | b}
        by_a = _gather(groups, {index: targets[index] for index in a}, victims)
        by_b = by_a if a.keys() == b.keys() else _gather(groups, {index: targets[index] for index in b}, victims)
        suspects = {
            target: indices
            for target, indices in (by_b | by_a).items()
            if not self._scope.is_allowed_target(target.network)
        }
        is_pending = (scores[0] >= self._ballots[0].threshold) & (groups.level == ADDRESS)
        is_pending[list(a)] = False
        self.suspected = len(by_a | by_b) + int(np.count_nonzero(is_pending))
        if not suspects:
            return {}
        own = OwnTraffic(window, groups, connected, self._baseline)
        floods = {target: _vectors(groups, own, connected, target, indices) for target, indices in suspects.items()}
        self.excepted = self._exceptions.covered(floods, window.end)
        features, pairs = window.features[:, self._forests[0].columns], scores.T.tolist()
        verdicts = {}
        for target, vectors in floods.items():
            indices = suspects[target]
            if excepted := self.excepted.get(target):
                vectors = without(vectors, excepted)
                lanes = {lane for rows in vectors.values() for lane in rows["lane"].tolist()}
                indices = [index for index in indices if groups.lane[index] in lanes]
            if not vectors:
                continue
            first_packet = min((a if target in by_a else b)[index] for index in indices)
            if were_excepted.get(target, set()) & vectors.keys():
                # The attack began when it outgrew its exception, however long the excepted traffic had run.
                first_packet = onset(join(list(vectors.values())))
            leading = max(indices, key=lambda index: groups.rate[index])
            verdicts[target] = Verdict(
                vectors,
                first_packet,
                scores=(max(pairs[index][0] for index in indices), max(pairs[index][1] for index in indices)),
                ballots=(target in by_a, target in by_b),
                features=features[leading],
                unmixed=[index for index in indices if own.is_unmixed[index]],
            )
        return verdicts


def _gather(groups: Groups, convicted: dict[int, list[Target]], victims: list[Target]) -> dict[Target, list[int]]:
    by_target: dict[Target, list[int]] = {}
    for index, targets in convicted.items():
        for target in targets:
            indices = by_target.setdefault(target, [])
            if groups.level[index] != ADDRESS:
                # The groups come narrowest first, and a wider one holds the same packets again.
                indices[:] = [other for other in indices if not _lies_in(groups, other, index)]
            indices.append(index)
    return fold(by_target, groups, victims)


def _lies_in(groups: Groups, inner: int, outer: int) -> bool:
    level = int(groups.level[outer])
    if groups.lane[inner] != groups.lane[outer] or groups.level[inner] >= level:
        return False
    return bool(block_key(groups.rows_of(inner)[:1], level) == block_key(groups.rows_of(outer)[:1], level))


def _vectors(
    groups: Groups, own: OwnTraffic, connected: NDArray[np.bool_], target: Target, indices: list[int]
) -> Vectors:
    parts: dict[Lane, list[Rows]] = {}
    over_connections = True
    for index in indices:
        rows = own.rows_of(index)
        lane = Lane(int(rows["lane"][0]))
        if target.outbound or not target.is_address:
            rows = select(rows, target.holds(rows))
        if len(rows):
            parts.setdefault(lane, []).append(rows)
        if lane == Lane.WEB_REQUEST:
            over_connections = bool(connected[index])
    return name_vectors({lane: join(rows) for lane, rows in parts.items()}, over_connections)

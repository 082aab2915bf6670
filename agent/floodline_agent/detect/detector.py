"""The packet witness as the agent and file analysis use it. It does no I/O after loading, and reads no clock."""

import math
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.decide.accumulator import HOLD, onset
from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.decide.judge import Judge, Judgement, Scored
from floodline_agent.detect.decide.links import Links
from floodline_agent.detect.decide.steady import Probation
from floodline_agent.detect.decide.surges import Surges
from floodline_agent.detect.decide.thresholds import AddressRates, Ceilings, per_second, rates
from floodline_agent.detect.describe.own_rate import own_rates
from floodline_agent.detect.describe.quiet import QUIET_TARGETS, periods_of
from floodline_agent.detect.describe.reasons import Facts
from floodline_agent.detect.describe.suspects import Suspects
from floodline_agent.detect.describe.targets import Target
from floodline_agent.detect.describe.vectors import name_bulk
from floodline_agent.detect.follower import Follower
from floodline_agent.detect.measure.candidates import ADDRESS
from floodline_agent.detect.measure.hashing import group
from floodline_agent.detect.measure.lulls import Leeway
from floodline_agent.detect.measure.sample import NO_ROWS, Rows, join, select
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.ticks import Event, Ticker
from floodline_agent.detect.measure.usual.baseline import Baseline, Usual, frozen_rows, subject_keys
from floodline_agent.detect.measure.windows import Chunk, Rest, Window, WindowBuilder
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_proto.reports import MOST_SUSPECTS, QUIET_PERIOD, report_rank
from floodline_proto.v1.packets_pb2 import PacketEvidence, TargetWindow
from floodline_proto.v1.report_pb2 import TrafficException

# A lull's usual and longest seconds. Nobody waits for the news in a file.
_LIVE_LULL, _FILE_LULL = (10, 10), (2 * QUIET_PERIOD, 20 * QUIET_PERIOD)
# A baseline learns nothing from an address while either forest scores it this high.
_DOUBTFUL = 0.5


class PacketWitness:
    def __init__(
        self, settings: PacketSettings, *, own_addresses: Iterable[object] = (), models: Path | None = None
    ) -> None:
        forests = [Forest(name, models) for name in FOREST_NAMES]
        self.model_versions = {forest.manifest.name: forest.manifest.version for forest in forests}
        self.link_bits_per_second = 0.0
        self.reads_file = False
        self.follower: Follower | None = None
        self._scope = Scope(settings, own_addresses)
        self._ceilings = Ceilings(settings.ceilings)
        self.links = Links(settings.links)
        self._surges = Surges(self._scope)
        self._ticker = Ticker()
        self._windows = WindowBuilder(self._scope)
        self._baseline = Baseline()
        self._judge = Judge(forests, self._scope, self._baseline)
        self._suspects = Suspects(self._baseline, forests[0].columns)
        self._probation = Probation(self._baseline)
        self._frozen = NetworkSet()
        self._has_candidates = False
        # A window that is found calm is the next to be judged.
        self._scored_ahead: Scored | None = None

    def feed(self, packets: Packets) -> list[PacketEvidence]:
        """Evidence for the steps that these packets' times complete. The packets may be held for a few seconds."""
        return self._run(self._ticker.feed(packets))

    def advance(self, now: float) -> list[PacketEvidence]:
        """Evidence for the step that has ended by `now`, where no later packet came to end it."""
        return self._run(self._ticker.advance(now))

    def finish(self) -> list[PacketEvidence]:
        """Evidence for a file's last, partial window."""
        return self._run(self._ticker.finish()) + [self._evidence(window) for window in self._windows.catch_up()]

    def set_exceptions(self, exceptions: Iterable[TrafficException]) -> None:
        """Replace the rulings that a vector on a target is a false alarm."""
        self._judge.set_exceptions(exceptions)

    def freeze(self, targets: Iterable[str]) -> None:
        """Replace the targets whose baselines learn nothing. Those that are suspect here are frozen anyway."""
        self._frozen = NetworkSet(ip_network(target, strict=False) for target in targets)

    def set_own_addresses(self, addresses: Iterable[object]) -> None:
        self._scope.set_own_addresses(addresses)

    def dump_state(self) -> bytes:
        return self._baseline.dump()

    def load_state(self, state: bytes) -> None:
        """Raises FloodlineError, and changes nothing, if the state is damaged or of another format."""
        self._baseline.load(state)

    @property
    def rows_to_next_chunk(self) -> int:
        """A batch that ends a chunk lets the next batch be a chunk by itself, which is then not copied."""
        return self._ticker.rows_to_next_chunk

    @property
    def unmatched_share(self) -> float:
        return self._scope.unmatched_share

    def _run(self, events: Iterator[Event]) -> list[PacketEvidence]:
        evidence: list[PacketEvidence] = []
        for seen in self._windows.feed(events):
            if isinstance(seen, Chunk):
                self._suspects.count_sources(seen)
                if self.follower:
                    self.follower.saw(seen)
            elif isinstance(seen, Rest):
                evidence += self._lull_evidence(seen)
            else:
                evidence.append(self._evidence(seen))
        return evidence

    def _lull_evidence(self, rest: Rest) -> Iterator[PacketEvidence]:
        lull, baseline = rest.lull, self._baseline
        for period in periods_of(lull, self._scope.inbound(lull.packets), rest.window):
            yield PacketEvidence(
                start=period.start,
                end=period.end,
                packets_per_second=period.packets,
                bits_per_second=period.bits,
                link_bits_per_second=self.link_bits_per_second,
                targets=[
                    self._window(one.target, one.packets, one.bits, baseline.usual(one.key)) for one in period.busiest
                ],
            )
        baseline.learn(rest.rows, lull.start, lull.end, frozen_rows(rest.rows, (), self._frozen))
        if self._has_candidates:
            baseline.regulars.note(rest.rows)

    def _score(self, window: Window) -> Scored | None:
        return self._judge.score(window, self.links.capacities(window.candidates, self.link_bits_per_second))

    def _is_doubted(self, scored: Scored | None) -> bool:
        return scored is not None and bool((scored.scores >= _DOUBTFUL * HOLD).any())

    def _finds_calm(self, window: Window) -> bool:
        if is_calm := not self._is_doubted(scored := self._score(window)):
            self._scored_ahead = scored
        return is_calm

    def _leeway(self, scored: Scored | None, end: float) -> Leeway | None:
        """For traffic after this window to go unjudged for a while. There is none while anything is in doubt."""
        is_doubted = self._is_doubted(scored) or self._surges.is_timing(end)
        if (
            is_doubted
            or self._suspects.targets
            or self._windows.has_waiting_requests
            or self._windows.breadth.is_wide_attack
        ):
            return None
        bits = min(self._ceilings.lowest_bits, self.links.least_to_fill(self.link_bits_per_second))
        # A window may lie across two seconds.
        return Leeway(*(_FILE_LULL if self.reads_file else _LIVE_LULL), self._ceilings.lowest_packets / 2, bits / 2)

    def _evidence(self, window: Window) -> PacketEvidence:
        end = window.end
        self._suspects.forget(end)
        scored, self._scored_ahead = self._scored_ahead or self._score(window), None
        if scored:
            self._windows.streams_are_calm = bool(scored.scores.max() < _DOUBTFUL)
        judgements = self._judge.judgements(window, scored, self._suspects.targets)
        convicted = [judgement for judgement in judgements.values() if judgement.verdicts[0]]
        # Thinning a class that honest clients share would lose their handshakes, and they would then look forged.
        unmixed = [index for judgement in convicted for index in judgement.unmixed]
        self._windows.thinner.set_floods(window.candidates, unmixed)
        # A step with next to no traffic is longer than the window, and says more about the rate.
        rows = window.fresh if len(window.fresh) > 2 * len(window.rows) else window.rows
        addresses = AddressRates(rows, end)
        over_ceiling = [t for t in self._ceilings.passed(rows, end) if not self._scope.is_allowed_target(t.network)]
        for target in over_ceiling[:MOST_SUSPECTS]:
            _add_ceiling(judgements, target, addresses.rows_of(target), end)
        breadth = self._windows.breadth
        was_wide = breadth.is_wide
        breadth.follow(max(window.census.busy, len(over_ceiling)), self._judge.suspected + len(over_ceiling), end)
        self._ticker.flooded = bool(convicted) or breadth.is_wide
        self._ticker.steady = breadth.is_wide and breadth.is_wide_attack
        evidence = PacketEvidence(start=window.start, end=end, link_bits_per_second=self.link_bits_per_second)
        evidence.packets_per_second, evidence.bits_per_second = rates(select(rows, ~rows["outbound"]), end)
        suspects = [(t, self._suspect(t, judgement, addresses.rows_of(t), end)) for t, judgement in judgements.items()]
        suspects.sort(key=lambda suspect: report_rank(suspect[1]), reverse=True)
        reported = dict(suspects[:MOST_SUSPECTS])
        self._suspects.describe(reported, judgements, self._windows.recent, end)
        evidence.targets.extend(reported.values())
        if self.follower:
            self.follower.judged({target: judgements[target] for target in reported}, self._windows.recent, end)
        evidence.targets_cut = len(suspects[MOST_SUSPECTS:]) + len(over_ceiling[MOST_SUSPECTS:])
        if was_wide and breadth.is_wide_attack:
            # Among so many victims, a busy class that found no room is likely one more.
            evidence.targets_cut += window.census.cut
        evidence.targets.extend(self._quiet(addresses, scored, judgements))
        self.links.report(window, evidence, self._judge.excepted)
        if scored:
            evidence.surges.extend(self._surges.find(window, scored, self._judge.convicted))
        if not window.is_cut_short:
            self._learn(window, scored)
        leeway, self._has_candidates = self._leeway(scored, end), scored is not None
        self._ticker.lulls.leeway = None if breadth.is_wide else leeway
        # A burst could pass a ceiling or fill a link across two windows that do not overlap.
        may_stride = self.reads_file and leeway and min(leeway.packets, leeway.bits) == math.inf
        self._windows.finds_calm = self._finds_calm if may_stride else None
        return evidence

    def _suspect(self, target: Target, judgement: Judgement, mine: Rows, end: float) -> TargetWindow:
        packets, bits = rates(mine, end)
        if judgement.over_ceiling:
            own_packets, own_bits = rates(select(mine, ~mine["allowed"]), end)
        else:
            own_packets, own_bits = own_rates(judgement.vectors, mine, end)
        usual = self._baseline.usual(target.key) if target.is_address else self._baseline.usual_in(target.addresses)
        # In a long window, older honest traffic would spread the flood over seconds that it did not last.
        window = self._window(target, max(packets, own_packets), max(bits, own_bits), usual)
        window.attack_packets_per_second, window.attack_bits_per_second = own_packets, own_bits
        window.forest_a.score, window.forest_b.score = judgement.scores
        window.forest_a.attack, window.forest_b.attack = judgement.verdicts
        window.over_ceiling = judgement.over_ceiling
        return window

    def _quiet(
        self, addresses: AddressRates, scored: Scored | None, suspects: dict[Target, Judgement]
    ) -> Iterator[TargetWindow]:
        """The busiest other addresses, and the nearest miss."""
        taken = {target.key for target in suspects if target.is_address}
        if suspects:
            addresses.discount_luck()
        busiest = addresses.busiest(QUIET_TARGETS + len(suspects))
        listed = [index for index in busiest if addresses.keys[index] not in taken][:QUIET_TARGETS]
        likeliest = _likeliest_classes(scored) if scored else {}
        nearest = next((key for key in reversed(likeliest) if key not in taken), None)
        if nearest is not None:
            listed += np.flatnonzero(addresses.keys == nearest).tolist()
        for index in dict.fromkeys(listed):
            target, key = addresses.target(index), addresses.keys[index]
            window = self._window(target, addresses.packets[index], addresses.bits[index], self._baseline.usual(key))
            if scored and (candidate := likeliest.get(key)) is not None:
                window.forest_a.score, window.forest_b.score = scored.scores[:, candidate].tolist()
                if key == nearest:
                    held_back = self._judge.held_back(scored, candidate)
                    window.reasons.extend(Facts(scored.features[candidate]).against_attack(held_back))
            yield window

    def _window(self, target: Target, packets: float, bits: float, usual: Usual) -> TargetWindow:
        return TargetWindow(
            target=target.name,
            outbound=target.outbound,
            local=self._scope.is_local(target.network),
            packets_per_second=packets,
            bits_per_second=bits,
            usual_packets_per_second=usual.packets_per_second,
            usual_bits_per_second=usual.bits_per_second,
        )

    def _learn(self, window: Window, scored: Scored | None) -> None:
        self._probation.begin(window.start)
        suspects = [*self._suspects.targets, *self._judge.excepted]
        keys = [target.key for target in suspects if target.is_address]
        if scored:
            candidates, first = scored.candidates, scored.candidates.first_rows
            doubted = (scored.suspicion >= _DOUBTFUL).any(axis=0) & (candidates.level == ADDRESS)
            if doubted.any():
                keys += list(subject_keys(first)[doubted])
                excepted = {target.key for target in self._judge.excepted if target.is_address}
                self._probation.follow(candidates, scored.features, scored.past, doubted, excepted, window.end)
        prefixes = NetworkSet(target.network for target in suspects if not target.is_address)

        def frozen(rows: Rows) -> NDArray[np.bool_]:
            mask = frozen_rows(rows, keys, self._frozen)
            return mask | prefixes.contains(rows["dst_hi"], rows["dst_lo"]) if prefixes else mask

        self._baseline.learn(window.fresh, window.start, window.end, frozen(window.fresh))
        if scored:
            self._baseline.learn_busy(candidates, ~frozen(first))


def _add_ceiling(judgements: dict[Target, Judgement], target: Target, traffic: Rows, end: float) -> None:
    passed = per_second(select(traffic, ~traffic["allowed"]), end)
    judgement = judgements.setdefault(target, Judgement({}, onset(passed)))
    judgement.over_ceiling = True
    if judgement.vectors:
        # All of it passed the ceiling, so what no forest convicted is a part of the attack too.
        passed = select(passed, ~np.isin(passed["class"], join(list(judgement.vectors.values()))["class"]))
    for name, rest in name_bulk(passed).items():
        judgement.vectors[name] = join([judgement.vectors.get(name, NO_ROWS), rest])


def _likeliest_classes(scored: Scored) -> dict[np.uint64, int]:
    """For each address, its candidate with the highest score. The addresses are in rising order of that."""
    order = np.argsort(-scored.scores.max(axis=0), kind="stable")
    order = order[scored.candidates.level[order] == ADDRESS]
    keys = subject_keys(scored.candidates.first_rows)[order]
    first = np.sort(group(keys)[1])[::-1]
    return dict(zip(keys[first], order[first].tolist(), strict=True))

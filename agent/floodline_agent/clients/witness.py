"""The witness as the agent and file analysis use it. It does no I/O and reads no clock."""

import math
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_network
from itertools import pairwise

import numpy as np

from floodline_agent.clients.attacks import Attacks
from floodline_agent.clients.exchanges import Exchanges, Tries
from floodline_agent.clients.honest import tally
from floodline_agent.clients.lanes import NO_ROWS, Lanes
from floodline_agent.clients.outcomes import Outcome
from floodline_agent.clients.ports import HISTORY, Ports
from floodline_agent.clients.regulars import LONG_STEP, Regulars
from floodline_agent.clients.review import Review
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence

# A step lasts a second during a flood or trouble. Otherwise it lasts the longer, the fewer rows it holds.
_STEP_OF_ROWS = {8192: 1, 400: 5, 40: 10, 0: 15}
# After this long with no trouble, a file is reviewed in long steps. Many of those are settled together while they have
# few rows. Where a try failed or was slow, the reviews are as frequent as ever.
_CALM_FOR, _FEW_ROWS, _MOST_ROWS, _MOST_TOGETHER = 120, 256, 16384, 10
_SLOW = 1.0
# A flood is held against the seconds just before it while it is young. After that the usual follows the time of day.
_BEFORE, _YOUNG = 15, 120
# Bots that are answered take these seconds to stand out.
_UNNOTICED = 2
# A packet that is later than this starts a new run of time.
_LATE = 5


class ClientWitness:
    def __init__(self, settings: PacketSettings, *, reads_file: bool = False) -> None:
        """With no protected networks and no addresses of its own, it follows every server in the packets."""
        self._settings = settings
        self.lanes, self.attacks = Lanes(), Attacks()
        self._ports = Ports()
        self._exchanges = Exchanges(settings, self._ports.patience)
        self._regulars = Regulars(self.lanes.favoured)
        self._start: int | None = None
        self._second, self._latest = 0, 0.0
        self._whole_from = 0
        self._reads_file, self._calm = reads_file, 0
        self._review = Review(self._ports, self.lanes)

    def set_own_addresses(self, addresses: Iterable[IPv4Address | IPv6Address]) -> None:
        self._exchanges.protected = NetworkSet(self._settings.protect or map(ip_network, addresses))

    @property
    def ports_cut(self) -> int:
        """How often a port that served somebody found no room."""
        return self._ports.cut

    def hear(self, evidence: Iterable[PacketEvidence]) -> None:
        """The detector's verdicts, before the packets that they are about or soon after."""
        self.attacks.hear(evidence)

    def feed(self, packets: Packets) -> list[Condition]:
        """Takes every packet of the pairs that `lanes` follows."""
        if not len(packets):
            return []
        if (second := int(packets.time.min())) == int(packets.time.max()):
            runs = [(0, second)]
        else:
            seconds = packets.time.astype(np.int64)
            starts = np.concatenate(([0], np.flatnonzero(seconds[1:] != seconds[:-1]) + 1))
            runs = list(zip(starts.tolist(), seconds[starts].tolist(), strict=True))
        conditions, added, held, self._latest = [], 0, self.lanes.held, float(packets.time[-1])
        for row, second in runs:
            if self._ends_step(second, held + row - added):
                self._add(packets, added, row)
                conditions += self._close(second)
                added, held = row, 0
            if self._start is None:
                self._start = self._second = self._whole_from = second
            self._second = max(self._second, second)
        self._add(packets, added, len(packets))
        return conditions

    def advance(self, now: float) -> list[Condition]:
        """For a live source, in which no packet is news too."""
        second = int(now)
        if self._start is not None and 0 < second - self._second <= _LATE:
            self._second = second - 1
        return self._close(second) if self._ends_step(second, self.lanes.held) else []

    def finish(self) -> list[Condition]:
        """The rest of a file. Its last second counts only if it is nearly whole."""
        end = int(self._latest + 0.1)
        return self._close(end) if self._start is not None and self._start < end <= self._second + 1 else []

    def missed(self, until: float) -> list[Condition]:
        """Packets after those that were fed are lost. Their clients must not seem to have vanished, or to wait."""
        has_whole_seconds = self._start is not None and max(self._start, self._whole_from) < self._second
        conditions = self._close(self._second) if has_whole_seconds else []
        self._whole_from = math.ceil(until)
        return conditions

    def _ends_step(self, second: int, rows: int) -> bool:
        if self._start is None or self._start - _LATE <= second <= self._second:
            return False
        if self._calm < _CALM_FOR or rows >= _MOST_ROWS:
            length = _usual_step(rows)
        else:
            length = LONG_STEP * (_MOST_TOGETHER if rows < _FEW_ROWS and second - self._second < LONG_STEP else 1)
        return not 0 <= second - self._start < length or self._review.finds_trouble or self.attacks.are_near(second)

    def _add(self, packets: Packets, start: int, stop: int) -> None:
        if start < stop and self._start is not None:
            part = packets if stop - start == len(packets) else packets.take(slice(start, stop))
            self.lanes.add(part, self._second + 1 - self._start)

    def _close(self, following: int) -> list[Condition]:
        """Ends the step. The next begins at `following`, unless a short silence is between them."""
        assert self._start is not None
        is_unbroken = self._start < following <= self._second + HISTORY // 2
        start, now = self._start, following if is_unbroken else self._second + 1
        self._start = self._second = following
        exchanges, conditions = self._exchanges, []
        rows = self.lanes.take(exchanges.waiting)
        if self._whole_from > start:
            rows, exchanges.waiting = rows.compress(rows["time"] >= self._whole_from), NO_ROWS
        tries = exchanges.settle(rows, now) if len(rows) else None
        every = self._review_every(tries, len(rows), now - start)
        for begin, end in pairwise([start, *range(start + every, now, every), now]):
            span = begin if begin > start else -math.inf, end if end < now else math.inf
            conditions += self._take_in(tries and tries.between(*span), begin, end)
        is_calm = self._reads_file and not (self._review.finds_trouble or self.attacks.by_target)
        self._calm = self._calm + now - start if is_calm else 0
        self._regulars.review(now)
        exchanges.waiting = self.lanes.followed(exchanges.waiting) if is_unbroken else NO_ROWS
        self.lanes.relax(now - start)
        if not is_unbroken:
            self._whole_from = following
        return conditions

    def _review_every(self, tries: Tries | None, rows: int, seconds: int) -> int:
        if self._calm < _CALM_FOR or not (tries or self._ports.ports):
            return max(seconds, 1)
        if tries and ((tries.outcome != Outcome.SERVED) | (tries.wait > _SLOW)).any():
            return next(step for least, step in _STEP_OF_ROWS.items() if rows * step >= least * seconds)
        return LONG_STEP

    def _take_in(self, tries: Tries | None, start: int, now: int) -> list[Condition]:
        ports = self._ports
        ports.advance(now, max(0, now - max(start, self._whole_from)))
        self._follow_attacks(now)
        if tries:
            tally(tries, self.lanes.weights(tries.rows), ports, self._regulars)
        self._set_floods_apart(now)
        has_news = tries or self._review.finds_trouble or self.attacks.by_target
        return self._review.conditions(now - start) if ports.ports and has_news else []

    def _follow_attacks(self, now: int) -> None:
        were_any = bool(self.attacks.by_target)
        for attack in self.attacks.advance(now):
            self._regulars.forget_since(max(attack.start - _UNNOTICED, now - HISTORY))
        for port in self._ports.ports if were_any or self.attacks.by_target else ():
            port.attack = self.attacks.on(port.address)
            if port.attack is None:
                port.before = None

    def _set_floods_apart(self, now: int) -> None:
        for index, port in enumerate(self._ports.ports if self.attacks.by_target else ()):
            if port.attack and now - port.attack.start <= _YOUNG:
                if port.before is None:
                    calm_until = port.attack.start - (_UNNOTICED if port.attack.is_over_connections else 0)
                    port.before = self._ports.calm_before(index, calm_until, _BEFORE)
                self._ports.mark_trouble(index, max(now - port.attack.start, 1))
            elif not port.is_failing:
                port.before = None


def _usual_step(rows: int) -> int:
    return next(seconds for least, seconds in _STEP_OF_ROWS.items() if rows >= least)

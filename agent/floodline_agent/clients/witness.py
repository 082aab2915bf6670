"""The witness as the agent and file analysis use it. It does no I/O and reads no clock."""

import math
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_network

import numpy as np

from floodline_agent.clients.attacks import Attacks
from floodline_agent.clients.exchanges import FAILURES, Exchanges, Outcome
from floodline_agent.clients.honest import tally
from floodline_agent.clients.lanes import NO_ROWS, QUERIES, TALK, Lanes
from floodline_agent.clients.ports import DOUBTFUL, HISTORY, SECONDS, VISITORS, Ports, Tally
from floodline_agent.clients.regulars import Regulars
from floodline_agent.clients.verdict import VANISHED, Seen, Verdict, failures, judge, typical_wait
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import NetworkSet, Packets
from floodline_proto.conditions import PACKETS
from floodline_proto.service import measured
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence

# A step lasts a second during a flood or trouble, and otherwise this long.
_CALM_STEP = 5
_ROWS_IN_A_STEP = 4096
# The longer window is for a port with few clients.
_WINDOW, _LONG_WINDOW, _FEW_TRIES = 10, 28, 6
# Clients that were on their way when a flood began say nothing of it.
_ONSET, _SHORTEST_WINDOW = 1, 4
# In each step, these many ports are judged: those with failures or under attack, and then the busiest few.
_MOST_JUDGED, _BUSIEST = 32, 3
# A packet that is later than this starts a new run of time.
_LATE = 5


class ClientWitness:
    def __init__(self, settings: PacketSettings) -> None:
        """With no protected networks and no addresses of its own, it follows every server in the packets."""
        self._settings = settings
        self.lanes, self.attacks = Lanes(), Attacks()
        self._ports = Ports()
        self._exchanges = Exchanges(settings, self._ports.patience)
        self._regulars = Regulars(self.lanes.favoured)
        self._start: int | None = None
        self._second, self._latest = 0, 0.0
        self._whole_from = 0
        self._is_alert = False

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
            starts = np.flatnonzero(np.diff(seconds, prepend=-1))
            runs = list(zip(starts.tolist(), seconds[starts].tolist(), strict=True))
        conditions, added, self._latest = [], 0, float(packets.time[-1])
        for row, second in runs:
            if self._ends_step(second, row - added):
                self._add(packets, added, row)
                added = row
                conditions += self._close(second)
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
        return self._close(second) if self._ends_step(second, 0) else []

    def finish(self) -> list[Condition]:
        """The rest of a file. Its last second counts only if it is nearly whole."""
        end = int(self._latest + 0.1)
        return self._close(end) if self._start is not None and self._start < end <= self._second + 1 else []

    def missed(self, now: float) -> None:
        """Packets were lost on their way to us. Their clients must not seem to have vanished, or to wait."""
        self._whole_from = math.ceil(now)

    def _ends_step(self, second: int, rows: int) -> bool:
        if self._start is None or self._start - _LATE <= second <= self._second:
            return False
        is_due = not 0 <= second - self._start < _CALM_STEP or self.lanes.held + rows >= 8 * _ROWS_IN_A_STEP
        return is_due or self._is_alert or self.lanes.held >= _ROWS_IN_A_STEP or self.attacks.are_near(second)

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
        ports, exchanges = self._ports, self._exchanges
        ports.advance(now, max(0, now - max(start, self._whole_from)))
        self._follow_attacks(now)
        rows = self.lanes.take(exchanges.waiting)
        if self._whole_from > start:
            rows, exchanges.waiting = rows.compress(rows["time"] >= self._whole_from), NO_ROWS
        if len(rows) and (tries := exchanges.settle(rows, now)):
            tally(tries, self.lanes.weights(tries.rows), ports, self._regulars)
        conditions = self._conditions(now, now - start) if ports.ports else []
        self._regulars.review(now)
        exchanges.waiting = self.lanes.followed(exchanges.waiting) if is_unbroken else NO_ROWS
        self.lanes.relax(now - start)
        if not is_unbroken:
            self._whole_from = following
        return conditions

    def _follow_attacks(self, now: int) -> None:
        were_any = bool(self.attacks.by_target)
        for attack in self.attacks.advance(now):
            self._regulars.forget_since(max(attack.start, now - HISTORY))
        if were_any or self.attacks.by_target:
            for port in self._ports.ports:
                port.attack = self.attacks.on(port.address)

    def _conditions(self, now: int, step: int) -> list[Condition]:
        ports, recent = self._ports.ports, self._ports.recent(_WINDOW)
        failed = recent[:, FAILURES.start : FAILURES.stop].sum(axis=1) + recent[:, DOUBTFUL]
        is_urgent = np.array([port.is_failing or port.attack is not None for port in ports])
        is_urgent |= failed > np.maximum(0.1 * recent[:, Outcome.SERVED], 1)
        order = np.lexsort((-recent[:, VISITORS], np.array([not port.is_failing for port in ports]), ~is_urgent))
        chosen = order[: min(np.count_nonzero(is_urgent) + _BUSIEST, _MOST_JUDGED)].tolist()
        judged = [(index, *self._judge(index, now)) for index in chosen if is_urgent[index] or recent[index, VISITORS]]
        # A choked link spares no port. Where another is served, visitors that only stay away have just left.
        well = {ports[index].address for index, verdict, _ in judged if verdict and not verdict.is_failing}
        conditions = []
        for index, verdict, seconds in judged:
            port = ports[index]
            if verdict and verdict.is_failing and verdict.cause == VANISHED and port.address in well:
                verdict = None if not recent[index, DOUBTFUL] else verdict
            was_failing, port.is_failing = port.is_failing, bool(verdict and verdict.is_failing)
            if port.is_failing or (port.attack and not verdict):
                self._ports.mark_trouble(index, max(seconds if port.is_failing else step, 1))
            if verdict:
                conditions += self._condition(index, verdict, seconds, was_failing)
        self._is_alert = any(ports[index].is_failing for index in chosen)
        return conditions

    def _judge(self, index: int, now: int) -> tuple[Verdict | None, int]:
        """Also the number of seconds that it rests on."""
        port, history = self._ports.ports[index], self._ports.history(index)
        longest = min(now - port.attack.start - _ONSET, _LONG_WINDOW) if port.attack else _LONG_WINDOW
        if longest < _SHORTEST_WINDOW:
            return None, 0
        seconds = min(_WINDOW, longest) if port.attack else _since_onset(history)
        tries = history[-seconds:].sum(axis=0)
        if tries[Outcome.SERVED] + failures(tries) + tries[DOUBTFUL] < _FEW_TRIES and (
            port.attack or seconds == _WINDOW
        ):
            longer = self._verdict(index, history, longest)
            if longer and longer.is_failing and not history[-_WINDOW // 2 :, Outcome.SERVED].any():
                return longer, longest
        return self._verdict(index, history, seconds), seconds

    def _verdict(self, index: int, history: Tally, seconds: int) -> Verdict | None:
        port, usual = self._ports.ports[index], self._ports.usual(index, seconds)
        self._ports.note_usual_wait(index, typical_wait(usual))
        sampling = max(
            self.lanes.sampling(QUERIES if port.is_dns else TALK, regulars) for regulars in (True, port.is_dns)
        )
        clients = self._ports.failing_clients(index, seconds)
        window = history[-seconds:]
        serves_any = bool(window[1:, Outcome.SERVED].any())
        return judge(Seen(window.sum(axis=0), usual, clients, serves_any, sampling, port.attack is not None))

    def _condition(self, index: int, verdict: Verdict, seconds: int, was_failing: bool) -> list[Condition]:
        """For the seconds of the verdict that have not been reported. Trouble is reported from its start."""
        port, now = self._ports.ports[index], self._ports.now
        is_news = verdict.is_failing and not was_failing
        untold = seconds if is_news else min(max(now - port.told_until, 1), seconds)
        history, usual = self._ports.history(index), self._ports.usual(index, seconds)
        span = history[-untold:].sum(axis=0)
        if verdict.counts_missing:
            tried = round(usual[VISITORS] / usual[SECONDS] * span[SECONDS])
            failed = max(0, round(tried - span[VISITORS]))
        else:
            tried = round(span[Outcome.SERVED] + failures(span))
            failed = round(failures(span)) if verdict.is_failing else int(tried * verdict.failed_share)
        if not tried:
            return []
        port.told_until = now
        return [
            measured(
                PACKETS,
                [str(port.address)],
                now - untold,
                now,
                tried=tried,
                failed=failed,
                latency=typical_wait(history[-seconds:].sum(axis=0)),
                usual_latency=typical_wait(usual),
                port=port.number,
                cause=verdict.cause,
            )
        ]


def _since_onset(history: Tally) -> int:
    """The last seconds in which failures stand out the most, or the whole window if they do nowhere."""
    latest = history[: -_LONG_WINDOW - 1 : -1]
    failed = latest[:, FAILURES.start : FAILURES.stop].sum(axis=1) + latest[:, DOUBTFUL]
    excess = np.cumsum(failed - latest[:, Outcome.SERVED] / 4)
    seconds = int(excess.argmax()) + 1
    is_current = excess[min(seconds, _SHORTEST_WINDOW) - 1] >= 0
    return seconds if excess[seconds - 1] > 1 and is_current and seconds > 1 else _WINDOW

"""Chooses the ports and the seconds that are judged, and makes conditions of the verdicts."""

from collections.abc import Sequence

import numpy as np

from floodline_agent.clients.lanes import HANDSHAKES, QUERIES, TALK, Lanes
from floodline_agent.clients.outcomes import FAILURES, Outcome
from floodline_agent.clients.ports import DOUBTFUL, VISITORS, Ports, Tally
from floodline_agent.clients.regulars import LONG_STEP
from floodline_agent.clients.verdict import VANISHED, Seen, Verdict, failures, judge, losing_share, typical_wait
from floodline_proto.conditions import PACKETS
from floodline_proto.service import DEGRADED_SHARE, DOWN_SHARE, measured
from floodline_proto.v1.conditions_pb2 import STATE_SUFFERING, Condition, Symptom

# The longer window is for a port with few clients.
_WINDOW, _LONG_WINDOW, _FEW_TRIES = 10, 28, 6
# Clients that were on their way when a flood began say nothing of it.
_ONSET, _SHORTEST_WINDOW = 1, 4
# In each step, these many ports are judged: those with failures or under attack, and then the busiest few.
_MOST_JUDGED, _BUSIEST = 32, 3


class Review:
    def __init__(self, ports: Ports, lanes: Lanes) -> None:
        self._ports, self._lanes = ports, lanes
        self.finds_trouble = False

    def conditions(self, step: int) -> list[Condition]:
        """After a step of that many seconds."""
        now, ports, recent = self._ports.now, self._ports.ports, self._ports.recent(_WINDOW)
        failed = recent[:, FAILURES.start : FAILURES.stop].sum(axis=1) + recent[:, DOUBTFUL]
        is_urgent = np.array([port.is_failing or port.attack is not None for port in ports])
        is_urgent |= failed > np.maximum(0.1 * recent[:, Outcome.SERVED], 1)
        order = np.lexsort((-recent[:, VISITORS], np.array([not port.is_failing for port in ports]), ~is_urgent))
        chosen = order[: min(np.count_nonzero(is_urgent) + _BUSIEST, _MOST_JUDGED)].tolist()
        judged = [(index, *self._judge(index, now)) for index in chosen if is_urgent[index] or recent[index, VISITORS]]
        # A choked link spares no port. Where another is served, visitors that only stay away have just left.
        well = {ports[index].address for index, verdict, _ in judged if verdict and not verdict.is_failing}
        # Where one port's replies take another way, so do the others'. DNS and old connections cannot show that.
        one_sided = {ports[index].address for index in np.flatnonzero(recent[:, Outcome.ONE_SIDED]).tolist()}
        one_sided -= {ports[index].address for index in np.flatnonzero(self._ports.recent(1)[:, VISITORS]).tolist()}
        conditions = []
        for index, verdict, seconds in judged:
            port = ports[index]
            if port.address in one_sided and not port.attack:
                verdict = None
            if verdict and verdict.is_failing and verdict.cause == VANISHED and port.address in well:
                verdict = None if not recent[index, DOUBTFUL] else verdict
            was_failing, port.is_failing = port.is_failing, bool(verdict and verdict.is_failing)
            if port.is_failing or (port.attack and not verdict):
                self._ports.mark_trouble(index, max(seconds if port.is_failing else step, 1))
            if port.attack and seconds and (port.is_failing or not verdict):
                port.doubted = now
            # One good window among doubtful ones is luck.
            if verdict and (port.is_failing or not 0 <= now - port.doubted < _WINDOW // 2):
                conditions += self._condition(index, verdict, seconds, was_failing, step)
            elif seconds:
                port.told_until = now
                conditions += self._losses(index, seconds, step)
        self.finds_trouble = any(ports[index].is_failing for index in chosen)
        return conditions

    def _judge(self, index: int, now: int) -> tuple[Verdict | None, int]:
        """Also the number of seconds that it rests on."""
        port, history = self._ports.ports[index], self._ports.history(index)
        longest = min(now - port.attack.start - _ONSET, _LONG_WINDOW) if port.attack else _LONG_WINDOW
        if longest < _SHORTEST_WINDOW:
            return None, 0
        seconds = min(_WINDOW, longest) if port.attack else _since_onset(history)
        if not port.attack and seconds > _WINDOW and not history[-_WINDOW:, VISITORS].any():
            # Those that were still served as the trouble began would hide that nobody is now.
            seconds = min(seconds, int(np.count_nonzero(history[::-1, VISITORS].cumsum() == 0)))
        tries = history[-seconds:].sum(axis=0)
        is_sparse = tries[Outcome.SERVED] + failures(tries) + tries[DOUBTFUL] < _FEW_TRIES
        if is_sparse and (port.attack or seconds == _WINDOW):
            longer = judge(self._seen(index, history, longest))
            if longer and longer.is_failing and not history[-_WINDOW // 2 :, Outcome.SERVED].any():
                return longer, longest
        return judge(self._seen(index, history, seconds)), seconds

    def _seen(self, index: int, history: Tally, seconds: int) -> Seen:
        port, usual = self._ports.ports[index], self._ports.usual(index, seconds)
        self._ports.note_usual_wait(index, typical_wait(usual))
        window, sampling = history[-seconds:], self._lanes.sampling
        # The trouble may have begun within the first second.
        later = window[1:].sum(axis=0)
        return Seen(
            now=window.sum(axis=0),
            usual=usual,
            failing_clients=self._ports.failing_clients(index, seconds),
            serves_some=bool(later[Outcome.SERVED] > (1 - DOWN_SHARE) * (failures(later) + later[DOUBTFUL])),
            sampling=sampling(QUERIES, regulars=True) if port.is_dns else max(sampling(TALK), sampling(TALK, True)),
            strangers_sampling=sampling(QUERIES),
            handshake_sampling=sampling(HANDSHAKES),
            is_attacked=port.attack is not None,
            is_over_connections=port.attack is not None and port.attack.is_over_connections,
            before=port.before,
            is_dns=port.is_dns,
            has_turncoat=self._ports.now < port.has_turncoat_until,
        )

    def _losses(self, index: int, seconds: int, step: int) -> list[Condition]:
        """A flood over connections slows down as they do, so the packets that it costs are soon made up for."""
        port, now = self._ports.ports[index], self._ports.now
        if not port.attack or not port.attack.is_certain or port.attack.is_over_connections or seconds < _WINDOW:
            return []
        if not (share := losing_share(self._seen(index, self._ports.history(index), seconds))):
            return []
        symptom = Symptom(
            program=PACKETS,
            template="visitors lose packets on their way in",
            example=f"{share:.0%} of new connections to port {port.number} lose packets on their way in",
            count=1,
            score=1,
        )
        return [pressure([str(port.address)], now - step, now, now - seconds, [symptom])]

    def _condition(self, index: int, verdict: Verdict, seconds: int, was_failing: bool, step: int) -> list[Condition]:
        """For the seconds of the verdict that have not been reported. Trouble is reported from its start."""
        port, now = self._ports.ports[index], self._ports.now
        is_news = verdict.is_failing and not was_failing
        # In a long step every try was served, so the verdict holds for all of it.
        holds_for = step if step == LONG_STEP and not verdict.is_failing else seconds
        untold = seconds if is_news else min(max(now - port.told_until, 1), holds_for)
        history, usual = self._ports.history(index), self._ports.usual(index, seconds)
        span = history[-untold:].sum(axis=0)
        tried, failed = verdict.counts(span)
        # A few good tries amid trouble would read as served, so they wait for the next.
        if not tried or (verdict.is_failing and verdict.cause and failed <= DEGRADED_SHARE * tried):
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


def pressure(speaks_for: Sequence[str], start: float, end: float, since: float, symptoms: list[Symptom]) -> Condition:
    """Packets are being lost, which may or may not hurt."""
    return Condition(
        witness=PACKETS,
        speaks_for=speaks_for,
        start=start,
        end=end,
        state=STATE_SUFFERING,
        lasting=True,
        lasting_since=since,
        symptoms=symptoms,
    )


def _since_onset(history: Tally) -> int:
    """The last seconds in which failures stand out the most, or the whole window if they do nowhere."""
    latest = history[: -_LONG_WINDOW - 1 : -1]
    failed = latest[:, FAILURES.start : FAILURES.stop].sum(axis=1) + latest[:, DOUBTFUL]
    excess = np.cumsum(failed - latest[:, Outcome.SERVED] / 4)
    seconds = int(excess.argmax()) + 1
    is_current = excess[min(seconds, _SHORTEST_WINDOW) - 1] >= 0
    return seconds if excess[seconds - 1] > 1 and is_current and seconds > 1 else _WINDOW

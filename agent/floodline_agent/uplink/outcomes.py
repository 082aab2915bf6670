"""Turns each second's tries and failures into claims: that clients are served, or that they fail, and since when."""

import math
from collections import defaultdict, deque
from copy import deepcopy
from statistics import median

from floodline_proto.conditions import PROBES
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.service import DEGRADED_SHARE, LASTS_AFTER, SERVED_HOLDS, is_slow, service_state
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN, STATE_SERVED, STATE_WELL, Condition, State

# Seconds of failing before it counts beside a flood, and before it can be "down".
COUNTS_AFTER, DOWN_AFTER = 3, 5
MAX_SPELLS = 1024
QUIET_PORTS = 16
"""A quiet report tells of this many served ports, the busiest, and of every probe."""

# A spell is judged on its last seconds. Where those hold few tries it looks further back, up to the longest.
_WINDOW, _ENOUGH_TRIES, _LONGEST_WINDOW = 10, 20, 60
# A failure stands for the time since the outcome before it, up to this, as a client's timeout does.
_LONGEST_WAIT = 5
# Standard deviations by which failures must pass a fifth. Two of eight are often chance.
_MARGIN = 1.5

Subject = tuple[str, str, int, tuple[str, ...]]


def _subject(counts: Condition) -> Subject:
    return counts.witness, counts.host, counts.port, tuple(counts.speaks_for)


def _is_bad(counts: Condition) -> bool:
    return counts.failed > DEGRADED_SHARE * counts.tried or is_slow(counts.latency, counts.usual_latency)


class _Spell:
    """From a bad second until the sums are good again."""

    def __init__(self, first: Condition) -> None:
        self.since = self.until = first.start
        self.was_told = False
        self._recent: deque[Condition] = deque()
        self._bad_seconds = self._blind_seconds = self._down_since = 0.0

    def add(self, counts: Condition) -> Condition:
        """The sums, with the times of `counts`."""
        if _is_bad(counts):
            seconds = min(max(counts.end - self.until, 0), max(counts.end - counts.start, _LONGEST_WAIT))
            self._bad_seconds += seconds
            # A blind prober's failures do not count towards an incident of their own. Those between them still do.
            self._blind_seconds += seconds if counts.blind else 0
        self.until = max(self.until, counts.end)
        recent = self._recent
        recent.append(counts)
        tried = sum(one.tried for one in recent)
        while (age := counts.end - recent[0].end) >= _WINDOW:
            if age < _LONGEST_WINDOW and tried - recent[0].tried < _ENOUGH_TRIES:
                break
            tried -= recent.popleft().tried
        sums = deepcopy(counts)
        sums.tried, sums.failed = tried, sum(one.failed for one in recent)
        sums.latency = median([one.latency for one in recent if one.latency] or [0])
        sums.state = self._state(sums) if _is_bad(counts) else STATE_WELL
        if sums.state:
            self._down_since = (self._down_since or recent[0].start) if sums.state == STATE_DOWN else 0
            sums.lasting_since, sums.down_since = self.since, self._down_since
            sums.lasting = self._bad_seconds - self._blind_seconds >= LASTS_AFTER
            self.was_told = True
        return sums

    def _state(self, sums: Condition) -> State.ValueType:
        state = service_state(sums.tried, sums.failed, sums.latency, sums.usual_latency)
        expected = DEGRADED_SHARE * sums.tried
        beyond_chance = sums.failed > expected + _MARGIN * math.sqrt(expected * (1 - DEGRADED_SHARE))
        is_sure = beyond_chance or is_slow(sums.latency, sums.usual_latency)
        if state not in (STATE_DEGRADED, STATE_DOWN) or not is_sure or self._bad_seconds < COUNTS_AFTER:
            return STATE_WELL
        # Where half get through, a few tries in a row fail often enough.
        needed = DOWN_AFTER if sums.tried >= _ENOUGH_TRIES / 2 else LASTS_AFTER
        return state if self._bad_seconds >= needed else STATE_DEGRADED


class Outcomes:
    """Failing is told at once. That clients are served waits for the next report."""

    def __init__(self) -> None:
        self._spells: dict[Subject, _Spell] = {}
        self._served: dict[Subject, list[Condition]] = defaultdict(list)
        # How many stretches wait, beyond each port's first.
        self.backlog = 0

    def add(self, counts: Condition) -> Condition | None:
        """Returns the trouble that is to be told."""
        subject = _subject(counts)
        spell = self._spells.pop(subject, None)
        if spell and abs(counts.start - spell.until) > _LONGEST_WINDOW:
            spell = None
        if spell is None and not _is_bad(counts):
            self._hold(subject, counts)
            return None
        spell = spell or _Spell(counts)
        sums = spell.add(counts)
        if _is_bad(sums) or _is_bad(counts):
            self._spells[subject] = spell
            if len(self._spells) > MAX_SPELLS:
                del self._spells[next(iter(self._spells))]
        elif spell.was_told:
            self._hold(subject, counts)
        else:
            # Its few failures were chance, and count among the served.
            sums.start = max(spell.since, sums.end - QUIET_PERIOD)
            self._hold(subject, sums)
        return sums if sums.state else None

    def take_served(self, *, all_ports: bool) -> list[Condition]:
        ports = sorted(self._served.values(), key=lambda held: (held[0].witness != PROBES, -held[-1].tried))
        probes = sum(held[0].witness == PROBES for held in ports)
        self._served.clear()
        self.backlog = 0
        return [one for held in ports[: None if all_ports else probes + QUIET_PORTS] for one in held]

    def _hold(self, subject: Subject, counts: Condition) -> None:
        held = self._served[subject]
        last = held[-1] if held else None
        # A long silence between two successes is not a time in which anybody was served.
        if (
            last
            and last.start <= counts.start <= last.end + SERVED_HOLDS
            and counts.end - last.start <= QUIET_PERIOD + 1
        ):
            tried = last.tried + counts.tried
            if counts.latency:
                last.latency += (counts.latency - last.latency) * (counts.tried / tried if last.latency else 1)
            last.end, last.usual_latency = max(last.end, counts.end), counts.usual_latency
            last.tried, last.failed = tried, last.failed + counts.failed
        else:
            self.backlog += bool(held)
            held.append(served := deepcopy(counts))
            served.state = STATE_SERVED
            served.ClearField("symptoms")

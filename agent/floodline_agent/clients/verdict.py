"""Holds a port's last seconds against its usual. docs/packets.md gives the rules in words."""

import math
from dataclasses import dataclass

from floodline_agent.clients.exchanges import FAILURES, Outcome
from floodline_agent.clients.ports import (
    DOUBTFUL,
    DOUBTFUL_REFUSED,
    DOUBTFUL_TURNED_AWAY,
    LOG_WAITS,
    SECONDS,
    VISITORS,
    VISITORS_SQUARED,
    Tally,
)
from floodline_proto.service import DEGRADED_SHARE, LEAST_FAILURES, REFUSED, SERVER_ERRORS, UNANSWERED, is_slow

VANISHED = "has lost its usual visitors"
TURNS_AWAY = "turns clients away"

# Likelihood-ratio statistics. Chance passes the first about once in 1,000 windows, and the second once in 100,000.
_UNLIKELY, _VERY_UNLIKELY = 10, 18
# Chance passes this often, but it is enough to withhold "served".
_DOUBTFUL = 4
_FEWEST_USUAL_SECONDS, _FEWEST_USUAL_VISITORS = 2, 3
# With no flood, some clients' trouble may be their own: a ban, a slow page, a broken script.
_FEWEST_CLIENTS, _FEWEST_CLIENTS_OF_SOME, _FEWEST_FAILURES = 3, 8, 4
_SMALLEST_SHORTFALL = 0.25


@dataclass(frozen=True, slots=True)
class Seen:
    """Sums of seconds, and what bears on them."""

    now: Tally
    usual: Tally
    failing_clients: int
    # After the first of the seconds, in which the trouble may have begun.
    serves_any: bool
    # 1 in this many clients is followed.
    sampling: int
    is_attacked: bool


@dataclass(frozen=True, slots=True)
class Verdict:
    is_failing: bool
    # Of the honest tries.
    failed_share: float
    cause: str = ""
    # The usual visitors that stay away are counted as failed.
    counts_missing: bool = False


def failures(tally: Tally) -> float:
    return float(tally[FAILURES.start : FAILURES.stop].sum())


def typical_wait(tally: Tally) -> float:
    """The geometric mean, which a few slow pages do not move. 0 if nobody was served."""
    return math.exp(tally[LOG_WAITS] / served) if (served := tally[Outcome.SERVED]) > 0 else 0


def judge(seen: Seen) -> Verdict | None:
    """None where the packets show neither that clients fail nor that they are served."""
    now, usual = seen.now, seen.usual
    served, failed = now[Outcome.SERVED], failures(now)
    if not now[SECONDS] or now[Outcome.ONE_SIDED] > 0.2 * (served + 1):
        return None
    if usual[SECONDS] < _FEWEST_USUAL_SECONDS or usual[VISITORS] < _FEWEST_USUAL_VISITORS:
        # With no usual, a success is still a success, unless the failures beside it may be honest clients'.
        is_clear = served >= LEAST_FAILURES and failed + now[DOUBTFUL] <= 0.1 * served
        return Verdict(False, 0) if is_clear else None
    usual_failed, usual_tried = failures(usual), failures(usual) + usual[Outcome.SERVED]
    usual_share = usual_failed / usual_tried if usual_tried else 0
    share = max(0, failed / (failed + served) - usual_share) / (1 - usual_share + 1e-9) if failed else 0
    surprise = _surprise(failed, served, usual_failed, usual[Outcome.SERVED]) if share else 0
    shortfall, shortfall_surprise = _shortfall(seen)
    bar = _UNLIKELY if seen.is_attacked else _VERY_UNLIKELY
    if shortfall_surprise >= _UNLIKELY:
        missing = shortfall * usual[VISITORS] / usual[SECONDS] * now[SECONDS]
        # Beside a flood they may never get this far. Without one, they must be seen to try.
        if seen.is_attacked or (failed + now[DOUBTFUL]) * seen.sampling >= missing / 2:
            verdict = Verdict(True, max(shortfall, share), _cause(seen, missing), shortfall > share)
            if seen.is_attacked or _is_the_ports_own(seen, verdict):
                return verdict
    if share > DEGRADED_SHARE and failed >= LEAST_FAILURES and surprise >= (bar if seen.serves_any else _UNLIKELY):
        verdict = Verdict(True, share, _cause(seen, failed))
        if seen.is_attacked or _is_the_ports_own(seen, verdict):
            return verdict
    if is_slow(typical_wait(now), typical_wait(usual)):
        is_general = seen.is_attacked or now[VISITORS] >= _FEWEST_CLIENTS * now[SECONDS]
        return Verdict(True, share) if is_general and served >= LEAST_FAILURES else None
    is_doubtful = share > 0.75 * DEGRADED_SHARE or (seen.is_attacked and shortfall_surprise >= _DOUBTFUL)
    return None if is_doubtful or not served else Verdict(False, share, _cause(seen, failed))


def _shortfall(seen: Seen) -> tuple[float, float]:
    """The share of the usual visitors that is missing, and how hard that is to put down to chance."""
    now, usual = seen.now, seen.usual
    mean, rate = usual[VISITORS] / usual[SECONDS], now[VISITORS] / now[SECONDS]
    variance = max(usual[VISITORS_SQUARED] / usual[SECONDS] - mean**2, 0)
    # Swings beyond those of chance arrivals do not even out in a few seconds. Nor does the choice of a sample.
    swing = math.sqrt(max(variance - 1.5 * mean, 0) + 2 * mean * (seen.sampling - 1))
    if mean - rate < max(_SMALLEST_SHORTFALL * mean, 2 * swing):
        return 0, 0
    pooled = (usual[VISITORS] + now[VISITORS]) / (usual[SECONDS] + now[SECONDS])
    surprise = sum(_term(part[VISITORS], pooled * part[SECONDS]) for part in (now, usual))
    # A client that asks like clockwork is missed sooner than chance arrivals are.
    return 1 - rate / mean, surprise / max(1.5 * variance / mean, 0.5)


def _is_the_ports_own(seen: Seen, verdict: Verdict) -> bool:
    """Whether failures with no flood beside them are too widespread to be the clients' own trouble."""
    now, clients = seen.now, seen.failing_clients
    if failures(now) + now[DOUBTFUL] < _FEWEST_FAILURES:
        return False
    if seen.serves_any:
        return clients >= _FEWEST_CLIENTS_OF_SOME
    if clients >= _FEWEST_CLIENTS or verdict.cause == REFUSED:
        return True
    # A back end may have one client, which asks all the time. A firewall would not let its handshakes through.
    stalled = now[Outcome.UNANSWERED] + now[Outcome.ERROR]
    return bool(stalled > 0.8 * failures(now) and 0.7 <= seen.usual[VISITORS] / seen.usual[SECONDS] <= 2 * clients)


def _cause(seen: Seen, failed: float) -> str:
    """A flood's own packets go unanswered too, so they name no cause."""
    now, is_calm = seen.now, not seen.is_attacked
    silent = now[DOUBTFUL] - now[DOUBTFUL_REFUSED] - now[DOUBTFUL_TURNED_AWAY]
    causes = {
        UNANSWERED: now[Outcome.UNREACHED] + now[Outcome.UNANSWERED] + silent * is_calm,
        REFUSED: now[Outcome.REFUSED] + (0 if seen.serves_any else now[DOUBTFUL_REFUSED]),
        SERVER_ERRORS: now[Outcome.ERROR],
        TURNS_AWAY: now[Outcome.TURNED_AWAY] + now[DOUBTFUL_TURNED_AWAY] * is_calm,
        VANISHED: failed / 5,
    }
    return max(causes, key=causes.__getitem__)


def _surprise(failed: float, served: float, usual_failed: float, usual_served: float) -> float:
    share = (failed + usual_failed) / (failed + served + usual_failed + usual_served)
    pairs = ((failed, served), (usual_failed, usual_served))
    return sum(_term(bad, share * (bad + good)) + _term(good, (1 - share) * (bad + good)) for bad, good in pairs)


def _term(count: float, expected: float) -> float:
    return 2 * count * math.log(count / expected) if count > 0 and expected > 0 else 0

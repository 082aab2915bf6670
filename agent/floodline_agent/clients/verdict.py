"""Holds a port's last seconds against its usual. docs/appendix/clients.md gives the rules in words."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from floodline_agent.clients.outcomes import FAILURES, Outcome
from floodline_agent.clients.ports import (
    ARRIVALS,
    DOUBTFUL,
    DOUBTFUL_REFUSED,
    DOUBTFUL_TURNED_AWAY,
    HELD_UP,
    LOG_WAITS,
    OPENED,
    RETURNING,
    SECONDS,
    STUMBLED,
    VISITORS,
    VISITORS_SQUARED,
    Tally,
)
from floodline_proto.service import (
    DEGRADED_SHARE,
    LEAST_FAILURES,
    REFUSED,
    SERVER_ERRORS,
    TURNS_AWAY,
    UNANSWERED,
    is_slow,
)

VANISHED = "has lost its usual visitors"
HARD_TO_REACH = "takes seconds to reach"

# Likelihood-ratio statistics. Chance passes them about once in 13, 140, 1,000 and 100,000 windows.
_UNCOMMON, _RARE, _UNLIKELY, _VERY_UNLIKELY = 2, 6, 10, 18
_FEWEST_USUAL_SECONDS, _FEWEST_USUAL_VISITORS = 2, 3
# With no flood, some clients' trouble may be their own: a ban, a slow page, a broken script.
_FEWEST_CLIENTS, _FEWEST_CLIENTS_OF_SOME, _FEWEST_FAILURES = 3, 8, 4
# Visitors in the seconds before a flood that make a usual of their own, and the seconds that make the usual mature.
_ENOUGH_BEFORE, _MATURE = 30, 60
_MANY_STUMBLE = 0.15
# Visitors a second. Fewer come and go as they please.
_STEADY = 0.45
# Seconds that should have had a visitor.
_LONG_SILENCE = 5
# Seconds of chance arrivals that are added to those from which the visitors' evenness is learnt.
_AS_IF_BY_CHANCE = 5
# Arrivals a second.
_OTHERS_COME_BY = 0.05


@dataclass(frozen=True, slots=True)
class Seen:
    """Sums of seconds, and what bears on them."""

    now: Tally
    usual: Tally
    failing_clients: int
    serves_some: bool
    # 1 in this many is followed: of the clients that count, of strangers' queries, and of strangers' handshakes.
    sampling: int
    strangers_sampling: int
    handshake_sampling: int
    is_attacked: bool
    # The flood's sources hold connections, so none is forged.
    is_over_connections: bool
    # The last seconds before a flood that is young, or that has harmed since it was.
    before: Tally | None
    is_dns: bool
    # One of its regulars has flooded it.
    has_turncoat: bool


class Shortfall(NamedTuple):
    # How hard it is to put down to chance.
    surprise: float
    share: float
    # The visitors that there should be in a second, and the column that counts them.
    expected: float
    column: int


@dataclass(frozen=True, slots=True)
class Verdict:
    is_failing: bool
    # Of the honest tries.
    failed_share: float
    cause: str = ""
    # The usual visitors that stay away are counted as failed.
    shortfall: Shortfall | None = None

    def counts(self, span: Tally) -> tuple[int, int]:
        """The honest tries in some of its seconds, and how many of them failed."""
        if self.shortfall:
            tried = round(self.shortfall.expected * span[SECONDS])
            return tried, max(0, round(tried - span[self.shortfall.column]))
        if self.cause == HARD_TO_REACH:
            return round(span[OPENED]), round(span[HELD_UP])
        tried = round(span[Outcome.SERVED] + failures(span))
        return tried, round(failures(span)) if self.is_failing else int(tried * self.failed_share)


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
    is_lossy = seen.is_attacked and _beyond_usual(seen, STUMBLED) > _MANY_STUMBLE
    # Forged queries are answered too, and make up for missing resolvers. Slowed visits make up for missing ones.
    measures = {VISITORS: not seen.is_dns or seen.strangers_sampling == 1, RETURNING: seen.is_dns, ARRIVALS: is_lossy}
    shortfall = max(_shortfall(seen, column) for column, applies in measures.items() if applies)
    bar = _UNLIKELY if seen.is_attacked else _VERY_UNLIKELY
    if shortfall.surprise >= _bar_for_shortfall(seen, shortfall, is_lossy):
        missing = shortfall.share * shortfall.expected * now[SECONDS]
        # Beside a flood they may never get this far. Without one, they must be seen to try.
        if seen.is_attacked or (failed + _newcomers_that_failed(seen)) * seen.sampling >= missing / 2:
            verdict = Verdict(True, share, _cause(seen, missing), shortfall if shortfall.share > share else None)
            if _would_have_stayed(seen, is_lossy) if seen.is_attacked else _is_the_ports_own(seen, verdict):
                return verdict
    if share > DEGRADED_SHARE and failed >= LEAST_FAILURES and surprise >= (bar if seen.serves_some else _UNLIKELY):
        verdict = Verdict(True, share, _cause(seen, failed))
        if seen.is_attacked or _is_the_ports_own(seen, verdict):
            return verdict
    if is_lossy and _are_delayed(seen, HELD_UP, DEGRADED_SHARE):
        return Verdict(True, share, HARD_TO_REACH)
    if is_slow(typical_wait(now), typical_wait(usual)):
        is_general = seen.is_attacked or now[VISITORS] >= _FEWEST_CLIENTS * now[SECONDS]
        return Verdict(True, 0) if is_general and served >= LEAST_FAILURES else None
    is_doubtful = share > 0.75 * DEGRADED_SHARE
    if seen.is_attacked:
        is_doubtful |= is_lossy or shortfall.surprise >= _UNCOMMON
        is_doubtful |= seen.is_over_connections and now[DOUBTFUL] > served / 2
        is_doubtful |= seen.is_dns and (shortfall.share > 0 or _may_hide_losses(seen))
    return None if is_doubtful or not served else Verdict(False, share, _cause(seen, failed))


def _bar_for_shortfall(seen: Seen, shortfall: Shortfall, is_lossy: bool) -> float:
    """Where those that get through lose packets, it takes less to show that the others are lost.

    Where most still come and none is seen to fail, a dip is all that there is, and a long flood meets many.
    """
    if seen.has_turncoat and not _others_come_by(seen.usual):
        # The visitor that is missing is the attacker.
        return math.inf
    if is_lossy:
        return _RARE
    is_mere_dip = seen.is_attacked and shortfall.share < 0.5 and failures(seen.now) < LEAST_FAILURES
    return _VERY_UNLIKELY if is_mere_dip else _UNLIKELY


def _shortfall(seen: Seen, column: int) -> Shortfall:
    now, usual = seen.now, seen.usual
    mean, variance = _mean_and_variance(usual)
    # Swings beyond those of chance arrivals do not even out in a few seconds.
    swing = max(variance - 1.5 * mean, 0)
    if (before := seen.before) is not None and before[VISITORS] >= _ENOUGH_BEFORE:
        # Whatever the site's swings, a fall just as a flood begins is not one of them.
        swing = 0
        if usual[SECONDS] < _MATURE or before[VISITORS] / before[SECONDS] < mean:
            usual = before
            mean, variance = _mean_and_variance(before)
    expected, rate = usual[column] / usual[SECONDS], now[column] / now[SECONDS]
    # At least this share of the usual seconds have a visitor. Where they come in batches, it is small.
    busy_share = mean**2 / (variance + mean**2) if mean else 0
    if not now[VISITORS] and not seen.is_attacked and busy_share * now[SECONDS] >= _LONG_SILENCE:
        # No swing explains that nobody at all is served.
        swing = 0
    # Nor does the choice of a sample even out.
    swing += 2 * expected * (seen.sampling - 1)
    if not expected or expected - rate < max(DEGRADED_SHARE * expected, 2 * math.sqrt(swing)):
        return Shortfall(0, 0, expected, column)
    surprise = _change_of_rate(now, usual, column)
    # A client that asks like clockwork is missed sooner than chance arrivals are. A few seconds may only look so even.
    unevenness = (variance / mean * usual[SECONDS] + _AS_IF_BY_CHANCE) / (usual[SECONDS] + _AS_IF_BY_CHANCE)
    return Shortfall(surprise / max(1.5 * unevenness, 0.5), 1 - rate / expected, expected, column)


def _change_of_rate(now: Tally, usual: Tally, column: int) -> float:
    """How hard it is to put down to chance."""
    pooled = (usual[column] + now[column]) / (usual[SECONDS] + now[SECONDS])
    return sum(_term(part[column], pooled * part[SECONDS]) for part in (now, usual))


def _newcomers_that_failed(seen: Seen) -> float:
    """Strangers' failures beyond the usual, if newcomers are missing too. A regular would be seen to fail itself."""
    now, usual = seen.now, seen.usual
    expected = usual / usual[SECONDS] * now[SECONDS]
    if now[ARRIVALS] >= expected[ARRIVALS] or _change_of_rate(now, usual, ARRIVALS) < _UNLIKELY:
        return 0
    return float(max(now[DOUBTFUL] - 2 * expected[DOUBTFUL], 0))


def _mean_and_variance(tally: Tally) -> tuple[float, float]:
    """Of the visitors in a second."""
    mean = tally[VISITORS] / tally[SECONDS]
    return mean, max(tally[VISITORS_SQUARED] / tally[SECONDS] - mean**2, 0)


def losing_share(seen: Seen) -> float:
    """The share of new connections that lose packets on their way in, if most do; and otherwise 0."""
    return _beyond_usual(seen, STUMBLED) if seen.usual[SECONDS] and _are_delayed(seen, STUMBLED, 0.5) else 0


def _are_delayed(seen: Seen, column: int, share: float) -> bool:
    """Browsers connect ahead of need, and bots can too. But neither makes the prompt connections fewer."""
    now, usual = seen.now, seen.usual
    if _beyond_usual(seen, column) <= share:
        return False
    surprise = _surprise(now[column], now[OPENED] - now[column], usual[column], usual[OPENED] - usual[column])
    prompt, usual_prompt = ((tally[OPENED] - tally[STUMBLED]) / tally[SECONDS] for tally in (now, usual))
    return bool(surprise >= _UNLIKELY and prompt * seen.handshake_sampling < usual_prompt / 2)


def _beyond_usual(seen: Seen, column: int) -> float:
    """As a share of new connections."""
    now, usual = (tally[column] / max(tally[OPENED], 5) for tally in (seen.now, seen.usual))
    return float(now - usual)


def _may_hide_losses(seen: Seen) -> bool:
    """A lost query leaves no trace. Amid strangers' queries, only many regulars can show that few are missing."""
    if seen.now[VISITORS] / seen.now[SECONDS] < 2 * seen.usual[VISITORS] / seen.usual[SECONDS]:
        return False
    usual = seen.before if seen.before is not None and seen.before[RETURNING] else seen.usual
    mean, variance = _mean_and_variance(usual)
    error = math.sqrt(variance / seen.now[SECONDS] + variance / usual[SECONDS]) / mean
    expected = usual[RETURNING] / usual[SECONDS] * seen.now[SECONDS]
    return bool(seen.now[RETURNING] < expected * (1 - DEGRADED_SHARE + 2 * error))


def _would_have_stayed(seen: Seen, is_lossy: bool) -> bool:
    """Whether the visitors that are missing beside a flood are more than a session that has ended."""
    now, usual, before = seen.now, seen.usual, seen.before
    if is_lossy or failures(now) + now[DOUBTFUL_REFUSED] >= 2:
        return True
    mean = usual[VISITORS] / usual[SECONDS]
    if before is not None and before[VISITORS] < mean * before[SECONDS] / 2:
        return False
    is_crowd = mean >= _FEWEST_CLIENTS or (mean >= _STEADY and usual[ARRIVALS] >= _FEWEST_CLIENTS_OF_SOME)
    # One client that starts afresh each time, and keeps on, is a monitor. It does not leave.
    starts_afresh = seen.is_dns or usual[OPENED] >= 0.9 * usual[VISITORS]
    return bool(is_crowd or (starts_afresh and mean >= _STEADY))


def _is_the_ports_own(seen: Seen, verdict: Verdict) -> bool:
    """Whether failures with no flood beside them are too widespread to be the clients' own trouble."""
    now, clients = seen.now, seen.failing_clients
    if failures(now) + now[DOUBTFUL] < _FEWEST_FAILURES:
        return False
    if seen.serves_some:
        return clients >= _FEWEST_CLIENTS_OF_SOME
    # Where others come by, one client's word can wait for a second's: it may be banned, or be asking for trouble.
    if clients < 2 and _others_come_by(seen.usual):
        return False
    if clients >= _FEWEST_CLIENTS or verdict.cause == REFUSED:
        return True
    # A back end may have one client, which asks all the time. A firewall would not let its handshakes through.
    stalled = now[Outcome.UNANSWERED] + now[Outcome.ERROR]
    return bool(stalled > 0.8 * failures(now) and 0.7 <= seen.usual[VISITORS] / seen.usual[SECONDS] <= 2 * clients)


def _others_come_by(usual: Tally) -> bool:
    return bool(usual[ARRIVALS] >= max(_FEWEST_CLIENTS, _OTHERS_COME_BY * usual[SECONDS]))


def _cause(seen: Seen, failed: float) -> str:
    """A flood's own packets go unanswered too, so they name no cause."""
    now, is_calm = seen.now, not seen.is_attacked
    silent = now[DOUBTFUL] - now[DOUBTFUL_REFUSED] - now[DOUBTFUL_TURNED_AWAY]
    causes = {
        UNANSWERED: now[Outcome.UNREACHED] + now[Outcome.UNANSWERED] + silent * is_calm,
        REFUSED: now[Outcome.REFUSED] + now[DOUBTFUL_REFUSED] * (is_calm or not seen.serves_some),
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

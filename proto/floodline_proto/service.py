"""Whether clients are served. Packets, access logs and probes count their tries, and the lines are drawn here."""

from collections.abc import Iterable

from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN, STATE_SERVED, STATE_WELL, Condition, State

# A service is degraded when more than the first share of tries fails, and down from the second.
DEGRADED_SHARE, DOWN_SHARE = 0.2, 0.9
# Fewer failures than this are one client's bad luck.
LEAST_FAILURES = 3
# Where a fifth of tries fail, this many succeed in a row once in 20 times.
ENOUGH_TRIES = 14
# Seconds of failing after which trouble has outlasted a restart.
LASTS_AFTER = 12
# Answers are slow from this many seconds, if that is also this many times the usual.
SLOW_SECONDS, SLOW_FACTOR = 1.0, 5
# Served clients outrank the symptoms within this many seconds. A probe that fails says so, where clients may only fall
# silent, so its word holds until its prober's next report.
SERVED_HOLDS, PROBE_HOLDS = 15, 45

# Causes. Each reads after "port 443" or "the service".
REFUSED, UNANSWERED, SERVER_ERRORS = "refuses connections", "does not answer", "answers with errors"
TURNS_AWAY = "turns clients away"


def measured(
    witness: str,
    speaks_for: Iterable[str],
    start: float,
    end: float,
    *,
    tried: int,
    failed: int,
    latency: float = 0,
    usual_latency: float = 0,
    port: int = 0,
    cause: str = "",
    host: str = "",
) -> Condition:
    """What honest clients met at one port in a short time, best a second, and at most 30.

    Count each try once, when its outcome is known, and leave out the attack's own. A usual client that stays away
    has tried and failed. A witness need not smooth its counts or wait out a restart: the pacer sums them over the
    last seconds, draws the state again from the sums, and says when trouble has lasted.
    """
    return Condition(
        witness=witness,
        host=host,
        speaks_for=speaks_for,
        start=start,
        end=end,
        state=service_state(tried, failed, latency, usual_latency),
        tried=tried,
        failed=failed,
        latency=latency,
        usual_latency=usual_latency,
        port=port,
        cause=cause if failed else "",
    )


def service_state(tried: int, failed: int, latency: float = 0, usual_latency: float = 0) -> State.ValueType:
    """STATE_WELL claims nothing: there were too few tries to tell."""
    if failed > DEGRADED_SHARE * tried:
        if failed < LEAST_FAILURES:
            return STATE_WELL
        return STATE_DOWN if failed >= DOWN_SHARE * tried else STATE_DEGRADED
    if is_slow(latency, usual_latency):
        return STATE_DEGRADED if tried >= LEAST_FAILURES else STATE_WELL
    return STATE_SERVED if tried else STATE_WELL


def sure_share(tried: int, failed: int) -> float:
    """The share that fails, discounted where the tries are few: 15 of 20 say more than 3 of 3."""
    return min(failed, tried) / (tried + 4)


def is_slow(latency: float, usual_latency: float) -> bool:
    """With no usual to go by, nothing is slow: long polls and large downloads always take seconds."""
    return usual_latency > 0 and latency >= max(SLOW_SECONDS, SLOW_FACTOR * usual_latency)

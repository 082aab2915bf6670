"""Setting and ending silences, from the page, the API or the command line."""

from dataclasses import replace
from datetime import UTC, tzinfo
from typing import Any

from floodline_collector.model.incident import Action
from floodline_collector.model.silence import Silence
from floodline_collector.store import Store
from floodline_collector.store.response.silences import LOCK
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, MINUTE, format_time, parse_duration, parse_time

LONGEST_SILENCE = 365 * DAY
MAX_SILENCES = 1000
MAX_REASON_LENGTH = 500


def parse_start(text: str, now: float, zone: tzinfo = UTC) -> float:
    """A time, or a wait such as 2h."""
    try:
        return now + parse_duration(text)
    except ValueError:
        return parse_time(text, now, zone)


def set_silence(store: Store, silence: Silence, now: float) -> Silence:
    """One that starts now takes the place of those in force on its subject, so one of no length ends them."""
    _check(store, silence, now)
    starts_now = silence.start <= now
    silence = replace(silence, start=max(silence.start, now))
    with store.database.transaction(lock=LOCK):
        others = store.silences.not_over(now)
        for other in others:
            is_at_same_time = other.start <= now if starts_now else other.start == silence.start
            if _scope(other) == _scope(silence) and is_at_same_time:
                store.silences.remove(other.id)
                if silence.until <= silence.start:
                    _record_end(store, other, silence.author, now)
        if silence.until <= silence.start:
            return silence
        if len(others) >= MAX_SILENCES:
            raise FloodlineError(f"there are {MAX_SILENCES:,} silences already: end some, or silence a prefix")
        store.logbook.record(Action(now, silence.author, f"silenced {silence.subject} {_period(silence, now)}"))
        return store.silences.add(silence)


def end_silence(store: Store, silence_id: int, author: str, now: float) -> Silence | None:
    with store.database.transaction(lock=LOCK):
        if ended := store.silences.remove(silence_id):
            _record_end(store, ended, author, now)
    return ended


def describe_silence(silence: Silence, now: float) -> str:
    by = f", by {silence.author}" if silence.author else ""
    return f"{silence.subject} is silenced {_period(silence, now)}{by}{': ' if silence.reason else ''}{silence.reason}"


def silence_summary(silence: Silence) -> dict[str, Any]:
    return {
        **{name: getattr(silence, name) for name in ("id", "service", "address", "agent", "reason", "author")},
        "start": format_time(int(silence.start)),
        "until": format_time(int(silence.until)),
    }


def _check(store: Store, silence: Silence, now: float) -> None:
    if sum(part is not None for part in _scope(silence)) != 1:
        raise FloodlineError("a silence is for one of a service, an address and an agent")
    if silence.agent is not None and not any(silence.covers_agent(agent.name) for agent in store.agents.all(now)):
        raise FloodlineError(f"there is no agent {silence.agent!r}")
    if silence.until - silence.start > LONGEST_SILENCE:
        raise FloodlineError("a silence lasts a year at most")
    if silence.start < now - 2 * MINUTE:
        raise FloodlineError(f"a silence starts from now on, not at {format_time(int(silence.start))}")
    if silence.start > now + LONGEST_SILENCE:
        raise FloodlineError("a silence starts within a year")
    if len(silence.reason) > MAX_REASON_LENGTH:
        raise FloodlineError(f"a reason has {MAX_REASON_LENGTH} characters at most")


def _scope(silence: Silence) -> tuple[str | None, ...]:
    return silence.service, silence.address, silence.agent


def _period(silence: Silence, now: float) -> str:
    start = f"from {format_time(int(silence.start))} " if silence.start > now else ""
    return f"{start}until {format_time(int(silence.until))}"


def _record_end(store: Store, silence: Silence, author: str, now: float) -> None:
    store.logbook.record(Action(now, author, f"ended the silence on {silence.subject}"))

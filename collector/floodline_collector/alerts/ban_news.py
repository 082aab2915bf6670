"""What `ban` alerts say, and how often they tell of bans that were withheld."""

from collections.abc import Sequence

from floodline_collector.model.alert import BanFacts, Concern, some_of
from floodline_collector.model.ban import Ban
from floodline_common.backoff import Backoff
from floodline_common.text import count_of
from floodline_common.times import MINUTE, format_time

_PAUSES = Backoff(1.0, 5 * MINUTE)


class WithheldDigest:
    """The first ban that is withheld for a reason is told at once. The rest gather, for twice as long each time."""

    def __init__(self) -> None:
        # For each reason, when it was last told and how long the pause after that is.
        self._told: dict[str, tuple[float, float]] = {}

    def due(self, unannounced: Sequence[Ban], now: float) -> list[Ban]:
        reasons = set()
        for reason in {why_withheld(ban) for ban in unannounced if not ban.placed}:
            told, pause = self._told.get(reason, (-float("inf"), 0))
            if now - told >= pause:
                reasons.add(reason)
                was_quiet = now - told > pause + MINUTE
                self._told[reason] = now, _PAUSES.first if was_quiet else _PAUSES.following(pause)
        return [ban for ban in unannounced if ban.placed or why_withheld(ban) in reasons]


def why_withheld(ban: Ban) -> str:
    """Of a ban that is over without having been placed."""
    return ban.withheld or f"{_why_over(ban)}, and it was not seen to take effect"


def placed(ban: Ban) -> Concern:
    until = format_time(int(ban.until))
    cause = f"for an attack of {ban.packets_per_second:,} packets a second" if ban.is_automatic else "by hand"
    facts = BanFacts(state="placed", addresses=(ban.address,), until=until, rule=_rule_of([ban]))
    effect = f"it drops {facts.rule}" if facts.rule else "it is cut off"
    return _concern(f"{facts.noun} placed on {ban.address} {cause}: {effect} until {until}", facts, [ban])


def lifted(ban: Ban) -> Concern:
    facts = BanFacts(state="lifted", addresses=(ban.address,), reason=_why_over(ban), rule=_rule_of([ban]))
    return _concern(f"{facts.noun} lifted from {ban.address}: {facts.reason}", facts, [ban])


def withheld(bans: Sequence[Ban]) -> Concern:
    """Of bans that share a reason."""
    heaviest_first = sorted(bans, key=lambda ban: -ban.packets_per_second)
    addresses = tuple(dict.fromkeys(ban.address for ban in heaviest_first))
    facts = BanFacts(state="withheld", addresses=addresses, reason=why_withheld(bans[0]), rule=_rule_of(heaviest_first))
    what = f"Filter for {facts.rule}" if facts.rule else "Ban"
    if len(addresses) > 1:
        what = count_of(len(addresses), facts.noun.lower())
    return _concern(f"{what} withheld from {some_of(addresses)}: {facts.reason}", facts, bans)


def failing(bans: Sequence[Ban]) -> Concern:
    """Of bans that a back end has not taken, or that the BGP speaker does not have in effect."""
    first = next((ban for ban in bans if ban.fault), bans[0])
    what = "Mitigation is not in effect" if first.fault else "The ban hook fails"
    addresses = some_of(list(dict.fromkeys(ban.address for ban in bans)))
    return Concern(kind="ban-hook", level="critical", summary=f"{what} for {addresses}: {first.fault or first.problem}")


def settled(told: Concern, facts: BanFacts) -> Concern:
    """Closes an alert on bans that were withheld."""
    summary = f"The attack is over, or has had its ban, on {some_of(facts.addresses)}"
    return told.model_copy(update={"summary": summary, "incident": None})


def _rule_of(bans: Sequence[Ban]) -> str | None:
    return str(bans[0].rule) if all(ban.rule for ban in bans) else None


def _why_over(ban: Ban) -> str:
    return ban.lifted or "its time is over"


def _concern(summary: str, facts: BanFacts, bans: Sequence[Ban]) -> Concern:
    services = {ban.service for ban in bans}
    return Concern(
        kind="ban",
        level="medium" if facts.state == "withheld" else "high",
        summary=summary,
        service=services.pop() if len(services) == 1 else None,
        target=facts.addresses[0] if len(facts.addresses) == 1 else None,
        ban=facts,
    )

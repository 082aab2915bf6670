"""A ban: the back ends are asked to cut an address off, or to drop what a rule matches, and later to undo that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from floodline_collector.model.rule import Rule

TRIAL_PATIENCE = 15
"""A trial of the hook that no collector has begun in this many seconds is given up."""

Action = Literal["ban", "unban"]
State = Literal["withheld", "banning", "banned", "not in effect", "unbanning", "ended"]


@dataclass(frozen=True)
class Ban:
    # With a rule, it may be a prefix.
    address: str
    start: float
    until: float
    packets_per_second: int = 0
    # The hook's standard input.
    details: str = ""
    # None for an address that was banned by hand.
    incident: int | None = None
    # Why no back end was called, for a ban that only says what would have been done.
    withheld: str | None = None
    # A back end took the `ban`.
    placed: bool = False
    # An admin removed it, so the same attack does not bring it back.
    removed: bool = False
    # When all back ends had taken the `unban`.
    ended: float | None = None
    # The calls that failed in a row, and the last of them.
    failures: int = 0
    problem: str | None = None
    next_attempt: float = 0
    # Its incident's.
    service: str | None = None
    # Why it was cut short.
    lifted: str | None = None
    # The collector whose clock its times are on, and when that clock thought that its machine booted.
    keeper: str | None = None
    booted: float | None = None
    # No alert on it has been queued yet.
    unannounced: bool = True
    # None for a blackhole, which drops everything.
    rule: Rule | None = None
    by_hand: bool = False
    # The last action that each back end took, by its name.
    took: Mapping[str, Action] = field(default_factory=dict)
    # Why the BGP speaker's last check did not find it in effect.
    fault: str | None = None
    # Given by the store.
    id: int = 0

    @property
    def key(self) -> str:
        """Calls that share a key take turns. An address has one blackhole at a time, and any number of rules."""
        return f"rule-{self.id}" if self.rule else self.address

    @property
    def subject(self) -> str:
        return f"the rule on {self.address} for {self.rule}" if self.rule else f"the ban on {self.address}"

    @property
    def is_automatic(self) -> bool:
        return self.incident is not None and not self.by_hand

    def state(self, now: float) -> State:
        if self.withheld:
            return "withheld"
        if self.ended is not None:
            return "ended"
        if self.removed or self.lifted or self.until <= now:
            return "unbanning"
        if self.fault:
            return "not in effect"
        return "banned" if self.placed else "banning"

    def is_wanted(self, now: float) -> bool:
        return self.state(now) in ("banning", "banned", "not in effect")

    def is_stuck(self, now: float) -> bool:
        """A back end fails to take its `unban`. It holds no slot, or a faulty script would soon stop all bans."""
        return self.state(now) == "unbanning" and self.failures > 0


@dataclass(frozen=True)
class HookTrial:
    """An admin's request that the running collector try its hook."""

    id: int
    address: str
    # What each call did and printed, as text for the admin. None until the trial is over.
    report: str | None = None
    passed: bool = False

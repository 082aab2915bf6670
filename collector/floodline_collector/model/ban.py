"""A ban: the hook is asked to cut an address off, and later to let it back."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Ban:
    address: str
    start: float
    until: float
    packets_per_second: int = 0
    # The hook's standard input.
    details: str = ""
    # None for a ban made by hand.
    incident: int | None = None
    # Why the hook was not run, for a ban that only says what would have been done.
    withheld: str | None = None
    # The hook took the `ban`.
    placed: bool = False
    # An admin removed it, so the same attack does not bring it back.
    removed: bool = False
    # When the hook took the `unban`.
    ended: float | None = None
    # The hook's failures in a row, and the last of them.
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
    # Given by the store.
    id: int = 0

    def state(self, now: float) -> Literal["withheld", "banning", "banned", "unbanning", "ended"]:
        if self.withheld:
            return "withheld"
        if self.ended is not None:
            return "ended"
        if self.removed or self.lifted or self.until <= now:
            return "unbanning"
        return "banned" if self.placed else "banning"

    def is_stuck(self, now: float) -> bool:
        """The hook fails to take its `unban`. It holds no slot, or a faulty script would soon stop all bans."""
        return self.state(now) == "unbanning" and self.failures > 0

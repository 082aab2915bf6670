"""The [bans] section."""

from pathlib import Path
from typing import Annotated

from floodline_common.settings import Duration, Network, Section, above, at_most
from floodline_common.times import DAY, MINUTE


class BanSettings(Section):
    # A program that takes FastNetMon's notify-script arguments.
    hook: Path | None = None
    # Until this is set, the collector only says what it would do.
    armed: bool = False
    networks: tuple[Network, ...] = ()
    never: tuple[Network, ...] = ()
    # An attack's own traffic must be over one of these at the time of the ban.
    min_packets_per_second: Annotated[float, above(0)] | None = None
    min_bits_per_second: Annotated[float, above(0)] | None = None
    min_duration: Duration = 0
    duration: Annotated[Duration, above(0), at_most(365 * DAY)] = 30 * MINUTE
    max_bans: Annotated[int, above(0), at_most(1000)] = 10
    timeout: Annotated[Duration, above(0)] = 30

    def check(self) -> None:
        if self.hook and not self.hook.is_absolute():
            raise ValueError("hook must be an absolute path")
        if self.armed and not (
            self.hook and self.networks and (self.min_packets_per_second or self.min_bits_per_second)
        ):
            raise ValueError("armed needs hook, networks, and min_packets_per_second or min_bits_per_second")

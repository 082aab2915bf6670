"""The `[fleet]` section of the collector's settings."""

from typing import Annotated

from floodline_common.settings import Duration, Section, at_least, at_most
from floodline_common.times import DAY
from floodline_proto.addresses import DEFAULT_PORT, Address


class FleetSettings(Section):
    # Where it listens for agents. "[::]" is every address, IPv4 too. Port 0 picks a free one.
    listen: Address = f"[::]:{DEFAULT_PORT}"
    # Where agents reach this collector, for tokens. Empty means this machine's address on the default route.
    advertise: tuple[Address, ...] = ()
    # Agents renew their certificates when half of this is gone.
    certificate_lifetime: Annotated[Duration, at_least(2), at_most(3650 * DAY)] = 365 * DAY
    # The limit for each agent. One that sends faster is made to wait; nothing is dropped.
    reports_per_second: Annotated[float, at_least(50)] = 200
    # The same limit, by size.
    kilobytes_per_second: Annotated[float, at_least(64)] = 500
    # Older reports are refused.
    max_report_age: Annotated[Duration, at_least(60)] = 30 * DAY

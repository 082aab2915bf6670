"""The `[fleet]` section of the collector's settings."""

from pydantic import Field

from floodline_common.settings import Duration, Section
from floodline_common.times import DAY
from floodline_proto.addresses import DEFAULT_PORT, Address


class FleetSettings(Section):
    # "[::]" is every address, IPv4 too. Port 0 picks a free one.
    listen: Address = f"[::]:{DEFAULT_PORT}"
    # Where agents reach this collector, for tokens. Empty means this machine's address on the default route.
    advertise: tuple[Address, ...] = ()
    certificate_lifetime: Duration = Field(default=365 * DAY, ge=2, le=3650 * DAY)
    # For each agent. One that sends faster is made to wait; nothing is dropped.
    reports_per_second: float = Field(default=200, ge=50)
    kilobytes_per_second: float = Field(default=500, ge=64)
    # Older reports are refused.
    max_report_age: Duration = Field(default=30 * DAY, ge=60)

"""The `[uplink]` section of the agent's settings."""

from pydantic import Field

from floodline_common.settings import Duration, Section
from floodline_proto.addresses import Address


class UplinkSettings(Section):
    # Tried in turn. Empty means those that the enrolment token named.
    collectors: tuple[Address, ...] = ()
    spool_megabytes: float = Field(default=256, ge=0.1, le=16_384)
    # A collector that owes an answer for this long is left for the next.
    timeout: Duration = Field(default=6, ge=0.5, le=600)

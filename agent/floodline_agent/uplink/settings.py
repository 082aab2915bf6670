"""The `[uplink]` section of the agent's settings."""

from typing import Annotated

from floodline_common.settings import Duration, Section, at_least, at_most
from floodline_proto.addresses import Address


class UplinkSettings(Section):
    # Each is HOST or HOST:PORT, and they are tried in turn. Empty means those that the enrolment token named.
    collectors: tuple[Address, ...] = ()
    # The room on disk for reports that wait for a collector.
    spool_megabytes: Annotated[float, at_least(0.1), at_most(16_384)] = 256
    # A collector that owes an answer for this long is left for the next.
    timeout: Annotated[Duration, at_least(0.5), at_most(600)] = 6

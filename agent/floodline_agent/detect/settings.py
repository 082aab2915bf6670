"""What an admin may tell the packet witness. Nothing here is needed: there is no threshold to tune."""

from typing import Annotated

from floodline_common.settings import Name, Network, Section, above

TICK = 0.25
"""But for the first on a torrent, verdicts fall on multiples of this many seconds since the epoch."""


class Ceiling(Section):
    """Inbound traffic to one address above this opens an incident, whatever the vote says."""

    # The addresses that the ceiling applies to, each on its own. Empty means every protected address.
    networks: tuple[Network, ...] = ()
    # The ceiling in packets.
    packets_per_second: Annotated[float, above(0)] | None = None
    # The ceiling in bits. Either is enough.
    bits_per_second: Annotated[float, above(0)] | None = None


class Link(Section):
    """A link that only some of the protected networks lie behind, such as a customer's port or a branch's line."""

    # An overload of the link is reported under this name.
    name: Name
    # The networks behind it, whose inbound traffic counts together.
    networks: tuple[Network, ...]
    # Its capacity, in megabits a second.
    megabits: Annotated[float, above(0)]


class PacketSettings(Section):
    # The networks to watch. Empty means the machine's own addresses, or every destination where those are not known, as
    # in a file.
    protect: tuple[Network, ...] = ()
    # Traffic from these is never judged: a backup server, a load generator, a scanner of one's own.
    allow_sources: tuple[Network, ...] = ()
    # These are never reported as targets.
    allow_targets: tuple[Network, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    links: tuple[Link, ...] = ()

"""The `[capture]` section of the agent's settings."""

from typing import Annotated

from floodline_common.settings import Section, above, at_least, at_most, no_more_than

MAX_INTERFACES = 64


class CaptureSettings(Section):
    # Turn it off where the agent reads only flows or logs.
    enabled: bool = True
    # The interfaces to watch. Empty means those by which traffic enters the machine.
    interfaces: Annotated[tuple[str, ...], no_more_than(MAX_INTERFACES)] = ()
    # Unset, it is on for a named interface with no address, which is how a mirror port looks.
    promiscuous: bool | None = None
    # The share of one core above which the kernel samples packets for the agent. A flood gets a tenth of it.
    cpu_budget: Annotated[float, above(0), at_most(1)] = 0.1
    # Always look at 1 in this many packets, whatever that costs.
    sampling: Annotated[int, at_least(1), at_most(65536)] | None = None
    # The capacity of the narrowest link on the way in. Unset, it is the interface's own speed.
    link_megabits: Annotated[float, above(0)] | None = None
    # The size of the kernel's capture buffer. Unset, it is 4, or 16 with fixed sampling.
    ring_megabytes: Annotated[int, at_least(1), at_most(1024)] | None = None

    @property
    def ring_size(self) -> int:
        """In megabytes. With fixed sampling the agent cannot shed load when it falls behind, so it needs more room."""
        return self.ring_megabytes or (16 if self.sampling else 4)

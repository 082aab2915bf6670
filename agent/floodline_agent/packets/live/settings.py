"""The `[capture]` section of the agent's settings."""

from pydantic import Field

from floodline_common.settings import Section

MAX_INTERFACES = 64


class CaptureSettings(Section):
    enabled: bool = True
    # Empty means those by which traffic enters the machine.
    interfaces: tuple[str, ...] = Field(default=(), max_length=MAX_INTERFACES)
    # Unset, it is on for a named interface with no address, which is how a mirror port looks.
    promiscuous: bool | None = None
    # The share of one core above which the kernel samples packets for the agent. A flood gets a fifth of it.
    cpu_budget: float = Field(default=0.1, gt=0, le=1)
    # Always look at 1 in this many packets, whatever that costs.
    sampling: int | None = Field(default=None, ge=1, le=65536)
    # The capacity of the narrowest link on the way in. Unset, it is the interface's own speed.
    link_megabits: float | None = Field(default=None, gt=0)
    ring_megabytes: int = Field(default=8, ge=1, le=1024)

"""The packet witness: header columns in, ballots and fingerprints for each target out."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from floodline_agent.packets.witness.witness import PacketWitness

__all__ = ["TICK", "PacketWitness"]

TICK = 0.25
"""Verdicts fall on multiples of this many seconds since the epoch."""


def __getattr__(name: str) -> Any:
    # On demand, so that reading the settings does not load numpy.
    if name != "PacketWitness":
        raise AttributeError(name)
    from floodline_agent.packets.witness.witness import PacketWitness

    return PacketWitness

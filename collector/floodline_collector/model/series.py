"""The timeline's series."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Point:
    """The peaks of `seconds` seconds of a service. None is "no data", never zero."""

    start: int
    seconds: int
    severity: int | None = None
    packets_per_second: float | None = None
    bits_per_second: float | None = None
    symptoms_per_second: float | None = None
    reporters: int | None = None

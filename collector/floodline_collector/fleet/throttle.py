"""One agent's fair share of the collector. An agent that wants more is made to wait, and loses nothing."""

from collections.abc import Iterable

from floodline_collector.fleet.settings import FleetSettings

# An agent may use this many seconds' worth of its share at once.
_BURST = 20
_SHARE_OF_A_CORE = 0.05
# Each of these may become an incident. An honest agent names at most 48 in a second.
_NEW_TARGETS_PER_SECOND = 50
_REMEMBERED_TARGETS = 4096


class Throttle:
    def __init__(self) -> None:
        self._paid_until = float("-inf")
        self._targets: dict[str, None] = {}

    def delay(
        self, settings: FleetSettings, now: float, reports: int, size: int, cpu_time: float, targets: Iterable[str]
    ) -> float:
        """Charge for an upload and its suspect targets. Returns how long it must wait."""
        known = len(self._targets)
        self._targets.update(dict.fromkeys(targets))
        cost = max(
            max(reports, 1) / settings.reports_per_second,
            size / 1000 / settings.kilobytes_per_second,
            cpu_time / _SHARE_OF_A_CORE,
            (len(self._targets) - known) / _NEW_TARGETS_PER_SECOND,
        )
        if len(self._targets) > _REMEMBERED_TARGETS:
            self._targets = dict.fromkeys(list(self._targets)[-_REMEMBERED_TARGETS // 2 :])
        self._paid_until = max(self._paid_until, now - _BURST) + cost
        return self.debt(now)

    def debt(self, now: float) -> float:
        return max(0.0, self._paid_until - now)

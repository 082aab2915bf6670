"""One agent's fair share of the collector. An agent that wants more is made to wait, and loses nothing."""

from collections.abc import Iterable

from floodline_collector.fleet.settings import FleetSettings
from floodline_proto.reports import MOST_SUSPECTS

# An agent may use this many seconds' worth of its share at once.
_BURST = 20
# Checking the reports of the widest attack takes about half of this.
_SHARE_OF_A_CORE = 0.2
# Each of these may become an incident. The burst has room for all the victims that an agent can name at once.
_NEW_TARGETS_PER_SECOND = 250
_REMEMBERED_TARGETS = 4 * MOST_SUSPECTS


class Throttle:
    def __init__(self) -> None:
        self._paid_until = float("-inf")
        self._targets: dict[str, None] = {}

    def delay(
        self, settings: FleetSettings, now: float, reports: int, size: int, cpu_time: float, targets: Iterable[str]
    ) -> float:
        """Charge for an upload and its suspect targets. Returns how long it must wait."""
        known = len(self._targets)
        for target in targets:
            # Moved to the end, so that those still under attack are the last to be forgotten.
            self._targets[target] = self._targets.pop(target, None)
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

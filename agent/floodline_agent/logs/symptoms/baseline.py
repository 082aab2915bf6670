"""Learns which symptom lines a host writes on any day, such as a rate limit that some crawler always meets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from floodline_common.times import HOUR

MAX_HABITS = 2048
# Few attacks last a day, and a line of office hours gets there in three.
_HOURS_NEEDED, _HOURS_KEPT = 24, 7 * 24
_FACTOR = 3
_MINUTE = 60

Saved = tuple[str, str, int, int, float]


@dataclass(slots=True)
class _Habit:
    hour: int
    # Bit n is set if the template came n hours before `hour`.
    hours: int = 1
    # The typical hour's highest level.
    usual_peak: float = 0
    peak: float = 0
    # About the number of lines in the minute up to `second`.
    level: float = 0
    second: int = 0

    def move_to(self, hour: int) -> None:
        if self.peak and self.usual_peak:
            # One flood must not raise the bar for the next.
            step = min(self.peak / self.usual_peak, _FACTOR)
            self.usual_peak *= step ** (1 / min(self.hours.bit_count(), _HOURS_NEEDED))
        elif self.peak:
            self.usual_peak = self.peak
        earlier = (self.hours << min(hour - self.hour, _HOURS_KEPT)) % (1 << _HOURS_KEPT)
        self.hour, self.hours, self.peak = hour, earlier | 1, 0
        if not earlier:
            self.usual_peak = 0


class UsualSymptoms:
    """By host and template. When it is full, the one that was heard longest ago is forgotten."""

    def __init__(self, saved: Iterable[Saved] = ()) -> None:
        self._habits = {
            (str(host), str(template)): _Habit(int(hour), int(hours), float(peak))
            for host, template, hour, hours, peak in saved
        }

    def add(self, host: str, template: str, second: int, lines: int) -> bool:
        """Whether this many lines of the template are nothing new for that host."""
        hour = int(second // HOUR)
        habit = self._habits.pop((host, template), None)
        # Far in the past means that the clock was wrong, then or now.
        if habit is None or hour < habit.hour - _HOURS_KEPT:
            habit = _Habit(hour)
        self._habits[host, template] = habit
        if len(self._habits) > MAX_HABITS:
            del self._habits[next(iter(self._habits))]
        if hour > habit.hour:
            habit.move_to(hour)
        habit.level = habit.level * math.exp(-abs(second - habit.second) / _MINUTE) + lines
        habit.second, habit.peak = second, max(habit.peak, habit.level)
        return habit.hours.bit_count() > _HOURS_NEEDED and habit.level <= _FACTOR * habit.usual_peak

    def saved(self) -> list[Saved]:
        """It changes only when a template comes in a new hour."""
        return sorted((*key, habit.hour, habit.hours, habit.usual_peak) for key, habit in self._habits.items())

"""Figures gathered over several runs, their table, and the targets that they miss."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from floodline_common.commands import say

NEVER = math.inf
RELEASED = "0.1.0"


@dataclass(frozen=True)
class Row:
    """A cost, so less is better. The release's figure, if there is one, is named by `released.each_version`."""

    what: str
    unit: str
    figure: str
    peer_figure: str | None = None
    # The most that the figure may be, and its ratios to the peer's and to the release's.
    limit: float | None = None
    ratio_limit: float | None = None
    released_ratio_limit: float | None = None


class Results:
    def __init__(self) -> None:
        self._runs: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, figure: str, value: float) -> None:
        self._runs[figure].append(value)
        say(f"{figure}: {_number(value)}")

    def print_table(self, rows: list[Row], peer: str) -> bool:
        """In Markdown, each median with its range. Returns whether every target holds."""
        others = {
            RELEASED: [f"{row.figure} {RELEASED}" for row in rows],
            peer: [row.peer_figure or "" for row in rows],
        }
        shown = [name for name, figures in others.items() if any(figure in self._runs for figure in figures)]
        heads = ["what", "Floodline", *(head for name in shown for head in (name, "ratio"))]
        print(f"\n| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
        missed = []
        for place, row in enumerate(rows):
            runs = self._runs[row.figure]
            ours, cells = statistics.median(runs), [row.what, _spread(runs, row.unit)]
            for name in shown:
                their_runs = self._runs.get(others[name][place], [])
                theirs = statistics.median(their_runs) if their_runs else math.nan
                ratio = f"{ours / theirs:.2f}" if 0 < theirs < NEVER and ours < NEVER else ""
                cells += [_spread(their_runs, row.unit), ratio]
                limit = row.released_ratio_limit if name == RELEASED else row.ratio_limit
                if limit is not None and not (ours < NEVER and ours / theirs <= limit):
                    missed.append(f"{row.what}: the ratio to {name} is to be at most {limit:g}")
            print(f"| {' | '.join(cells)} |")
            if row.limit is not None and not ours <= row.limit:
                missed.append(f"{row.what}: it is to be at most {row.limit:g} {row.unit}")
        for target in missed:
            say(f"MISSED {target}")
        return not missed


def _number(value: float) -> str:
    return "never" if value == NEVER else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(runs: list[float], unit: str) -> str:
    if not runs:
        return ""
    median = statistics.median(runs)
    text = _number(median) if median == NEVER else f"{_number(median)} {unit}".strip()
    low, high = _number(min(runs)), _number(max(runs))
    return text if low == high else f"{text} ({low} to {high})"

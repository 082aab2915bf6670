"""Figures gathered over several runs, their table, and the targets that they miss."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from floodline_common.commands import say

NEVER = math.inf


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    figure: str
    peer_figure: str | None = None
    # The most that the figure, or its ratio to the peer's, may be.
    limit: float | None = None
    ratio_limit: float | None = None


class Results:
    def __init__(self) -> None:
        self._runs: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, figure: str, value: float) -> None:
        self._runs[figure].append(value)
        say(f"{figure}: {_number(value)}")

    def print_table(self, rows: list[Row], peer: str) -> bool:
        """As docs/performance.md holds it: each median with its range. Returns whether every target holds."""
        heads = ["what", "Floodline", peer, "ratio"] if peer else ["what", "Floodline"]
        print(f"\n| {' | '.join(heads)} |\n|{' --- |' * len(heads)}")
        missed = []
        for row in rows:
            runs = self._runs[row.figure]
            ours, peer_runs = statistics.median(runs), self._runs.get(row.peer_figure or "")
            theirs = statistics.median(peer_runs) if peer_runs else math.nan
            ratio = f"{ours / theirs:.2f}" if 0 < theirs < NEVER and ours < NEVER else ""
            cells = row.what, _spread(runs, row.unit), _spread(peer_runs or [], row.unit), ratio
            print(f"| {' | '.join(cells[: len(heads)])} |")
            if row.ratio_limit is not None and not (ours < NEVER and ours / theirs <= row.ratio_limit):
                missed.append(f"{row.what}: the ratio is to be at most {row.ratio_limit:g}")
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

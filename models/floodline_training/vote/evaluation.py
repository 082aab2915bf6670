"""The table from which the default vote is chosen."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from floodline_agent.vote import Logs, VoteSettings, vote
from floodline_training.packets.evaluation.rate_rule import AVERAGE_SECONDS, TUNINGS
from floodline_training.tables import table
from floodline_training.vote.seconds import Second

WINDOWS = (0, 60, 180)
_DEFAULT_WINDOW = int(VoteSettings().window)
PREVALENCES = (0.5, 0.2, 0.1, 0.05, 0.02)
_ORDERS = 10
_BORDER = 2

# A voter hears a second, the weightiest logs within the window, and whether any line there was a symptom.
Voter = Callable[[Second, Logs, bool], bool]
_FORESTS: dict[str, Voter] = {
    "forest A": lambda second, logs, line: second.forest_a,
    "forest B": lambda second, logs, line: second.forest_b,
}
_WITH_LOGS: dict[str, Voter] = {
    "DistilBERT": lambda second, logs, line: line,
    "literal vote": lambda second, logs, line: vote(second.forest_a, second.forest_b, logs, "literal"),
    "default vote": lambda second, logs, line: vote(second.forest_a, second.forest_b, logs, "default"),
}


@dataclass(frozen=True)
class Row:
    voter: str
    window: int | None
    recall: float
    false_positive_rate: float

    def f1(self, prevalence: float) -> float:
        """With the two classes weighted so that attacks are this share of all seconds."""
        found = prevalence * self.recall
        return 2 * found / (prevalence + found + (1 - prevalence) * self.false_positive_rate)


def evaluate(runs: Sequence[Sequence[Second]]) -> list[Row]:
    """The runs are shorter than the windows, so they are laid end to end, as one host's day, in several orders."""
    chance = random.Random(0)
    days = [[second for run in chance.sample(runs, len(runs)) for second in run] for _ in range(_ORDERS)]
    heard = {window: [moment for day in days for moment in _with_logs_near(day, window)] for window in WINDOWS}
    rows = [_row(name, None, voter, heard[0]) for name, voter in _FORESTS.items()]
    rows += [_row(name, window, voter, heard[window]) for name, voter in _WITH_LOGS.items() for window in WINDOWS]
    constants = [
        _row(f"control: the vote, with A always {a} and B always {b}", window, _constant(a, b), heard[window])
        for a, b in product(("no", "yes"), repeat=2)
        for window in (0, _DEFAULT_WINDOW)
    ]
    return [*rows, _best(constants), _best(_rate_rules(runs))]


def _best(rows: Iterable[Row]) -> Row:
    """A control is tuned on the very seconds that it is judged on, which flatters it."""
    return max(rows, key=lambda row: row.f1(PREVALENCES[-1]))


def _constant(forest_a: str, forest_b: str) -> Voter:
    return lambda second, logs, line: vote(forest_a == "yes", forest_b == "yes", logs)


def _rate_rules(runs: Sequence[Sequence[Second]]) -> Iterator[Row]:
    def averaged(field: str) -> NDArray[np.float64]:
        sums = (np.convolve([getattr(s, field) for s in run], np.ones(AVERAGE_SECONDS))[: len(run)] for run in runs)
        return np.asarray(np.concatenate(list(sums)) / AVERAGE_SECONDS)

    packets, megabits = averaged("packets"), averaged("megabits")
    attack = np.array([second.attack for run in runs for second in run])
    for limit in TUNINGS:
        accused = (packets >= limit.packets_per_second) | (megabits >= limit.megabits_per_second)
        recall, false_rate = (accused[kind].sum() / max(kind.sum(), 1) for kind in (attack, ~attack))
        yield Row(f"control: FastNetMon's rule, at {limit} a second", None, recall, false_rate)


def _with_logs_near(day: Sequence[Second], window: int) -> list[tuple[Second, Logs, bool]]:
    logs, lines = [second.logs for second in day], [second.symptom_line for second in day]
    spans = (slice(max(0, place - window), place + window + 1) for place in range(len(day)))
    return [(second, max(logs[span]), any(lines[span])) for second, span in zip(day, spans, strict=True)]


def _row(name: str, window: int | None, voter: Voter, moments: Sequence[tuple[Second, Logs, bool]]) -> Row:
    attacks = [voter(*moment) for moment in moments if moment[0].attack]
    others = [voter(*moment) for moment in moments if not moment[0].attack]
    return Row(name, window, sum(attacks) / max(len(attacks), 1), sum(others) / max(len(others), 1))


def as_markdown(runs: Sequence[Sequence[Second]]) -> str:
    seconds = [second for run in runs for second in run]
    header = ["voter", "window", "recall", "false-positive rate", *(f"F1 at {share:.0%}" for share in PREVALENCES)]
    rows = []
    for row in evaluate(runs):
        window = "" if row.window is None else f"±{row.window // 60} min" if row.window else "same second"
        scores = (f"{row.f1(prevalence):.3f}" for prevalence in PREVALENCES)
        rows.append([row.voter, window, f"{row.recall:.3f}", f"{row.false_positive_rate:.4f}", *scores])
    attacked = sum(second.attack for second in seconds)
    borders = [
        any(near.attack for near in run[max(place - _BORDER, 0) : place + _BORDER + 1])
        for run in runs
        for place, second in enumerate(run)
        if second.forest_a and not second.attack
    ]
    return (
        f"{len(runs)} runs: {len(seconds):,} seconds, {attacked:,} under attack. Forest A accuses {len(borders)} other"
        f" seconds, {sum(borders)} of them within {_BORDER} s of an attack.\n\n{table(header, rows)}"
    )

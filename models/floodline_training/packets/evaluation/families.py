"""Whether forest A finds heavy floods of a family that it was never shown."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from floodline_common.inputs import Progress
from floodline_training.lab.simulated.scenarios import FAMILIES, simulate
from floodline_training.packets.evaluation.experiments import refitted
from floodline_training.packets.evaluation.trials import first_reports
from floodline_training.packets.examples import Examples
from floodline_training.tables import table

RATES, SECONDS = (20_000, 50_000), 7


def without(training: Examples, family: str) -> Examples:
    """Real captures of the family go too, and floods of several kinds at once."""
    hidden = np.isin(training.family, (*FAMILIES[family], "several"))
    if family == "reflection":
        hidden |= np.char.endswith(training.family, "amplification")
    return training.take(~hidden)


def _found(names: Sequence[str], first_seed: int, count: int, rate: float, models: Path) -> str:
    attacks = overloads = 0
    for number in range(count):
        scenario = simulate(names[number % len(names)], first_seed + number, None, SECONDS, rate=rate)
        packets, link = scenario.traffic.packets, scenario.link_bits_per_second
        attack, overload = first_reports(packets, scenario.target, link, models)
        attacks += attack < np.inf
        overloads += overload < attack == np.inf
    return f"{attacks} + {overloads} of {count}"


def families_table(training: Examples, first_seed: int, count: int, models: Path | None, progress: Progress) -> str:
    rows = []
    for done, (family, names) in enumerate(FAMILIES.items(), 1):
        with refitted(without(training, family), models) as folder:
            rows.append((family, *(_found(names, first_seed, count, rate, folder) for rate in RATES)))
        progress(done / len(FAMILIES))
    return table(("family left out", *(f"attacks + overloads at {rate:,} a second" for rate in RATES)), rows)

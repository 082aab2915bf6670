"""`floodline-train lab`: labelled traffic to train on and to judge by."""

from pathlib import Path

import click

from floodline_common.commands import say
from floodline_common.errors import FloodlineError


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="lab-runs", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="Chooses rates, sizes and sources.")
@click.option("--only", "names", multiple=True, metavar="SCENARIO", help="Record this scenario alone. May be repeated.")
@click.option("--at-once", type=click.IntRange(1, 64), default=12, show_default=True, help="Runs side by side.")
@click.option("--length", type=click.FloatRange(0.02, 3), default=1.0, help="Multiplies every run's duration.")
def lab(out: Path, seed: int, names: tuple[str, ...], at_once: int, length: float) -> None:
    """Record real programs on isolated test hosts, as labelled captures of headers. Needs root.

    The lab takes no target address, and its hosts have no link to anything but each other.
    """
    from floodline_training.lab.recorded.recorder import record
    from floodline_training.lab.recorded.scenarios import SCENARIOS

    known = [scenario.name for scenario in SCENARIOS]
    if unknown := sorted(set(names) - set(known)):
        raise FloodlineError(f"no scenario is called {unknown[0]}; there are {', '.join(sorted(known))}")
    chosen = [scenario for scenario in SCENARIOS if not names or scenario.name in names]
    total = sum(len(scenario.ip_versions) for scenario in chosen)
    say(f"Recording {total} runs of up to {130 * length:.0f} s, {at_once} at a time")
    for done, recording in enumerate(record(chosen, out, seed, at_once=at_once, length=length), 1):
        say(f"[{done}/{total}] {recording.folder.name}")

"""`floodline-train lab`: labelled traffic to train on and to judge by."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from floodline_common.commands import say
from floodline_common.errors import FloodlineError
from floodline_training.cli.options import NEW_FOLDER


@click.command()
@click.option("--out", type=NEW_FOLDER, default="lab-runs", show_default=True)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True, help="Chooses rates, sizes and sources.")
@click.option("--simulated", is_flag=True, help="Write the simulated scenarios instead. Sends nothing; needs no root.")
@click.option("--only", "names", multiple=True, metavar="SCENARIO", help="Make this scenario alone. May be repeated.")
@click.option("--at-once", type=click.IntRange(1, 64), default=12, show_default=True, help="Recordings side by side.")
@click.option("--length", type=click.FloatRange(0.02, 3), default=1.0, help="Multiplies every recording's duration.")
def lab(out: Path, seed: int, simulated: bool, names: tuple[str, ...], at_once: int, length: float) -> None:
    """Record real programs on isolated test hosts, as labelled captures of headers. Needs root.

    The lab takes no target address, and its hosts have no link to anything but each other.
    """
    if simulated:
        from floodline_training.lab.simulated.runs import write_runs
        from floodline_training.lab.simulated.scenarios import FLOODS, HONEST

        wanted = _chosen(names, [*HONEST, *FLOODS])
        _report(write_runs(out, seed, wanted), len(wanted))
        return
    from floodline_training.lab.recorded.recorder import record
    from floodline_training.lab.recorded.scenarios import SCENARIOS

    wanted = _chosen(names, [scenario.name for scenario in SCENARIOS])
    scenarios = [scenario for scenario in SCENARIOS if scenario.name in wanted]
    total = sum(len(scenario.ip_versions) for scenario in scenarios)
    say(f"Recording {total} runs of up to {130 * length:.0f} s, {at_once} at a time")
    _report((run.folder for run in record(scenarios, out, seed, at_once=at_once, length=length)), total)


def _chosen(names: Sequence[str], known: list[str]) -> list[str]:
    if unknown := sorted(set(names) - set(known)):
        raise FloodlineError(f"no scenario is called {unknown[0]}; there are {', '.join(sorted(known))}")
    return [name for name in known if not names or name in names]


def _report(folders: Iterable[Path], total: int) -> None:
    for done, folder in enumerate(folders, 1):
        say(f"[{done}/{total}] {folder.name}")

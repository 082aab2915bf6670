"""`floodline-train packets`."""

from __future__ import annotations

import math
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from floodline_collector.cli.progress import progress_bars
from floodline_common.commands import say
from floodline_common.text import count_of
from floodline_training.cli.options import FOLDER, NEW_FOLDER, cache_option, data_option, wrote

if TYPE_CHECKING:
    from floodline_training.packets.captures import Capture

ROUNDS = 40


@click.command()
@click.option("--out", type=NEW_FOLDER, required=True, help="A folder of models, to write both forests into.")
@data_option
@click.option("--captures", type=FOLDER, multiple=True, help="Your captures, with a manifest.tsv. May be repeated.")
@click.option("--recordings", type=FOLDER, multiple=True, help="Runs of floodline-train lab. May be repeated.")
@click.option("--db", metavar="PATH|URL", help="A collector's store, to learn from its false alarms.")
@click.option("--seed", type=click.IntRange(0, 100_000), default=0, show_default=True)
@click.option("--rounds", type=click.IntRange(1, 200), default=ROUNDS, show_default=True, help="Of simulation.")
@cache_option
def packets(
    out: Path,
    data: Path | None,
    captures: tuple[Path, ...],
    recordings: tuple[Path, ...],
    db: str | None,
    seed: int,
    rounds: int,
    cache: Path | None,
) -> None:
    """Train the two forests on simulated traffic, and on whatever captures are given.

    A manifest has the columns file, expect (flood or quiet), label (the vector) and target. Set `models` in the agent's
    settings to the folder --out to use the result.
    """
    from floodline_training.packets.captures import listed_captures, recorded_captures
    from floodline_training.packets.training import Material, train_forests

    labelled = [
        *public_captures(data),
        *(capture for folder in captures for capture in listed_captures(folder)),
        *(capture for folder in recordings for capture in recorded_captures(folder)),
    ]
    false_alarms = _false_alarms(db) if db else []
    out.mkdir(parents=True, exist_ok=True)
    with progress_bars("examples for forest A", "examples for forest B") as progress:
        manifests = train_forests(Material(labelled, seed, rounds, cache), out, false_alarms, progress, say)
    for manifest in manifests:
        click.echo(f"{wrote(out, manifest)}: {len(manifest.features)} features, threshold {manifest.threshold}")


def public_captures(data: Path | None) -> list[Capture]:
    from floodline_training.packets.captures import listed_captures

    if data is None:
        return []
    return listed_captures(data / "packets" if (data / "packets").is_dir() else data)


def _false_alarms(location: str) -> list[tuple[float, ...]]:
    from floodline_collector.store import open_store

    with closing(open_store(location, create=False)) as store:
        ruled = [incident for incident in store.incidents.between(0, math.inf) if incident.ruling == "false alarm"]
    features = [incident.finding.traffic.features for incident in ruled if incident.finding.traffic]
    say(f"learning from {count_of(len(features), 'false alarm')}")
    return features

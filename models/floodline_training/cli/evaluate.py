"""`floodline-train evaluate`."""

import tempfile
from pathlib import Path

import click

from floodline_collector.cli.progress import progress_bars
from floodline_training.cli.forecast import forecast
from floodline_training.cli.logs import logs
from floodline_training.cli.packets import FOLDER, NEW_FOLDER, cache_option, data_option, public_captures
from floodline_training.cli.posts import posts

_PARTS = ("packets", "logs", "posts", "forecast")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@data_option
@click.option("--recordings", type=FOLDER, help="Runs of floodline-train lab that no model was trained on.")
@click.option("--trained-on", type=FOLDER, help="The runs that the forests were trained on, to refit them with.")
@click.option("--models", type=FOLDER, help="A folder of models, in place of the shipped ones.")
@click.option("--plots", type=NEW_FOLDER, default="plots", show_default=True)
@click.option("--rounds", type=click.IntRange(1, 200), default=20, show_default=True, help="Of new simulation.")
@click.option("--skip", type=click.IntRange(0, 300), default=0, help="Rounds to pass over, for scenarios not yet seen.")
@cache_option
@click.pass_context
def evaluate(
    context: click.Context,
    parts: tuple[str, ...],
    data: Path | None,
    recordings: Path | None,
    trained_on: Path | None,
    models: Path | None,
    plots: Path,
    rounds: int,
    skip: int,
    cache: Path | None,
) -> None:
    """Print the tables of docs/evaluation.md as Markdown, and write its plots. With no part named, the packets'."""
    if data is None and (needy := [part for part in parts if part != "packets"]):
        raise click.UsageError(f"evaluating {needy[0]} needs --data")
    for part in parts or ("packets",):
        if part == "packets":
            _packets(data, recordings, trained_on, models, plots, range(skip, skip + rounds), cache)
        elif part == "logs":
            context.invoke(logs, data=data, recordings=recordings, out=models, evaluate=True)
        elif part == "posts":
            with tempfile.TemporaryDirectory() as scratch:
                context.invoke(posts, data=data, out=cache or Path(scratch), plots=plots)
        else:
            context.invoke(forecast, data=data, experiments=True)


def _packets(
    data: Path | None,
    recordings: Path | None,
    trained_on: Path | None,
    models: Path | None,
    plots: Path,
    rounds: range,
    cache: Path | None,
) -> None:
    from floodline_training.packets.captures import recorded_captures
    from floodline_training.packets.evaluation.report import report

    public = public_captures(data)
    seen, unseen = (recorded_captures(folder) if folder else [] for folder in (trained_on, recordings))
    plots.mkdir(parents=True, exist_ok=True)
    with progress_bars("new scenarios", "training examples", "origins left out", "vectors left out") as progress:
        sections = report(public, seen, unseen, models, rounds, cache, plots, progress)
    for title, text in sections.items():
        click.echo(f"### {title}\n\n{text}\n")

"""`floodline-train evaluate`."""

import tempfile
from pathlib import Path

import click

from floodline_training.cli.forecast import forecast
from floodline_training.cli.logs import logs
from floodline_training.cli.options import FOLDER, NEW_FOLDER, cache_option, data_option
from floodline_training.cli.packets import public_captures
from floodline_training.cli.posts import posts

_OF_PACKETS = ("captures", "scenarios", "evasions", "honest", "week", "families", "features", "vote")
_OTHERS = ("logs", "posts", "forecast")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(("packets", *_OF_PACKETS, *_OTHERS)))
@data_option
@click.option("--recordings", type=FOLDER, help="Runs of floodline-train lab that no model was trained on.")
@click.option("--trained-on", type=FOLDER, help="The runs that the forests were trained on, to refit them with.")
@click.option("--models", type=FOLDER, help="Forests and a log model to judge, in place of the shipped ones.")
@click.option("--plots", type=NEW_FOLDER, default="plots", show_default=True)
@click.option("--rounds", type=click.IntRange(1, 200), default=20, show_default=True, help="Of new simulation.")
@click.option("--skip", type=click.IntRange(0, 300), default=0, help="Another number gives scenarios not yet seen.")
@click.option("--tries", type=click.IntRange(1, 100_000), default=5000, show_default=True, help="Of evasions, honest.")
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
    tries: int,
    cache: Path | None,
) -> None:
    """Print the tables of docs/evaluation.md as Markdown, and write its plots.

    With no part named, or with `packets`, it runs all from `captures` to `vote`, as far as their data is given. A round
    is each scenario twice, two floods of each family, or a second of each of the week's hours.
    """
    if data is None and (needy := [part for part in parts if part in _OTHERS]):
        raise click.UsageError(f"evaluating {needy[0]} needs --data")
    if "vote" in parts and recordings is None:
        raise click.UsageError("evaluating the vote needs --recordings")
    if "captures" in parts and not (data or recordings):
        raise click.UsageError("evaluating captures needs --data or --recordings")
    from floodline_collector.cli.progress import progress_bars
    from floodline_training.packets.evaluation.parts import Evaluation

    for named in parts or ("packets",):
        if named == "logs":
            context.invoke(logs, data=data, recordings=recordings, out=models, evaluate=True)
        elif named == "posts":
            with tempfile.TemporaryDirectory() as scratch:
                context.invoke(posts, data=data, out=cache or Path(scratch), plots=plots)
        elif named == "forecast":
            context.invoke(forecast, data=data, experiments=True)
        else:
            run = Evaluation(public_captures(data), recordings, trained_on, models, plots, rounds, skip, tries, cache)
            for part in _OF_PACKETS if named == "packets" else (named,):
                with progress_bars(part) as (progress,):
                    sections = getattr(run, part)(progress)
                for title, text in sections.items():
                    click.echo(f"### {title}\n\n{text}\n")

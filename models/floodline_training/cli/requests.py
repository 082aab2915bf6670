"""`floodline-train requests`."""

from pathlib import Path

import click

from floodline_collector.cli.progress import progress_bars
from floodline_training.cli.options import FOLDER, NEW_FOLDER, wrote


@click.command()
@click.option("--logs", "folder", type=FOLDER, required=True, help="A folder of access logs that hold no flood.")
@click.option("--out", type=NEW_FOLDER, help="A folder of models, to write into.")
@click.option(
    "--evaluate", "trials", type=click.IntRange(1), help="Judge each site unseen, with this many of each scene."
)
@click.option("--scenes", default=12_000, show_default=True, type=click.IntRange(48), help="Simulated, to learn from.")
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0))
def requests(folder: Path, out: Path | None, trials: int | None, scenes: int, seed: int) -> None:
    """Train the forest that tells a flood of requests from a crowd.

    It learns from your logs, and from simulated floods and crowds laid over them. Set `models` in the agent's config to
    the folder --out to use the result.
    """
    if not out and not trials:
        raise click.UsageError("give --out, --evaluate or both")
    from floodline_training.requests.evaluation import evaluate
    from floodline_training.requests.examples import gather, load_logs
    from floodline_training.requests.training import train

    logs = load_logs(folder)
    if trials and len({log.site for log in logs}) < 2:
        raise click.UsageError("--evaluate leaves each site out in turn, so it needs the logs of two or more")
    with progress_bars("scenes") as (progress,):
        examples = gather(logs, scenes, seed, progress)
    if out:
        manifest = train(examples, out)
        click.echo(wrote(out, manifest))
    if trials:
        for line in evaluate(logs, examples, trials, seed):
            click.echo(line)

"""`floodline-train posts`."""

import random
from pathlib import Path

import click

from floodline_collector.cli.progress import progress_bars
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.labelled import read_labelled
from floodline_common.commands import say
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_training.cli.options import FOLDER, NEW_FOLDER, wrote

_EMBEDDINGS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FEWEST_TO_TEST = 50


@click.command()
@click.option("--labels", type=click.Path(path_type=Path), help="Your posts: JSON Lines or CSV with text and label.")
@click.option("--data", type=FOLDER, help="The public data. Trains the shipped filter and reader anew.")
@click.option("--out", type=NEW_FOLDER, required=True, help="A folder of models, to write `posts` into.")
@click.option("--embeddings", default=_EMBEDDINGS, help="With --data: the encoder, as a hub's name or a folder.")
@click.option(
    "--evaluate", "plots", type=NEW_FOLDER, metavar="PLOTS", help="With --data: print the evaluation instead."
)
def posts(labels: Path | None, data: Path | None, out: Path, embeddings: str, plots: Path | None) -> None:
    """Train the filter for reports of trouble.

    With --labels, the shipped filter learns from your own posts. A label is outage, trouble, unclear or other, or else
    yes or no. Set `models` under [social] to the folder --out to use the result.
    """
    if labels and not data and not plots:
        _adapt(labels, out)
    elif data and plots and not labels:
        _evaluate(data, out, embeddings, plots)
    elif data and not labels:
        _train_anew(data, out, embeddings)
    else:
        raise click.UsageError("give either --labels or --data; --evaluate goes with --data")


def _adapt(labels: Path, out: Path) -> None:
    tally = InputTally(labels, "posts")
    examples = list(dict.fromkeys(read_labelled(tally)))
    for cause, count in tally.skipped.items():
        say(f"{labels}: skipped {count_of(count, 'row')} with {cause}")
    out.mkdir(parents=True, exist_ok=True)

    from floodline_training.posts.evaluation.report import precision_and_recall
    from floodline_training.posts.export import THRESHOLD, export, shipped_network
    from floodline_training.posts.training import adapt

    if len(examples) >= _FEWEST_TO_TEST:
        random.Random(0).shuffle(examples)
        held = examples[: len(examples) // 5]
        with progress_bars("a trial on four fifths") as (progress,):
            trial = adapt(examples[len(held) :], progress)
        for name, network in (("shipped", shipped_network()), ("retrained", trial)):
            chosen = [network.scores([example.text])[0][0] >= THRESHOLD for example in held]
            result = precision_and_recall(chosen, [example.kind >= Kind.TROUBLE for example in held])
            click.echo(f"{name}: precision / recall {result} on {count_of(len(held), 'post')} held back")
    with progress_bars("training") as (progress,):
        manifest = export(adapt(examples, progress), out)
    click.echo(wrote(out, manifest))


def _train_anew(data: Path, out: Path, source: str) -> None:
    from floodline_training.posts.export import export
    from floodline_training.posts.reader.export import export_reader
    from floodline_training.posts.reader.training import train_reader
    from floodline_training.posts.training import train_anew

    with progress_bars("training the filter", "training the reader") as (of_filter, of_reader):
        manifests = (
            export(train_anew(data, source, progress=of_filter), out),
            export_reader(train_reader(data, of_reader), out),
        )
    for manifest in manifests:
        click.echo(wrote(out, manifest))


def _evaluate(data: Path, work: Path, source: str, plots: Path) -> None:
    from floodline_training.posts.evaluation import days, filters, streams, ways
    from floodline_training.posts.evaluation.report import Filters

    def show(title: str, text: str) -> None:
        click.echo(f"### {title}\n\n{text}\n")

    unseen = Filters(data, work, source)
    comparison, trees = filters.compare_filters(data, unseen)
    show("Filters: precision / recall / average precision", comparison)
    for title, text in days.paper_experiments(data, trees, unseen, plots).items():
        show(title, text)
    show("Simpler detectors", streams.simpler_detectors(data))
    show("The two ways to an alarm", ways.Trials(data, unseen).table())

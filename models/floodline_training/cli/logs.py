"""`floodline-train logs`."""

from pathlib import Path

import click

from floodline_common.commands import say
from floodline_common.errors import FloodlineError
from floodline_training.cli.options import FOLDER, NEW_FOLDER, wrote


@click.command()
@click.option("--data", required=True, type=FOLDER, help="The folder that holds logs/lines.jsonl and logs/ordinary/.")
@click.option("--recordings", type=FOLDER, help="Lab runs: to learn from nginx's lines, or to judge the vote on.")
@click.option(
    "--out",
    type=NEW_FOLDER,
    help="A folder of models. Its subfolder `logs` is written or, with --evaluate, judged.",
)
@click.option("--epochs", default=12, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, show_default=True)
@click.option(
    "--leave-out",
    type=click.IntRange(0, 3),
    multiple=True,
    help="Do not learn this quarter of the posted kinds, so that --evaluate can judge on it. May be repeated.",
)
@click.option("--evaluate", is_flag=True, help="Train nothing; print the tables of docs/evaluation.md.")
@click.option(
    "--lines",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --evaluate, more lines to judge on: JSON lines with line, kind and label.",
)
def logs(
    data: Path,
    recordings: Path | None,
    out: Path | None,
    epochs: int,
    seed: int,
    leave_out: tuple[int, ...],
    evaluate: bool,
    lines: Path | None,
) -> None:
    """Fine-tune DistilBERT to tell symptoms from other log lines, and export it as int8 ONNX."""
    from floodline_agent.logs.symptoms.classifier import MODEL_NAME, LogClassifier
    from floodline_training.lab.recorded.recordings import ERROR_LOG, load_recordings
    from floodline_training.logs.corpus import labelled_lines, training_corpus

    if lines and not evaluate:
        raise click.UsageError("--lines goes with --evaluate.")
    runs = load_recordings(recordings) if recordings else []
    if recordings and not runs:
        raise FloodlineError(f"{recordings}: no lab runs here; record some with floodline-train lab")
    if evaluate:
        from floodline_training.logs import evaluation
        from floodline_training.vote.evaluation import as_markdown
        from floodline_training.vote.seconds import replay

        classifier = LogClassifier(out)
        click.echo(evaluation.evaluate(data, classifier, labelled_lines(lines) if lines else ()))
        if joint_runs := [run for run in runs if run.logs]:
            say(f"replaying {len(joint_runs)} runs")
            click.echo("\n" + as_markdown([replay(run, classifier, out) for run in joint_runs]))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")

    from floodline_training.logs.export import export
    from floodline_training.logs.finetune import fine_tune

    corpus = training_corpus(data, leave_out, [run.folder / ERROR_LOG for run in runs if run.logs])
    say(f"{len(corpus.labelled):,} labelled templates, and {len(corpus.everyday):,} from whole logs")
    manifest = export(*fine_tune(corpus, epochs, seed, say), corpus, out / MODEL_NAME)
    click.echo(wrote(out, manifest))

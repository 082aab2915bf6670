"""`floodline-train logs`."""

from pathlib import Path

import click

from floodline_common.commands import say


@click.command()
@click.option("--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path),
              help="The folder that holds logs/lines.jsonl and logs/ordinary/.")  # fmt: skip
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path),
              help="A folder of models; this one goes to its subfolder `logs`.")  # fmt: skip
@click.option("--epochs", default=12, show_default=True, type=click.IntRange(1))
@click.option("--seed", default=0, show_default=True)
@click.option("--development", is_flag=True, help="Leave out a second quarter of the posted kinds, to try designs on.")
def logs(data: Path, out: Path, epochs: int, seed: int, development: bool) -> None:
    """Fine-tune DistilBERT to tell symptoms from other log lines, and export it as int8 ONNX."""
    from floodline_agent.logs.classifier import MODEL_NAME
    from floodline_training.logs.corpus import DEVELOPMENT_FOLD, TEST_FOLD, training_corpus
    from floodline_training.logs.export import export
    from floodline_training.logs.finetune import fine_tune

    folds = [TEST_FOLD, DEVELOPMENT_FOLD] if development else [TEST_FOLD]
    corpus = training_corpus(data, folds)
    say(f"{len(corpus.labelled):,} labelled templates, and {len(corpus.everyday):,} from whole logs")
    manifest = export(*fine_tune(corpus, epochs, seed, say), out / MODEL_NAME, folds)
    say(f"wrote version {manifest.version} to {out / MODEL_NAME}")

"""What the commands of `floodline-train` share."""

from pathlib import Path

import click

from floodline_models.loader import Manifest

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)

data_option = click.option("--data", type=FOLDER, help="The public data: the folder that holds packets/manifest.tsv.")
cache_option = click.option("--cache", type=NEW_FOLDER, help="Keep the examples here, to use them again.")


def wrote(models: Path, manifest: Manifest) -> str:
    return f"wrote {models / manifest.name}, version {manifest.version}"

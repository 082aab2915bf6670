"""Options that the collector's commands share."""

from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any

import click

from floodline_collector.settings import CollectorSettings, read_settings
from floodline_collector.store import open_store

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="FLOODLINE_CONFIG",
    help="The collector's TOML file.  [default: /etc/floodline/collector.toml, if it exists]",
)
db_option = click.option(
    "--db",
    metavar="PATH",
    envvar="FLOODLINE_DB",
    help="A SQLite file or a postgresql:// URL, in place of the config's.",
)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --config and --db, and passes `settings`."""

    @config_option
    @db_option
    @wraps(command)
    def run(config: Path | None, db: str | None, **options: Any) -> None:
        command(settings=read_settings(config, db), **options)

    return run


def _opening_store(create: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @with_settings
        @wraps(command)
        def run(settings: CollectorSettings, **options: Any) -> None:
            if create and settings.db is None:
                settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(open_store(settings.database, create=create)) as store:
                command(settings=settings, store=store, **options)

        return run

    return decorate


with_store = _opening_store(create=False)
"""Adds --config and --db, and passes `settings` and `store`, which must exist."""

with_new_store = _opening_store(create=True)
"""The same, but makes the store if there is none."""

"""`floodline db`."""

from contextlib import closing
from pathlib import Path

import click

from floodline_collector.cli.options import with_store
from floodline_collector.cli.progress import progress_bars
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store, open_store
from floodline_collector.store.copy import back_up, copy_store
from floodline_common.commands import say
from floodline_common.text import count_of


@click.group()
def db() -> None:
    """Back up or copy the store."""


@db.command()
@click.argument("file", type=click.Path(path_type=Path))
@with_store
def backup(settings: CollectorSettings, store: Store, file: Path) -> None:
    """Write the whole store to a new SQLite FILE, while the collector runs."""
    with progress_bars("Backing up") as [progress]:
        rows = back_up(store, file, progress)
    say(f"Backed up {count_of(rows, 'row')} to {file}. The keys in {settings.state_dir} are not in it.")


@db.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Move an install to an empty database. FROM and TO are SQLite files or postgresql:// URLs.

    Stop the collector first; agents spool meanwhile. FROM is left as it is, unless it must be migrated.
    """
    with closing(open_store(source, create=False)) as old:
        # Whatever a running collector acknowledged from here on would be left behind.
        old.claim_for_serving()
        with closing(open_store(target)) as new, progress_bars("Copying") as [progress]:
            rows = copy_store(old, new, progress)
    say(f"Copied {count_of(rows, 'row')} to {new.database.name}. Now set `db` in the collector's config, and start it.")

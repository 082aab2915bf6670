"""`floodline access`."""

import time

import click

from floodline_collector.cli.options import with_store
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_collector.terminal.style import console, plain, table
from floodline_common.commands import DURATION, say
from floodline_common.errors import FloodlineError
from floodline_common.text import count_of
from floodline_common.times import DAY, format_time

LONGEST_TOKEN = 3650 * DAY


@click.group()
def access() -> None:
    """Let people into the web page, and programs into the API."""


@access.command()
@click.argument("name", default="admin")
@with_store
def link(settings: CollectorSettings, store: Store, name: str) -> None:
    """Print a link that signs NAME in. It works once, within a day."""
    from floodline_collector.web.server import sign_in_link

    click.echo(sign_in_link(store, settings.web.url(), name))


@access.command()
@click.argument("name")
@click.option("--for", "lifetime", type=DURATION, default="1y", show_default=True, help="How long it lasts.")
@click.option("--read-only", is_flag=True, help="It cannot act or sign in. Give a scraper no more.")
@with_store
def token(settings: CollectorSettings, store: Store, name: str, lifetime: float, read_only: bool) -> None:
    """Print a token for the API and /metrics. It cannot be shown again."""
    if not 0 < lifetime <= LONGEST_TOKEN:
        raise FloodlineError("--for: a token lasts from a second to ten years")
    click.echo(store.access.grant("read-only token" if read_only else "token", name, time.time(), lifetime))


@access.command("list")
@with_store
def list_access(settings: CollectorSettings, store: Store) -> None:
    """List the links, sessions and tokens that work."""
    rows = table("name", "kind", "made", "expires")
    for grant in store.access.all(time.time()):
        rows.add_row(plain(grant.name), grant.kind, format_time(int(grant.made)), format_time(int(grant.expires)))
    console().print(rows)


@access.command()
@click.argument("name")
@with_store
def revoke(settings: CollectorSettings, store: Store, name: str) -> None:
    """End all of NAME's links, sessions and tokens."""
    if not (count := store.access.revoke(name)):
        raise FloodlineError(f"nobody named {name} has access")
    say(f"Ended {count_of(count, 'link, session or token', 'links, sessions and tokens')} of {name}.")

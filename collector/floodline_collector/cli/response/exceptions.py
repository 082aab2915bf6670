"""`floodline exceptions`."""

import time

import click

from floodline_collector.cli.options import user_name, with_store
from floodline_collector.incidents.actions import Admin
from floodline_collector.incidents.describe import exception_ended, exception_summary
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_collector.terminal.incidents import exception_table
from floodline_collector.terminal.style import console
from floodline_common.commands import json_option, print_json, say
from floodline_common.errors import FloodlineError


@click.group()
def exceptions() -> None:
    """List and remove exceptions. `floodline incidents false-alarm --except-for` makes them."""


@exceptions.command("list")
@json_option
@with_store
def list_exceptions(settings: CollectorSettings, store: Store, as_json: bool) -> None:
    """Show what the agents ignore, up to what rate, and for which incident."""
    active = store.exceptions.active(time.time())
    if as_json:
        print_json({"exceptions": [exception_summary(exception) for exception in active]})
    elif active:
        console().print(exception_table(active))
    else:
        say("No exceptions.")


@exceptions.command()
@click.argument("exception_id", metavar="ID", type=int)
@json_option
@with_store
def remove(settings: CollectorSettings, store: Store, exception_id: int, as_json: bool) -> None:
    """End an exception now. Its incident stays a false alarm."""
    if (removed := Admin(store, user_name(), time.time()).remove_exception(exception_id)) is None:
        raise FloodlineError(f"there is no exception {exception_id}")
    if as_json:
        print_json(exception_summary(removed))
    else:
        say(exception_ended(removed))

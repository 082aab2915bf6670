"""`floodline top`."""

import time

import click

from floodline_collector.cli.options import with_store
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.explain import busiest
from floodline_collector.store import Store
from floodline_collector.terminal.explain import rate_table
from floodline_collector.terminal.style import console
from floodline_common.commands import json_option, print_json, say


@click.command()
@click.option("--count", type=click.IntRange(1, 10_000), default=20, show_default=True, help="How many to show.")
@json_option
@with_store
def top(settings: CollectorSettings, store: Store, count: int, as_json: bool) -> None:
    """Show the busiest targets now, from each agent's latest report."""
    targets = busiest(store, time.time(), count)
    if as_json:
        print_json({"targets": [target.document() for target in targets]})
    elif targets:
        console().print(rate_table(targets))
    else:
        say("No data: no agent has just reported any traffic. `floodline agents list` shows when each was last heard.")

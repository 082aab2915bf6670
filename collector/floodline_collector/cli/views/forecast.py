"""`floodline forecast`."""

import time

import click

from floodline_collector.cli.options import with_store
from floodline_collector.forecast.history import current_outlooks, outlook_services
from floodline_collector.forecast.wording import describe_outlook
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_common.commands import json_option, print_json
from floodline_common.text import printable
from floodline_common.times import format_time


@click.command()
@json_option
@with_store
def forecast(settings: CollectorSettings, store: Store, as_json: bool) -> None:
    """Show tomorrow's outlook for each service.

    The trend of negative posts is always given. A probability of an attack is given only where a model has passed the
    gate of `floodline-train forecast`. Days are UTC.
    """
    outlooks = current_outlooks(store, outlook_services(store, settings), time.time())
    if as_json:
        print_json(
            {"forecasts": [one.model_dump(mode="json") | {"issued": format_time(one.issued)} for one in outlooks]}
        )
        return
    for outlook in outlooks:
        click.secho(f"{printable(outlook.service)}, {outlook.day}", bold=True)
        for line in describe_outlook(outlook):
            click.echo(f"  {line}")

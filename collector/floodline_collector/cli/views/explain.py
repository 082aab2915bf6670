"""`floodline explain`."""

import time
from ipaddress import IPv4Network, IPv6Network

import click

from floodline_collector.cli.options import with_store
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.explain import explain as explain_address
from floodline_collector.status.explain import latest_time
from floodline_collector.store import Store
from floodline_collector.terminal.explain import rate_table
from floodline_collector.terminal.style import console, plain
from floodline_common.commands import NETWORK, TIME, json_option, print_json
from floodline_common.times import format_time


@click.command()
@click.argument("address", type=NETWORK)
@click.option(
    "--at", type=TIME, help="A time such as 2027-01-31T03:00:00Z, or an age such as 2h.  [default: the latest]"
)
@json_option
@with_store
def explain(
    settings: CollectorSettings, store: Store, address: IPv4Network | IPv6Network, at: float | None, as_json: bool
) -> None:
    """Show the rates and votes kept for ADDRESS at a time, and why an incident did or did not open."""
    now = time.time()
    moment = latest_time(store, address, now) if at is None else at
    found = explain_address(store, address, moment, settings.vote)
    if as_json:
        print_json(found.document(now))
        return
    out = console()
    out.print(plain(f"{format_time(moment)}: {found.verdict}"))
    if found.rates:
        out.print(rate_table(found.rates))
    out.print(f"Its host's logs within {settings.vote.window:.0f} s: {found.logs}")

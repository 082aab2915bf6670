"""`floodline report`."""

import sys
import time
from pathlib import Path

import click

from floodline_collector.cli.options import internal_option, with_search, with_store
from floodline_collector.model.search import Search
from floodline_collector.settings import CollectorSettings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store
from floodline_collector.web.exports.report import report_html
from floodline_common.commands import say


@click.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.  [default: standard output; on a terminal, a new file in this folder]",
)
@internal_option
@with_store
@with_search
def report(settings: CollectorSettings, store: Store, search: Search, out: Path | None, internal: bool) -> None:
    """Write one HTML file for a customer or a manager: what happened, minutes degraded and down, and what was done."""
    now = time.time()
    html = report_html(store, search, service_names(settings, store, search.service), now, internal=internal).encode()
    if out is None and not sys.stdout.isatty():
        click.echo(html, nl=False)
        return
    out = out or Path(time.strftime("floodline-report-%Y%m%d-%H%M%S.html", time.gmtime(now)))
    out.write_bytes(html)
    say(f"Wrote {out}.")

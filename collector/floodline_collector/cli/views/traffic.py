"""`floodline traffic`."""

import time

import click

from floodline_collector.cli.options import with_store
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import Store
from floodline_collector.traffic.history import History
from floodline_collector.traffic.report import MOST_TOP, RANKINGS, TOP, Ranking, find_subject, traffic_report
from floodline_common.commands import TIME, json_option, print_json
from floodline_common.times import HOUR, format_time


@click.command()
@click.argument("target", metavar="[ADDRESS | PREFIX]", required=False)
@click.option("--link", metavar="NAME", help="One link, in place of an address.")
@click.option("--since", type=TIME, help="A time, or an age such as 2h.  [default: 1h, or all of an older store]")
@click.option("--until", type=TIME, help="A time or an age.  [default: now]")
@click.option("--by", type=click.Choice(RANKINGS), default="bits", show_default=True, help="What ranks the lists.")
@click.option("--top", type=click.IntRange(1, MOST_TOP), default=TOP, show_default=True, help="How many to list.")
@json_option
@with_store
def traffic(
    settings: CollectorSettings,
    store: Store,
    target: str | None,
    link: str | None,
    since: float | None,
    until: float | None,
    by: Ranking,
    top: int,
    as_json: bool,
) -> None:
    """Show traffic in and out over time, with the top talkers and the use of each link."""
    subject, end = find_subject(store, target, link), time.time() if until is None else until
    if since is None and until is None:
        since, end = History(store).default_range(end)
    start = end - HOUR if since is None else since
    if start >= end:
        raise click.UsageError(f"--since must come before {format_time(end)}")
    report = traffic_report(store, subject, start, end, by, top)
    if as_json:
        print_json(report.document())
        return
    from floodline_collector.terminal.style import console
    from floodline_collector.terminal.traffic import traffic_view

    out = console()
    out.print(traffic_view(report, out.width))

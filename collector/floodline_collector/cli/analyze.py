"""`floodline analyze`."""

from __future__ import annotations

import atexit
import gc
import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from floodline_collector.cli.progress import progress_bars
from floodline_common.commands import BIT_RATE, DURATION, NETWORK, json_option, print_json, say
from floodline_common.inputs import InputTally
from floodline_common.text import count_of
from floodline_common.times import format_time

if TYPE_CHECKING:
    from floodline_collector.model.incident import Incident
    from floodline_collector.store import Store


def _files(flag: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.Path(exists=True, dir_okay=False, path_type=Path)
    return click.option(flag, metavar="FILE", multiple=True, type=kind, help=f"{what} May be repeated.")


@click.command()
@_files("--pcap", "A pcap or pcapng capture, gzipped or not.")
@_files("--flows", "A capture of sFlow, NetFlow or IPFIX exports.")
@_files("--logs", "A log, gzipped or not.")
@_files("--posts", "Posts as JSON Lines or CSV.")
@click.option("--protect", multiple=True, type=NETWORK, help="Judge only these targets.  [default: every destination]")
@click.option("--link", type=BIT_RATE, help="The speed of the link that the traffic came over, such as 100M or 10G.")
@click.option("--timezone", help="The zone of log and post times that state none, such as Europe/Oslo or +02:00.")
@click.option("--year", type=click.IntRange(1970, 2200), help="The year of log times that state none.")
@click.option("--sampling-rate", type=click.IntRange(1, 2**24), help="The packets or flows are a sample of 1 in N.")
@click.option("--vote", "rule", type=click.Choice(["default", "literal"]), default="default", help="The voting rule.")
@click.option("--vote-window", type=DURATION, help="How far from the traffic a log line still counts.")
@click.option(
    "--models", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Your own trained models."
)
@click.option("--db", metavar="PATH", help="Keep the result in this SQLite file or postgresql:// URL.")
@click.option("--web", is_flag=True, help="Then serve the result as a web page, on loopback, until Ctrl-C.")
@json_option
def analyze(
    pcap: Sequence[Path],
    flows: Sequence[Path],
    logs: Sequence[Path],
    posts: Sequence[Path],
    protect: tuple[IPv4Network | IPv6Network, ...],
    link: float | None,
    timezone: str | None,
    year: int | None,
    sampling_rate: int | None,
    rule: str,
    vote_window: float | None,
    models: Path | None,
    db: str | None,
    web: bool,
    as_json: bool,
) -> None:
    """Say whether files show an attack, on what, of what kind, and how badly it hurt.

    The files are treated as one service. Nothing is kept unless --db is given.
    """
    _tune_process()
    from floodline_agent.offline import FileOptions
    from floodline_agent.vote import VoteSettings
    from floodline_collector.incidents.describe import incident_summary
    from floodline_collector.model.service import Service
    from floodline_collector.runtime.offline import analyze_files, overlap_warnings
    from floodline_collector.social.settings import SocialSettings
    from floodline_collector.store import open_store
    from floodline_common.settings import checked

    tallies = [
        *(InputTally(path, "packets") for path in _once_each(pcap)),
        *(InputTally(path, "flows") for path in _once_each(flows)),
        *(InputTally(path, "logs") for path in _once_each(logs)),
        *(InputTally(path, "posts") for path in _once_each(posts)),
    ]
    if not tallies:
        raise click.UsageError("give at least one of --pcap, --flows, --logs and --posts")
    vote = checked(VoteSettings, {"rule": rule} | ({} if vote_window is None else {"window": vote_window}), "--vote")
    options = FileOptions(protect, vote, timezone, year, sampling_rate, models, link or 0)
    with closing(open_store(db or ":memory:")) as store:
        with progress_bars(*(tally.path.name for tally in tallies)) as bars:
            for tally, bar in zip(tallies, bars, strict=True):
                tally.progress = bar
            found = analyze_files(store, tallies, options, Service(), SocialSettings(models=models))
        warnings = [f"{tally.path}: {note}" for tally in tallies for note in tally.notes]
        warnings += overlap_warnings(tallies, vote.window)
        for message in [*map(_describe, tallies), *warnings]:
            say(message)
        if as_json:
            summaries = [incident_summary(incident, time.time()) for incident in found]
            print_json({"inputs": [_summary(tally) for tally in tallies], "incidents": summaries, "warnings": warnings})
        else:
            _draw(store, tallies, found)
        if web:
            from floodline_collector.web.viewer import view

            view(store, vote)


def _tune_process() -> None:
    """Imports are most of the time that a small file takes, so this runs before them."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    # Python would walk through every object once more on its way out.
    atexit.register(gc.freeze)


def _once_each(paths: Sequence[Path]) -> list[Path]:
    """A file that is named twice would count twice."""
    return list({path.resolve(): path for path in paths}.values())


def _describe(tally: InputTally) -> str:
    noun = {"packets": "frame", "flows": "flow record", "logs": "line", "posts": "post"}[tally.kind]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.skipped.most_common() if count)
    return f"{tally.path}: {count_of(tally.records, noun)}" + (f"; skipped {reasons}" if reasons else "")


def _summary(tally: InputTally) -> dict[str, Any]:
    return {
        "path": str(tally.path),
        "kind": tally.kind,
        "records": tally.records,
        "skipped": tally.skipped.total(),
        "skipped_by_reason": dict(+tally.skipped),
        "first": None if tally.first is None else format_time(tally.first),
        "last": None if tally.last is None else format_time(tally.last),
        **tally.totals,
    }


def _draw(store: Store, tallies: Sequence[InputTally], found: Sequence[Incident]) -> None:
    from floodline_collector.incidents.detail import gather
    from floodline_collector.model.service import DEFAULT_SERVICE
    from floodline_collector.terminal.chart import chart, columns_for
    from floodline_collector.terminal.incidents import incident_table, show_detail
    from floodline_collector.terminal.style import console

    out = console()
    times = [moment for tally in tallies for moment in (tally.first, tally.last) if moment is not None]
    if not found:
        out.print("No incidents." if times else "No incidents: there was nothing to judge.")
        return
    start, end = min(i.finding.start for i in found), max(i.finding.end for i in found)
    margin = max((end - start) / 4, 10)
    points = store.timeline.read(DEFAULT_SERVICE, start - margin, end + margin, columns_for(out.width))
    out.print(chart(DEFAULT_SERVICE, points), "", incident_table(found, time.time()), "")
    show_detail(out, gather(store, max(found, key=lambda incident: incident.finding.severity)), time.time())

"""`floodline analyze`."""

from __future__ import annotations

import atexit
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Network, IPv6Network
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from floodline_collector.cli.files.post_options import column_options, date_order_option
from floodline_collector.cli.progress import progress_bars
from floodline_common.commands import BIT_RATE, DURATION, NETWORK, json_option, print_json, say
from floodline_common.inputs import STDIN, InputTally, Kind
from floodline_common.text import count_of
from floodline_common.times import format_time

if TYPE_CHECKING:
    from floodline_collector.model.incident import Incident
    from floodline_collector.runtime.coverage import Coverage
    from floodline_collector.runtime.inputs import Named
    from floodline_collector.social.imports.fields import Columns
    from floodline_collector.store import Store


_KINDS: dict[str, Kind] = {"--pcap": "packets", "--flows": "flows", "--logs": "logs", "--posts": "posts"}
_PATH = click.Path(exists=True, allow_dash=True, path_type=Path)
_MOST_BARS = 8


class _Analyze(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Notes which paths stand after a flag's own, as a shell's glob puts them."""
        flag: tuple[Kind, Path] | None = None
        followers = ctx.meta["followers"] = {}
        for before, word in pairwise(["", *args]):
            if before in _KINDS:
                flag = _KINDS[before], Path(word)
            elif word.startswith("--"):
                flag = None
            elif flag:
                followers[Path(word)] = flag
        return super().parse_args(ctx, args)


def _files(flag: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(flag, metavar="PATH...", multiple=True, type=_PATH, help=f"Read these as {what}.")


@click.command(cls=_Analyze)
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=_PATH)
@_files("--pcap", "pcap or pcapng captures")
@_files("--flows", "captures of flow exports, or stored flows")
@_files("--logs", "logs")
@_files("--posts", "posts, in JSON or CSV")
@click.option("--protect", multiple=True, type=NETWORK, help="Judge only these targets.  [default: every destination]")
@click.option("--link", type=BIT_RATE, help="The speed of the link that the traffic came over, such as 100M or 10G.")
@click.option("--trusted-proxy", "proxies", multiple=True, type=NETWORK, help="Believe its X-Forwarded-For in logs.")
@click.option("--log-format", "formats", multiple=True, help="An access log's own log_format or LogFormat string.")
@click.option("--timezone", help="The zone of times that state none, such as Europe/Oslo or +02:00.")
@click.option("--year", type=click.IntRange(1970, 2200), help="The year of log times that state none.")
@date_order_option
@column_options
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
    paths: Sequence[Path],
    pcap: Sequence[Path],
    flows: Sequence[Path],
    logs: Sequence[Path],
    posts: Sequence[Path],
    protect: tuple[IPv4Network | IPv6Network, ...],
    link: float | None,
    proxies: tuple[IPv4Network | IPv6Network, ...],
    formats: tuple[str, ...],
    timezone: str | None,
    year: int | None,
    day_first: bool | None,
    columns: Columns,
    sampling_rate: int | None,
    rule: str,
    vote_window: float | None,
    models: Path | None,
    db: str | None,
    web: bool,
    as_json: bool,
) -> None:
    """Say whether files show an attack, on what, of what kind, and how badly it hurt.

    A PATH is a capture, stored flows, a log, an export of posts, a folder of them, or - for standard input. Each
    file's kind is told from its content, compressed or not. The files are treated as one service.
    Nothing is kept unless --db is given.
    """
    _tune_process()
    from floodline_agent.offline import FileOptions
    from floodline_agent.vote import VoteSettings
    from floodline_collector.runtime.coverage import Coverage, overlap_warnings
    from floodline_collector.runtime.inputs import find_inputs
    from floodline_collector.runtime.judging import reports_of
    from floodline_common.settings import checked

    vote = checked(VoteSettings, {"rule": rule} | ({} if vote_window is None else {"window": vote_window}), "--vote")
    is_kept = bool(db or web)
    options = FileOptions(protect, vote, timezone, year, sampling_rate, models, link or 0, day_first, is_kept=is_kept)
    inputs = find_inputs(_named(paths, (pcap, flows, logs, posts)), columns, has_log_format=bool(formats))
    coverage = Coverage(tallies := inputs.tallies, len(inputs.passed_over))
    report_calm = is_kept or any(tally.kind != "logs" for tally in tallies)
    options = replace(options, trusted_proxies=proxies, log_formats=formats, report_calm=report_calm)
    with ExitStack() as opened:
        reports, store, found = reports_of(coverage, options), None, []
        with _showing_progress(tallies):
            # Where calm logs leave nothing to keep or fuse, loading the store would be half of the work.
            first = [] if report_calm else list(islice(reports, 1))
            if report_calm or first:
                from floodline_collector.runtime.offline import analyze_files
                from floodline_collector.store import open_store

                store = opened.enter_context(closing(open_store(db or ":memory:")))
                found = analyze_files(store, tallies, chain(first, reports), options, columns)
        doubts = coverage.doubts()
        notes = [f"{path}: passed over: {cause}" for path, cause in inputs.passed_over.items()]
        notes += [f"{path}: passed over: a copy of {original}" for path, original in inputs.copies.items()]
        notes += coverage.notes() + overlap_warnings(tallies, vote.window)
        drawn = [] if as_json else doubts + ([] if found else coverage.sightings())
        for message in [*map(_describe, tallies), *notes, *doubts]:
            if message not in drawn:
                say(message)
        if as_json:
            print_json(
                {
                    "inputs": [_summary(tally) for tally in tallies],
                    "incidents": list(map(_incident_summary, found)),
                    "conclusive": not doubts and any(tally.first is not None for tally in tallies),
                    "looked_at": coverage.summary(),
                    "warnings": doubts + notes,
                }
            )
        else:
            _draw_coverage(coverage, has_incidents=bool(found))
            if store and found:
                _draw_incidents(store, found)
        if store and web:
            from floodline_collector.web.viewer import view

            view(store, vote)


def _tune_process() -> None:
    """Imports are most of the time that a small file takes, so this runs before them."""
    gc.set_threshold(100_000)
    # Python would walk through every object once more on its way out.
    atexit.register(gc.freeze)


def _named(paths: Sequence[Path], flagged: Sequence[Sequence[Path]]) -> list[Named]:
    from floodline_collector.runtime.inputs import Named

    followers = click.get_current_context().meta["followers"]
    named = [Named(path, kind) for kind, own in zip(_KINDS.values(), flagged, strict=True) for path in own]
    named += [Named(path, *followers.get(path, ())) for path in paths]
    if not named:
        raise click.UsageError("give a file, a folder or -, alone or after --pcap, --flows, --logs or --posts")
    return [replace(one, path=STDIN) if str(one.path) == "-" else one for one in named]


@contextmanager
def _showing_progress(tallies: Sequence[InputTally]) -> Iterator[None]:
    """A bar for each file, or one for them all."""
    if len(tallies) <= _MOST_BARS:
        with progress_bars(*(tally.path.name for tally in tallies)) as bars:
            for tally, bar in zip(tallies, bars, strict=True):
                tally.progress = bar
            yield
        return
    with progress_bars(count_of(len(tallies), "file")) as [bar]:
        for done, tally in enumerate(tallies):
            tally.progress = partial(lambda done, share: bar((done + share) / len(tallies)), done)
        yield


def _describe(tally: InputTally) -> str:
    from floodline_collector.runtime.coverage import NOUNS

    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.skipped.most_common() if count)
    read = count_of(tally.records, NOUNS[tally.kind])
    if requests := tally.totals.get("requests"):
        read += f", {requests:,} of them requests"
    return f"{tally.path}: {read}" + (f"; skipped {reasons}" if reasons else "")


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


def _incident_summary(incident: Incident) -> dict[str, Any]:
    from floodline_collector.incidents.describe import incident_summary

    return incident_summary(incident, time.time())


def _draw_coverage(coverage: Coverage, *, has_incidents: bool) -> None:
    from floodline_collector.terminal.style import console, plain

    out = console()
    doubts, looked_at = coverage.doubts(), list(coverage.sentences())
    for doubt in doubts:
        lead = "Not judged in full" if has_incidents else "No verdict"
        out.print(plain(f"{lead}: {doubt}.", "bold yellow"), soft_wrap=True)
    if not has_incidents:
        if not doubts:
            out.print("No incidents." if looked_at else "No incidents: there was nothing to judge.")
        for sentence in looked_at:
            out.print(plain(sentence), soft_wrap=True)


def _draw_incidents(store: Store, found: Sequence[Incident]) -> None:
    from floodline_collector.incidents.detail import gather
    from floodline_collector.model.service import DEFAULT_SERVICE
    from floodline_collector.terminal.chart import chart, columns_for
    from floodline_collector.terminal.incidents import incident_table, show_detail
    from floodline_collector.terminal.style import console

    out = console()
    start, end = min(i.finding.start for i in found), max(i.finding.end for i in found)
    margin = max((end - start) / 4, 10)
    points = store.timeline.read(DEFAULT_SERVICE, start - margin, end + margin, columns_for(out.width))
    out.print(chart(DEFAULT_SERVICE, points), "", incident_table(found, time.time()), "")
    show_detail(out, gather(store, max(found, key=lambda incident: incident.finding.severity)), time.time())

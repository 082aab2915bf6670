"""`floodline posts`."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import click

from floodline_collector.cli.files.post_options import column_options, date_order_option
from floodline_collector.cli.options import with_new_store
from floodline_collector.cli.progress import progress_bars
from floodline_collector.model.post import Post, in_order, mark_company
from floodline_collector.settings import CollectorSettings
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.fields import Columns
from floodline_collector.social.imports.files import read_posts
from floodline_collector.social.imports.labelled import read_labelled
from floodline_collector.social.topics import ranking
from floodline_collector.social.topics.ranking import fit_tree
from floodline_collector.social.topics.words import likely_names, own_words
from floodline_collector.store import Store
from floodline_common.commands import json_option, print_json, say
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally, Progress
from floodline_common.text import count_of, printable
from floodline_common.times import format_time
from floodline_common.zones import parse_zone

_TOPICS_SHOWN, _POSTS_SHOWN = 10, 40


def _finite(context: click.Context, parameter: click.Parameter, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise click.BadParameter(f"{number} is no number")
    return number


def _reading_options(command: Callable[..., None]) -> Callable[..., None]:
    zone = click.option(
        "--timezone",
        "zone",
        metavar="ZONE",
        type=parse_zone,
        help="For times in the file that name none, such as Europe/Oslo or +02:00.  [default: UTC]",
    )
    return zone(date_order_option(column_options(command)))


def _read(
    path: Path, zone: tzinfo | None, day_first: bool | None, columns: Columns, progress: Progress
) -> tuple[InputTally, list[Post]]:
    tally = InputTally(path, "posts", progress=progress)
    found = read_posts(tally, zone, day_first, columns)
    for cause, count in tally.skipped.items():
        say(f"{path}: skipped {count_of(count, 'row')} with {cause}")
    for note in tally.notes:
        say(f"{path}: {note}")
    return tally, found


@click.group()
def posts() -> None:
    """Import posts, or rank a day's topics and posts."""


@posts.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--service", "name", help="The service that the posts are about.  [default: the only one]")
@_reading_options
@json_option
@with_new_store
def import_posts(
    settings: CollectorSettings,
    store: Store,
    files: tuple[Path, ...],
    name: str | None,
    zone: tzinfo | None,
    day_first: bool | None,
    columns: Columns,
    as_json: bool,
) -> None:
    """Store the posts of JSON Lines or CSV files. The collector then judges them, old or new.

    Posts that are already stored are passed over.
    """
    services = {service.name: service for service in settings.services}
    if name is None and len(settings.service) <= 1:
        name = settings.services[0].name
    if name not in services:
        asked = "several services are configured" if name is None else f"no service is named {name!r}"
        raise FloodlineError(f"{asked}; give --service one of: {', '.join(services)}")
    results: list[dict[str, Any]] = []
    with progress_bars(*(f"reading {path}" for path in files), "storing") as bars:
        # Every file is read first, so that a bad one leaves the store as it was.
        read = [_read(path, zone, day_first, columns, bar) for path, bar in zip(files, bars, strict=False)]
        for tally, found in read:
            own = mark_company(found, services[name])
            added = store.posts.add(name, own, settings.social.keep, bars[-1])
            counts = {"records": tally.records, "skipped": tally.skipped.total(), "added": added}
            results.append({"path": str(tally.path), **counts, "known": len(found) - added})
    if as_json:
        print_json({"service": name, "inputs": results})
        return
    for result in results:
        added_text = count_of(result["added"], "post")
        click.echo(printable(f"{result['path']}: added {added_text} to {name}; {result['known']:,} already there"))


@posts.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--day", required=True, type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="A day in UTC.")
@click.option("--followers", type=click.IntRange(1, 10**12), metavar="N", help="The service's followers.")
@click.option(
    "--beta",
    type=click.FloatRange(0, 1),
    callback=_finite,
    help="The weight of the share of posts, against the share of followers.  [default: 1, or 0.5 with --followers]",
)
@click.option("--keyword", "keywords", multiple=True, help="A name of the service, to leave out of the topics.")
@click.option(
    "--alpha", type=click.FloatRange(1, 50), default=10.0, callback=_finite, help="Topics per log10 of posts."
)
@click.option("--top", type=click.IntRange(1), metavar="X", help="As in the paper: the X highest posts are reports.")
@click.option("--threshold", type=float, callback=_finite, help="As in the paper: posts above this score are reports.")
@click.option(
    "--tree",
    type=click.Path(path_type=Path),
    metavar="LABELS",
    help="As in the paper: reports must pass a CART tree, fitted to this file of text and label.",
)
@click.option("--models", type=click.Path(path_type=Path), help="A folder with a retrained filter.")
@_reading_options
@json_option
def rank(
    file: Path,
    day: datetime,
    followers: int | None,
    beta: float | None,
    keywords: tuple[str, ...],
    alpha: float,
    top: int | None,
    threshold: float | None,
    tree: Path | None,
    models: Path | None,
    zone: tzinfo | None,
    day_first: bool | None,
    columns: Columns,
    as_json: bool,
) -> None:
    """Rank a day's topics and posts by how new they are against the week before.

    Floodline's filter says which posts are reports, unless --top, --threshold or --tree is given.
    """
    if followers is None and beta not in (None, 1):
        raise FloodlineError("a --beta below 1 needs --followers")
    if beta is None:
        beta = 0.5 if followers else 1.0
    with progress_bars(f"reading {file}", "fitting topics") as (reading, fitting):
        found = in_order(_read(file, zone, day_first, columns, reading)[1])
        current, week = ranking.day_and_week(found, day.replace(tzinfo=UTC).timestamp())
        if not current:
            span = (
                f"; its posts run from {format_time(found[0].time)} to {format_time(found[-1].time)}" if found else ""
            )
            raise FloodlineError(f"{file}: no posts by the public on {day.date()}{span}")
        if len(week) < 10:
            say(f"{file}: the week before has {count_of(len(week), 'post')}, so every topic looks new")
        own = own_words(keywords) if keywords else likely_names([post.text for post in found])
        ranked = ranking.rank(current, week, own, alpha, progress=fitting)
    of_trouble = _tell_of_trouble(ranked.posts, top, threshold, tree, models)
    result = {
        "topics": [{"words": list(topic.words), "skl": topic.skl} for topic in ranked.topics],
        "posts": [
            {"id": post.id, "text": post.text, "score": round(score, 4), "report": is_trouble}
            for (post, score), is_trouble in zip(ranked.posts, of_trouble, strict=True)
        ],
        "severity_level": ranking.severity_level(sum(of_trouble), len(current), followers, beta),
    }
    if as_json:
        print_json(result)
    else:
        _show(result, beta)


def _tell_of_trouble(
    ranked: list[tuple[Post, float]], top: int | None, threshold: float | None, tree: Path | None, models: Path | None
) -> list[bool]:
    texts = [post.text for post, _ in ranked]
    if top is None and threshold is None and tree is None:
        return [kind >= Kind.TROUBLE for kind in ComplaintFilter(models).kinds(texts)]
    shares = [1.0] * len(texts)
    if tree:
        examples = read_labelled(InputTally(tree, "posts"))
        shares = fit_tree([one.text for one in examples], [one.kind >= Kind.TROUBLE for one in examples])(texts)
    return [
        share > 0.5 and (top is None or place < top) and (threshold is None or score > threshold)
        for place, ((_, score), share) in enumerate(zip(ranked, shares, strict=True))
    ]


def _show(result: dict[str, Any], beta: float) -> None:
    click.echo("   SKL  topic")
    for topic in result["topics"][:_TOPICS_SHOWN]:
        click.echo(f"{topic['skl']:6.2f}  {printable(' '.join(topic['words']))}")
    click.echo("\n score  report  post")
    for post in result["posts"][:_POSTS_SHOWN]:
        click.echo(f"{post['score']:6.2f}  {'yes' if post['report'] else '':6}  {printable(post['text'])[:100]}")
    reports, total = sum(post["report"] for post in result["posts"]), len(result["posts"])
    click.echo(
        f"\n{count_of(reports, 'report')} among {count_of(total, 'post')}:"
        f" SeverityLevel {result['severity_level']:.3g} at beta {beta:g}"
    )
